"""A run's trials as JSON, one a line."""

from collections.abc import Iterable
from typing import Any, TextIO

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import strict_json
from fairtrial.store.stored_run import StoredRun

FACTS = ("case", "variant", "repeat", "status", "passed", "input", "reference", "answer")


def facts_of(trial: Trial) -> dict[str, Any]:
    """What every format says of a trial, by the names in `FACTS`."""
    case, trace = trial.case, trial.trace
    which = (case.id, trial.variant, trial.repeat)
    outcome = (trace.status, trial.passed, case.input, case.reference, trace.answer)
    return dict(zip(FACTS, (*which, *outcome), strict=True))


def trial_line(trial: Trial) -> dict[str, Any]:
    """The object that `export --format jsonl` prints for a trial."""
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


def write_jsonl(run: StoredRun, out: TextIO) -> None:
    for trial in run.trials():
        out.write(f"{strict_json(trial_line(trial))}\n")


def write_json_list(trials: Iterable[Trial], out: TextIO) -> None:
    out.write("[")
    for index, trial in enumerate(trials):
        out.write(f"{',' if index else ''}\n{strict_json(trial_line(trial))}")
    out.write("\n]\n")
