"""Write a trace step by step."""

from typing import Any

from fairtrial.core.jsontext import content_hash
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.trace import (
    Failure,
    FileChange,
    Message,
    ModelCall,
    Role,
    Status,
    Step,
    StepKind,
    ToolCall,
    Trace,
)


class TraceBuilder:
    """Collects steps, numbering them `s1`, `s2`, ... and stamping each with the current turn.

    Each adding method takes the step's other fields by name, and returns its id.
    """

    def __init__(self, *captured: StepKind) -> None:
        self.captured: set[StepKind] = {"message", *captured}
        self.steps: list[Step] = []
        self.failures: list[Failure] = []
        self.blobs: dict[str, bytes] = {}
        self.turn: int | None = None

    def message(self, role: Role, text: str, **fields: Any) -> str:
        """Add a message. The reasoning in an assistant's text is kept apart from it."""
        if role == "assistant" and isinstance(text, str):
            reasoning, text = split_reasoning(text)
            if reasoning:
                fields["reasoning"] = reasoning
        return self._add(Message, {"kind": "message", "role": role, "text": text, **fields})

    def model_call(self, **fields: Any) -> str:
        self.captured.add("model_call")
        return self._add(ModelCall, {"kind": "model_call", **fields})

    def tool_call(self, name: str, arguments: Any, **fields: Any) -> str:
        self.captured.add("tool_call")
        call = {"kind": "tool_call", "name": name, "arguments": arguments, **fields}
        return self._add(ToolCall, call)

    def file_change(self, path: str, **fields: Any) -> str:
        """Does not mark file changes as captured: only a watched workspace shows them all."""
        return self._add(FileChange, {"kind": "file_change", "path": path, **fields})

    def amend(self, step_id: str, **fields: Any) -> None:
        """Fill in what is learnt later, such as a tool call's result."""
        index = int(step_id[1:]) - 1
        self.steps[index] = self.steps[index].model_copy(update=fields)

    def keep(self, data: bytes) -> str:
        """Keep an image or a file's contents, and return its hash."""
        blob = content_hash(data)
        self.blobs[blob] = data
        return blob

    def build(self, status: Status = "ok", **fields: Any) -> Trace:
        return Trace(
            status=status,
            steps=tuple(self.steps),
            failures=tuple(self.failures),
            captured=tuple(sorted(self.captured)),
            blobs=self.blobs,
            **fields,
        )

    def _add(self, step: type[Step], fields: dict[str, Any]) -> str:
        step_id = fields["id"] = f"s{len(self.steps) + 1}"
        fields.setdefault("turn", self.turn)
        self.steps.append(step(**fields))
        return step_id
