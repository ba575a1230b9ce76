"""What every vendor's messages have in common, and how they become steps."""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Image, Role, Stop, TraceBuilder
from fairtrial.core.usage import Usage

Speaker = Role | Literal["tool"]

APP = "app"
"""The `agent` of a message that passed between an app and its model, which the user never saw."""

_SPEAKERS: dict[str, Speaker] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "end_turn", "stop_sequence"), "done"),
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "cut_off"),
    **dict.fromkeys(("content_filter", "refusal", "safety"), "refused"),
}


@dataclass(slots=True)
class Call:
    name: str
    arguments: Any = None
    id: str | None = None


@dataclass(slots=True)
class Result:
    content: Any
    id: str | None = None
    name: str | None = None
    is_error: bool | None = None


@dataclass(slots=True)
class Utterance:
    """One message in any vendor's shape. With a `usage`, it also stands for a model call."""

    role: Speaker
    text: str = ""
    images: list[str] = field(default_factory=list)
    """URLs, which may be `data:` ones."""
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    model: str | None = None
    usage: Usage | None = None
    stop: Stop | None = None


def speaker(role: Any) -> Speaker:
    """Return our name for a vendor's role. Raises `ValueError` for an unknown role."""
    found = _SPEAKERS.get(str(role).strip().lower())
    if found is None:
        raise ValueError(f'the role "{role}" is not system, user, assistant or tool')
    return found


def stop_of(reason: Any) -> Stop | None:
    return _STOPS.get(str(reason).lower())


def result_text(content: Any) -> str:
    """Return a tool's result as text, whether it came as text, content blocks or any value."""
    blocks = isinstance(content, list) and all(_is_block(block) for block in content)
    if content and blocks:
        return "\n".join(block.get("text", "[image]") for block in content)
    return as_text(content)


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and str(block.get("type")).endswith(("text", "image"))


@dataclass(slots=True)
class _Waiting:
    call: Call
    step: str
    reply: str | None


class Transcriber:
    """Writes utterances to a builder, and gives each result to the call that it answers."""

    def __init__(
        self, builder: TraceBuilder, agent: str | None = None, started_by: str | None = None
    ) -> None:
        """For a sub-agent, give its name and the step id of the tool call that started it."""
        self.builder = builder
        self.agent = agent
        self.started_by = started_by
        self._waiting: list[_Waiting] = []
        self._prompts: set[tuple[str, str]] = set()
        self._last_request: list[Utterance] | None = None
        self._old_results: set[tuple[str | None, str]] = set()

    def add(self, said: Utterance, **times: Any) -> str | None:
        """Add a message with its results, model call and tool calls, and return its step id."""
        if said.role != "assistant":
            self.add_results(said.results)
            if said.role == "tool" or (said.results and not said.text and not said.images):
                return None
        if said.usage is not None:
            self.add_model_call(said, **times)
        message = self.builder.message(
            said.role,
            said.text,
            images=tuple(map(self._image, said.images)),
            parent=self.started_by,
            agent=self.agent,
        )
        for call in said.calls:
            self.call(call, message)
        if said.role == "assistant":  # Tools that the vendor runs answer within the reply.
            self.add_results(said.results)
        return message

    def add_results(self, results: list[Result]) -> None:
        """Give results to their calls. One whose call is older than the log gets a bare call."""
        for result in results:
            if not self.answer(result):
                self.answer(result, self.call(Call(result.name or "unknown")))

    def add_model_call(self, reply: Utterance, **times: Any) -> str:
        """Add the model call behind a reply."""
        return self.builder.model_call(
            model=reply.model,
            usage=reply.usage or Usage(),
            stop=reply.stop,
            parent=self.started_by,
            agent=self.agent,
            **times,
        )

    def call(self, call: Call, reply: str | None = None) -> str:
        """Add a call that waits for its result. `reply` is the message that asked for it."""
        step = self.builder.tool_call(call.name, call.arguments, parent=reply, agent=self.agent)
        self._waiting.append(_Waiting(call, step, reply))
        return step

    def waiting(self, call_id: str | None, name: str | None) -> list[str]:
        """Return the step ids of the matching unanswered calls, from the latest reply with any."""
        # Real logs use an id again and again, so only the nearest reply is looked at.
        fitting = [one for one in self._waiting if _fits(one.call, call_id, name)]
        return [one.step for one in fitting if one.reply == fitting[-1].reply]

    def arguments(self, step: str) -> Any:
        """Return the arguments of an unanswered call."""
        return next(one.call.arguments for one in self._waiting if one.step == step)

    def answer(self, result: Result, step: str | None = None) -> bool:
        """Give a result to its call, or to `step`. False if no call was waiting for it."""
        step = step or next(iter(self.waiting(result.id, result.name)), None)
        if step is None:
            return False
        self.stop_waiting(step)
        self.builder.amend(step, result=result.content)
        if result.is_error is not None:
            self.builder.amend(step, is_error=result.is_error)
        return True

    def stop_waiting(self, step: str) -> None:
        self._waiting = [one for one in self._waiting if one.step != step]

    def add_request(self, request: list[Utterance]) -> None:
        """Add what is new in a request to a model, which repeats the conversation so far."""
        previous, self._last_request = self._last_request, request
        if request == previous:  # A retry.
            return
        replies = [index for index, said in enumerate(request) if said.role == "assistant"]
        for said in request[replies[-1] + 1 :] if replies and previous else request:
            if previous:
                for result in said.results:
                    self.answer(result)
                said = Utterance(said.role, said.text, said.images)
                repeated = not replies and (said.role, said.text) in self._prompts
                if repeated or not (said.text or said.images):
                    continue
            self._prompts.add((said.role, said.text))
            self.add(said)

    def add_unseen(self, request: list[Utterance]) -> None:
        """Add what no step shows yet of a request, which may belong to any of an app's chats.

        The tool calls in a request are old news: each was added with the reply that asked for it.
        """
        is_first, self._last_request = self._last_request is None, request
        if is_first:
            steps = self.builder.steps
            self._prompts |= {(one.role, one.text) for one in steps if one.kind == "message"}
        if any(said.results for said in request):
            self._answer_from(request)
        for said in request:
            shown = said.role, said.text or "".join(said.images)
            if shown[1] and shown not in self._prompts and (is_first or said.role != "assistant"):
                self._prompts.add(shown)
                self.add(Utterance(said.role, said.text, said.images))

    def _answer_from(self, request: list[Utterance]) -> None:
        replies = [index for index, said in enumerate(request) if said.role == "assistant"]
        latest = replies[-1] + 1 if replies else 0
        for index in (*range(latest, len(request)), *range(latest)):
            for result in request[index].results:
                # Only an id tells an earlier result from that of a new call to the same tool.
                known = result.id, result.content
                if index >= latest or (result.id and known not in self._old_results):
                    self._old_results.add(known)
                    self.answer(result)

    def _image(self, url: str) -> Image:
        header, found, data = url.partition(";base64,")
        if not (found and header.startswith("data:")):
            return Image(url=url)
        try:
            content = base64.b64decode(data)
        except ValueError:  # Loggers often cut pictures short.
            return Image(media_type=header.removeprefix("data:"))
        return Image(blob=self.builder.keep(content), media_type=header.removeprefix("data:"))


def _fits(call: Call, call_id: str | None, name: str | None) -> bool:
    if call.id and call_id:
        return call.id == call_id
    return name is None or call.name == name
