"""One request to one judge: cached, shared, accounted for, and retried once."""

import asyncio
import json
import re
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from fairtrial.clients.chat import Reply, Request
from fairtrial.clients.judges import (
    CommandJudge,
    JudgeClient,
    check_stop,
    lasting_fingerprint,
    members_of,
    takes_schema,
)
from fairtrial.core.concurrency import call, cancel_all
from fairtrial.core.errors import (
    AccessDenied,
    CallTimedOut,
    InputError,
    JudgeError,
    Unavailable,
    describe,
)
from fairtrial.core.jsontext import as_text, content_hash, encodable, to_json
from fairtrial.core.usage import UNKNOWN_USAGE, Replies, ReplyCache, Usage
from fairtrial.metrics.definition import EvalContext, ScoreSink, current_notes
from fairtrial.metrics.judging.prompts import PLAIN_RETRY, RETRY, JudgePrompt, find_prompt
from fairtrial.metrics.judging.schemas import M, read_reply, shape_of

T = TypeVar("T")


@dataclass(slots=True)
class _Flight:
    task: "asyncio.Task[Any]"
    notes: ScoreSink = field(default_factory=ScoreSink)
    waiters: int = 0


_flights: dict[Hashable, _Flight] = {}


def looking_up(
    cache: ReplyCache | None, keys: Sequence[str]
) -> AbstractAsyncContextManager[Replies]:
    return cache.looking_up(keys) if cache is not None and keys else nullcontext({})


async def single_flight(key: Hashable, work: Callable[[ScoreSink], Coroutine[Any, Any, T]]) -> T:
    """Do the work, or join it if it is under way for this key. It stops with its last waiter.

    Every waiter gets the replies that the work notes. What it spent goes to one of them.
    """
    key = (asyncio.get_running_loop(), key)
    flight = _flights.get(key)
    if flight is None or flight.task.done():
        notes = ScoreSink()
        flight = _flights[key] = _Flight(asyncio.create_task(work(notes)), notes)
    flight.waiters += 1
    try:
        result: T = await asyncio.shield(flight.task)
        return result
    finally:
        flight.waiters -= 1
        if not flight.waiters:
            if _flights.get(key) is flight:
                del _flights[key]
            if not flight.task.done():
                await cancel_all([flight.task])
        if flight.task.done():
            mine = current_notes()
            mine.replies += flight.notes.replies
            mine.spent += flight.notes.spent
            flight.notes.spent.clear()


async def record_call(
    notes: ScoreSink, cache: ReplyCache | None, keep: Replies, spent: Usage
) -> None:
    """Account for one paid call and keep what it gave, even if we are cancelled meanwhile."""
    notes.spent.append(spent)
    if cache is None:
        return
    committing = asyncio.ensure_future(cache.put(keep, spent))
    try:
        await asyncio.shield(committing)
    except asyncio.CancelledError:
        await committing
        raise


async def record_timed_out_attempts(
    notes: ScoreSink, cache: ReplyCache | None, outcome: object
) -> None:
    """A provider may bill for an attempt that timed out, so each is a call of unknown cost.

    `outcome` is a call's reply or its error.
    """
    earlier = [each for each in getattr(outcome, "failures", ()) if each.kind == "timeout"]
    for _ in range(len(earlier) + isinstance(outcome, CallTimedOut)):
        await record_call(notes, cache, {}, UNKNOWN_USAGE)


T_co = TypeVar("T_co", covariant=True)

_TOO_LONG = re.compile(r"too long|too large|context.(length|size|window)", re.IGNORECASE)


class JudgeUnreachable(JudgeError, Unavailable):
    """A broken judge to a metric's caller; to a run, also a provider that was not reached."""


class Question(Protocol[T_co]):
    @property
    def retry_prompt(self) -> str:
        """The name of the prompt that tells the judge what was wrong with its reply."""

    @property
    def characters(self) -> int: ...

    def identity(self, sample: int) -> list[Any]:
        """All that tells this request from another, for the cache."""

    async def send(self, judge: Any, postscript: str) -> Reply: ...

    def check_stop(self, reply: Reply) -> None:
        """Raise `JudgeError` if the way that the reply ended makes it unusable."""

    def read(self, reply: str) -> T_co:
        """The verdict. Raises `JudgeError`, saying what is wrong with "it"."""


async def call_judge(ctx: EvalContext, judge: Any, sample: int, question: Question[T_co]) -> T_co:
    """This judge's valid reply in this sample, or `JudgeError`."""
    identity = lasting_fingerprint(judge) or _within_this_run(ctx, judge)
    kept = ctx.cache is not None and identity is not None
    request = question.identity(sample)
    key = content_hash(to_json(["judge", identity if kept else None, request]).encode())

    async with looking_up(ctx.cache, [key] if kept else []) as found:
        if key in found:
            # It may have been valid under checks that have since been tightened.
            with suppress(JudgeError):
                verdict = question.read(found[key])
                current_notes().replies.append(found[key])
                return verdict
        reply = await single_flight(
            (id(judge), id(ctx.cache), key),
            lambda notes: _call_until_valid(ctx, judge, question, key if kept else None, notes),
        )
    return question.read(reply)


def _within_this_run(ctx: EvalContext, judge: Any) -> list[Any] | None:
    """Return a name for the judge that only this run and its resumes share."""
    if ctx.cache_scope is None:
        return None
    seat = [member is judge for member in members_of(ctx.client)].index(True)
    own = getattr(judge, "fingerprint", None)
    return [ctx.cache_scope, seat, own if isinstance(own, str) else None]


async def _call_until_valid(
    ctx: EvalContext, judge: Any, question: Question[Any], key: str | None, notes: ScoreSink
) -> str:
    postscript = ""
    for _ in ("first try", "retry"):
        try:
            reply = await question.send(judge, postscript)
        except Exception as error:
            await record_timed_out_attempts(notes, ctx.cache, error)
            if isinstance(error, AccessDenied | InputError | JudgeError):
                raise
            raise _as_judge_error(error, question) from error
        notes.replies.append(reply.text)
        keep = {}
        try:
            question.check_stop(reply)
            question.read(reply.text)
            keep = {key: reply.text} if key else {}
            return reply.text
        except JudgeError as error:
            problem = str(error)
        finally:
            await record_call(notes, ctx.cache, keep, reply.usage)
            await record_timed_out_attempts(notes, ctx.cache, reply)
        reminder = find_prompt(ctx, question.retry_prompt).render({"problem": problem}).strip()
        postscript = f"\n\n{encodable(reminder)}"
    raise JudgeError(f"the judge's reply cannot be used, even after a retry: {problem}", reply.text)


def _as_judge_error(error: Exception, question: Question[Any]) -> JudgeError:
    if isinstance(error, Unavailable):
        return JudgeUnreachable(f"the judge could not be reached: {error}")
    if _TOO_LONG.search(str(error)):
        return JudgeError(
            f"the text is too long for the judge, at {question.characters:,} characters, "
            f"and was not cut. Use a judge with a longer context. ({describe(error)})"
        )
    return JudgeError(f"the judge gave no reply: {describe(error)}")


# Only for a user's own client, whose `chat_json` may default to too few for a list of claims.
_MAX_TOKENS = 4096


@dataclass(frozen=True, slots=True)
class JsonQuestion(Generic[M]):
    """In our own wording, with a reply that must fit a schema."""

    wording: JudgePrompt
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
