"""One request to one judge: cached, shared, accounted for, and retried once."""

import re
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from fairtrial.clients.chat import Reply
from fairtrial.clients.judges import lasting_fingerprint, members_of
from fairtrial.core.errors import AccessDenied, InputError, JudgeError, Unavailable, describe
from fairtrial.core.jsontext import content_hash, encodable, to_json
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.judging.paying import looking_up, record_call, record_silences, shared
from fairtrial.metrics.judging.wording import find_prompt
from fairtrial.metrics.notes import Notes, current_notes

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


async def put_to(ctx: EvalContext, judge: Any, sample: int, question: Question[T_co]) -> T_co:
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
        reply = await shared(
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
    ctx: EvalContext, judge: Any, question: Question[Any], key: str | None, notes: Notes
) -> str:
    postscript = ""
    for _ in ("first try", "retry"):
        try:
            reply = await question.send(judge, postscript)
        except Exception as error:
            await record_silences(notes, ctx.cache, error)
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
            await record_silences(notes, ctx.cache, reply)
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
