"""The lines that `fairtrial export --format jsonl` prints."""

from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.trace import Trace
from fairtrial.logs.records import Record
from fairtrial.logs.trials import logged_trial


def is_line(value: Any) -> bool:
    return isinstance(value, dict) and "case" in value and isinstance(value.get("trace"), dict)


def read_line(record: Record) -> Trial:
    """The trial without its scores: a log is scored afresh."""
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
