"""One request to one judge: cached, shared, accounted for, and retried once."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from fairtrial.clients.chat import Reply
from fairtrial.clients.judges import CommandJudge, JudgeClient, check_stop
from fairtrial.core.errors import AccessDenied, InputError, JudgeError, Unavailable, describe
from fairtrial.core.jsontext import as_text, content_hash, encodable, to_json
from fairtrial.core.threads import call
from fairtrial.core.usage import Usage
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.judging.schemas import M, read_reply, shape_of
from fairtrial.metrics.judging.tasks import record_call, shared
from fairtrial.metrics.judging.wording import RETRY, Wording, find_prompt
from fairtrial.metrics.notes import Notes, current_notes

# Only for a user's own client, whose `chat_json` may default to too few for a list of claims.
_MAX_TOKENS = 4096
_OUR_CHAT_JSON = (JudgeClient.chat_json, CommandJudge.chat_json)
_TOO_LONG = re.compile(r"too long|too large|context.(length|size|window)", re.IGNORECASE)


class JudgeUnreachable(JudgeError, Unavailable):
    """A broken judge to a metric's caller; to a run, also a provider that was not reached."""


@dataclass(frozen=True, slots=True)
class Question(Generic[M]):
    wording: Wording
    schema: type[M]
    check: Callable[[M], None] | None
    draw: int

    def read(self, reply: str) -> M:
        verdict = read_reply(reply, self.schema, self.wording.judged)
        if self.check:
            try:
                self.check(verdict)
            except ValueError as error:
                raise JudgeError(str(error), reply) from None
        return verdict


async def put_to(ctx: EvalContext, judge: Any, sample: int, question: Question[M]) -> M:
    """This judge's valid reply in this sample, or `JudgeError`."""
    identity = getattr(judge, "fingerprint", None)
    # A judge with no fingerprint cannot be told from another, so its replies are not kept.
    kept = ctx.cache is not None and isinstance(identity, str)
    wording, shape = question.wording, shape_of(question.schema)
    request = [wording.system, wording.user, shape.shown, sample, question.draw]
    key = content_hash(to_json(["judge", identity if kept else None, request]).encode())

    if kept and (reply := ctx.cache.get(key)) is not None:
        try:
            verdict = question.read(reply)
        except JudgeError:
            pass  # It was valid under checks that have since been tightened.
        else:
            current_notes().replies.append(reply)
            return verdict

    reply = await shared(
        (id(judge), id(ctx.cache), key),
        lambda notes: _call_until_valid(ctx, judge, question, key if kept else None, notes),
    )
    return question.read(reply)


async def _call_until_valid(
    ctx: EvalContext, judge: Any, question: Question[M], key: str | None, notes: Notes
) -> str:
    user = question.wording.user
    for _ in ("first try", "retry"):
        reply = await _call(judge, question, user)
        notes.replies.append(reply.text)
        keep = {}
        try:
            check_stop(reply)
            question.read(reply.text)
            keep = {key: reply.text} if key else {}
            return reply.text
        except JudgeError as error:
            problem = str(error)
        finally:
            await record_call(notes, ctx.cache, keep, reply.usage)
        reminder = find_prompt(ctx, RETRY).render({"problem": problem}).strip()
        user = f"{question.wording.user}\n\n{encodable(reminder)}"
    raise JudgeError(f"the judge's reply cannot be used, even after a retry: {problem}", reply.text)


async def _call(judge: Any, question: Question[M], user: str) -> Reply:
    system = question.wording.system
    try:
        if _is_ours(judge):
            reply: Reply = await judge.reply(system, user, shape_of(question.schema).sent)
            return reply
        return await _call_theirs(judge, system, user)
    except (AccessDenied, InputError, JudgeError):
        raise
    except Unavailable as error:
        raise JudgeUnreachable(f"the judge could not be reached: {error}") from error
    except Exception as error:
        if _TOO_LONG.search(str(error)):
            raise JudgeError(
                f"the text is too long for the judge, at {len(system) + len(user):,} characters, "
                f"and was not cut. Use a judge with a longer context. ({describe(error)})"
            ) from error
        raise JudgeError(f"the judge gave no reply: {describe(error)}") from error


def _is_ours(judge: Any) -> bool:
    """Not so for a mock of our class, nor once `chat_json` is replaced: that must be called."""
    return (
        isinstance(judge, JudgeClient | CommandJudge)
        and getattr(judge.chat_json, "__func__", None) in _OUR_CHAT_JSON
    )


async def _call_theirs(judge: Any, system: str, user: str) -> Reply:
    """A reply that the user's own client could not parse is unreadable, like any other."""
    try:
        text = as_text(await call(judge.chat_json, system, user, max_tokens=_MAX_TOKENS))
    except json.JSONDecodeError as error:
        text = error.doc
    return Reply(text, "done", Usage())
