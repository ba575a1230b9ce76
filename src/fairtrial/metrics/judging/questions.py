"""The two kinds of question: how each is sent to a judge, and how its reply is read."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

from fairtrial.clients.chat import Reply, Request
from fairtrial.clients.judges import CommandJudge, JudgeClient, check_stop, takes_schema
from fairtrial.core.errors import InputError, JudgeError
from fairtrial.core.jsontext import as_text
from fairtrial.core.threads import call
from fairtrial.core.usage import Usage
from fairtrial.metrics.judging.schemas import M, read_reply, shape_of
from fairtrial.metrics.judging.wording import PLAIN_RETRY, RETRY, Wording

T = TypeVar("T")

# Only for a user's own client, whose `chat_json` may default to too few for a list of claims.
_MAX_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class JsonQuestion(Generic[M]):
    """In our own wording, with a reply that must fit a schema."""

    wording: Wording
    schema: type[M]
    check: Callable[[M], None] | None
    draw: int

    retry_prompt: ClassVar[str] = RETRY

    @property
    def characters(self) -> int:
        return len(self.wording.system) + len(self.wording.user)

    def identity(self, sample: int) -> list[Any]:
        shown = shape_of(self.schema).shown
        return [self.wording.system, self.wording.user, shown, sample, self.draw]

    async def send(self, judge: Any, postscript: str) -> Reply:
        system, user = self.wording.system, self.wording.user + postscript
        if takes_schema(judge):
            return await judge.reply(system, user, shape_of(self.schema).sent)
        return await _call_theirs(judge, system, user)

    def check_stop(self, reply: Reply) -> None:
        check_stop(reply)

    def read(self, reply: str) -> M:
        verdict = read_reply(reply, self.schema, self.wording.judged)
        if self.check:
            try:
                self.check(verdict)
            except ValueError as error:
                raise JudgeError(str(error), reply) from None
        return verdict


@dataclass(frozen=True, slots=True)
class PlainQuestion(Generic[T]):
    """Messages that are sent as they stand, with a reply in plain text."""

    request: Request
    reader: Callable[[str], T]
    verdict_comes_first: bool

    retry_prompt: ClassVar[str] = PLAIN_RETRY

    @property
    def characters(self) -> int:
        return sum(len(message.content) for message in self.request.messages)

    def identity(self, sample: int) -> list[Any]:
        messages = [(said.role, said.name, said.content) for said in self.request.messages]
        return [messages, self.request.params, self.verdict_comes_first, sample]

    async def send(self, judge: Any, postscript: str) -> Reply:
        *earlier, last = self.request.messages
        text = f"{last.content}{postscript}"
        if isinstance(judge, JudgeClient):
            messages = [*earlier, replace(last, content=text)]
            return await judge.chat(replace(self.request, messages=messages))
        if isinstance(judge, CommandJudge):
            return await judge.reply("\n\n".join(str(said.content) for said in earlier), text, {})
        raise InputError("this metric needs a judge that is a model or a command. Name one.")

    def check_stop(self, reply: Reply) -> None:
        if not (reply.stop == "cut_off" and self.verdict_comes_first):
            check_stop(reply)

    def read(self, reply: str) -> T:
        return self.reader(reply)


async def _call_theirs(judge: Any, system: str, user: str) -> Reply:
    """A reply that the user's own client could not parse is unreadable, like any other."""
    try:
        text = as_text(await call(judge.chat_json, system, user, max_tokens=_MAX_TOKENS))
    except json.JSONDecodeError as error:
        text = error.doc
    return Reply(text, "done", Usage())
