"""Write a trial as a line of JSON, and read such a line back as a log."""

from collections.abc import Iterable
from typing import Any, TextIO

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import strict_json
from fairtrial.core.trace import Trace
from fairtrial.logs.records import Record
from fairtrial.logs.trials import logged_trial


def is_line(value: Any) -> bool:
    return isinstance(value, dict) and "case" in value and isinstance(value.get("trace"), dict)


def read_line(record: Record) -> Trial:
    """Return an exported line's trial, without scores, since a log is scored afresh."""
    line = record.value
    given = {key: value for key, value in line["trace"].items() if key != "usage"}
    trace = Trace.model_validate({"status": line.get("status", "ok"), **given})
    if any(step.kind == "file_change" and step.after for step in trace.steps):
        # The line has the files' hashes and not their contents, so the workspace is unknown.
        captured = tuple(kind for kind in trace.captured if kind != "file_change")
        trace = trace.model_copy(update={"captured": captured})
    if trace.answer is None and line.get("answer") is not None:
        trace = trace.model_copy(update={"output": {**trace.output, "answer": line["answer"]}})
    return logged_trial(
        trace,
        record.place,
        case_id=line["case"],
        variant=line.get("variant"),
        repeat=line.get("repeat"),
        input=line.get("input"),
        reference=line.get("reference"),
        **{key: line[key] for key in ("group", "tags", "metadata", "fields") if line.get(key)},
    )


FACTS = ("case", "variant", "repeat", "status", "passed", "input", "reference", "answer")


def facts_of(trial: Trial) -> dict[str, Any]:
    """Return the columns that every export format has, by the names in `FACTS`."""
    case, trace = trial.case, trial.trace
    which = (case.id, trial.variant, trial.repeat)
    outcome = (trace.status, trial.passed, case.input, case.reference, trace.answer)
    return dict(zip(FACTS, (*which, *outcome), strict=True))


def trial_line(trial: Trial) -> dict[str, Any]:
    """Return the object that `export --format jsonl` prints for a trial."""
    case, trace = trial.case, trial.trace
    return {
        **facts_of(trial),
        "scores": {
            name: {"status": score.status, "value": score.value, "reason": score.reason}
            | score.model_dump(exclude_defaults=True)
            for name, score in trial.scores.items()
        },
        "trace": trace.model_dump() | {"usage": trace.usage.model_dump()},
        **case.model_dump(include={"group", "tags", "metadata", "fields"}, exclude_defaults=True),
    }


def write_json_list(trials: Iterable[Trial], out: TextIO) -> None:
    out.write("[")
    for index, trial in enumerate(trials):
        out.write(f"{',' if index else ''}\n{strict_json(trial_line(trial))}")
    out.write("\n]\n")
