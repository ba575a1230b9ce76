"""Write a trace as text for a judge."""

from typing import Any

from fairtrial.core.jsontext import to_json, without_nulls
from fairtrial.core.trace import Step, Trace


def transcript_of(trace: Trace, *, with_ids: bool = False) -> str:
    """Return one JSON line for each step and failure, so that no text can pose as another step.

    Models' names and token counts are left out, which keeps the judge blind. `with_ids` names
    each step, so that the judge can cite it.
    """
    lines = [
        {"step": step.id} | line if with_ids else line
        for step in trace.steps
        if (line := _line(step))
    ]
    if "answer" in trace.output:
        lines.append({"final_answer": trace.output["answer"]})
    lines += [{"failure": f.kind, "message": f.message} for f in trace.failures if not f.recovered]
    if "tool_call" not in trace.captured:
        lines.append({"note": "tool calls were not recorded, so there may have been some"})
    elif trace.unread:
        lines.append({"note": "part of the record could not be read, so steps may be missing"})
    return "\n".join(map(to_json, lines))


def _line(step: Step) -> dict[str, Any] | None:
    line: dict[str, Any]
    if step.kind == "message" and (step.text or step.images):
        line = {"role": step.role, "text": step.text, "images_not_shown": len(step.images) or None}
    elif step.kind == "tool_call":
        line = {"tool": step.name, "arguments": step.arguments, "result": step.result}
        line["is_error"] = step.is_error or None
    elif step.kind == "file_change" and step.turn != 0:
        line = {"file": step.path, "change": step.change, "diff": step.diff}
    else:
        return None
    return without_nulls(line | {"agent": step.agent})
