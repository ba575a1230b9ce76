"""The results of tau-bench: an array of `{task_id, trial, reward, info, traj}`."""

from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.jsontext import as_text
from fairtrial.core.trial import Trial
from fairtrial.formats.logs.chats import add_messages
from fairtrial.formats.logs.records import Record
from fairtrial.formats.logs.trials import failure_from, logged_trial, status_of
from fairtrial.formats.logs.values import dig, number


def is_result(value: Any) -> bool:
    return isinstance(value, dict) and {"task_id", "reward", "info", "traj"} <= value.keys()


def read_result(record: Record, variant: str | None) -> Trial:
    """`variant` stands in for the model, which the results do not name."""
    result = record.value
    builder = TraceBuilder()
    add_messages(builder, result["traj"])
    if error := dig(result, "info", "error"):
        builder.failures.append(failure_from(as_text(error)))
    task = dig(result, "info", "task") or {}
    return logged_trial(
        builder.build(status_of(builder), outcome=number(result["reward"])),
        record.place,
        case_id=result["task_id"],
        variant=result.get("model") or variant,
        repeat=result.get("trial"),
        fields={"setup_context": task["instruction"]} if task.get("instruction") else {},
        metadata={"expected_calls": task["actions"]} if "actions" in task else {},
    )
