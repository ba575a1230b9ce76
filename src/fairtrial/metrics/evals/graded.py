"""`ModelBasedClassify`: a grader picks one of a spec's choices.

The prompt is the eval's own and the reply is plain text, so this cannot go through `ask`, which
words its own prompts and wants JSON. It shares the cache, the sampling and the accounts.
"""

from collections.abc import Callable
from typing import Any

from fairtrial.clients.chat import ChatMessage, Reply, Request
from fairtrial.clients.judges import CommandJudge, JudgeClient
from fairtrial.core.errors import CallFailed, CallTimedOut, InputError, JudgeError, did_you_mean
from fairtrial.core.jsontext import as_text, content_hash, to_json
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import judged
from fairtrial.metrics.checks.matching import shown
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item
from fairtrial.metrics.evals.spec import GraderMessage, GraderSpec
from fairtrial.metrics.judging.sampling import Sample, in_each_sample
from fairtrial.metrics.judging.tasks import record_call, shared
from fairtrial.metrics.judging.wording import find_prompt
from fairtrial.metrics.notes import Notes, current_notes

_PROMPTS = ("classify.md", "classify_cot.md", "cot_classify.md", "cot_classify_jp.md")


def _check_scores(spec: GraderSpec) -> None:
    if not spec.scores:
        raise InputError("the spec has no choice_scores. Add them, or count with evals.choice.")


def _check_unit_scores(spec: GraderSpec) -> None:
    _check_scores(spec)
    if not all(0 <= score <= 1 for score in spec.scores.values()):
        raise InputError("the spec's scores go beyond 0 to 1. Use evals.rating.")


def _check_choice(spec: GraderSpec, of: str | None = None) -> None:
    if of is not None and of not in spec.choice_strings:
        fix = did_you_mean(of, spec.choice_strings) or " Name one of its choice_strings."
        raise InputError(f'the spec has no choice "{of}".{fix}')


@judged(needs=("answer",), prompts=_PROMPTS, check=_check_unit_scores)
async def classify(item: Item, ctx: EvalContext, *, spec: GraderSpec) -> float:
    """OpenAI Evals' `ModelBasedClassify`: the score, from 0 to 1, of the choice that a judge makes.

    A reply with no choice in it is an error, where OpenAI Evals gives it the lowest score.

    Args:
        spec: The grader's `prompt`, `choice_strings`, `choice_scores` and `eval_type`, as a
            registry's `modelgraded/` files have them.
    """
    return await _graded(item, ctx, spec, spec.scores.__getitem__)


@judged(needs=("answer",), range=(None, None), prompts=_PROMPTS, check=_check_scores)
async def rating(item: Item, ctx: EvalContext, *, spec: GraderSpec) -> float:
    """`evals.classify` for scores on any other scale, such as 1 to 5.

    Args:
        spec: As for `evals.classify`.
    """
    return await _graded(item, ctx, spec, spec.scores.__getitem__)


@judged(
    needs=("answer",),
    pass_at=None,
    judge_calls="1, shared by all metrics of one spec",
    prompts=_PROMPTS,
    check=_check_choice,
)
async def choice(item: Item, ctx: EvalContext, *, spec: GraderSpec, of: str | None = None) -> float:
    """Whether an OpenAI Evals grader makes a given choice, which counts a spec that has no scores.

    Args:
        spec: As for `evals.classify`; it needs no `choice_scores`.
        of: The choice to count. By default the case's own `choice`, as `metaeval` has it.
    """
    if of is None and item.get("choice") is None:
        raise InputError('the case has no "choice" to compare with. Add it, or the option `of`.')
    wanted = str(item["choice"]) if of is None else of
    return await _graded(item, ctx, spec, lambda chosen: chosen == wanted)


async def _graded(
    item: Item, ctx: EvalContext, spec: GraderSpec, value_of: Callable[[str], float]
) -> Reading:
    request = Request(_messages(item, ctx, spec), spec.params)
    (reply,) = await in_each_sample(ctx, lambda sample: _reply(ctx, sample, request, spec))
    found = spec.read(reply)
    assert found is not None
    chosen, line = found
    source = "" if line == chosen else f", as read from the line {shown(line)}"
    return Reading(value_of(chosen), f"the grader chose {chosen}{source}", parts={"choice": chosen})


def _messages(item: Item, ctx: EvalContext, spec: GraderSpec) -> list[ChatMessage]:
    sample = {name: value for name, value in item.items() if name != "trace"}
    sample |= dict.fromkeys(spec.input_outputs, item.get("input", item.get("question")))
    sample |= dict.fromkeys(spec.input_outputs.values(), as_text(item["answer"]))
    if item.get("reference") is not None:
        sample["ideal"] = item["reference"]
    filled: list[GraderMessage] = spec.fill(sample | item.get("sample", {}))
    messages = [ChatMessage(said.role, said.content, name=said.name) for said in filled]
    if spec.instructions:
        choices = ", ".join(spec.choice_strings)
        told = find_prompt(ctx, f"{spec.instructions}.md", __file__).render({"choices": choices})
        messages[-1] = ChatMessage(filled[-1].role, f"{filled[-1].content}\n\n{told.strip()}")
    return messages


async def _reply(ctx: EvalContext, sample: Sample, request: Request, spec: GraderSpec) -> str:
    """A reply that holds a choice. Only such replies are cached."""
    judge = sample.judge
    if not isinstance(judge, JudgeClient | CommandJudge):
        raise InputError("this metric needs a judge that is a model or a command. Name one.")
    asked = [(message.role, message.content) for message in request.messages]
    identity = ["evals", judge.fingerprint, asked, spec.model_dump(), sample.index]
    key = content_hash(to_json(identity).encode())
    if ctx.cache is not None and (kept := ctx.cache.get(key)) is not None:
        current_notes().replies.append(kept)
        return str(kept)

    async def call(notes: Notes) -> str:
        reply = await _call(judge, request)
        notes.replies.append(reply.text)
        problem = _why_unusable(reply, spec)
        await record_call(notes, ctx.cache, {} if problem else {key: reply.text}, reply.usage)
        if problem:
            raise JudgeError(f"the grader's reply cannot be used: {problem}", reply.text)
        return reply.text

    return await shared((id(judge), id(ctx.cache), key), call)


async def _call(judge: JudgeClient | CommandJudge, request: Request) -> Reply:
    try:
        if isinstance(judge, JudgeClient):
            return await judge.chat(request)
        texts: list[Any] = [message.content for message in request.messages]
        return await judge.reply("\n\n".join(texts[:-1]), texts[-1], {})
    except (CallFailed, CallTimedOut) as error:
        raise JudgeError(f"the grader gave no reply: {error}") from error


def _why_unusable(reply: Reply, spec: GraderSpec) -> str | None:
    if reply.stop == "refused":
        return "it refused"
    # Half of the reasoning often has a line that happens to start like a choice.
    if reply.stop == "cut_off" and spec.reasons_first:
        return "it was cut off before its verdict"
    if spec.read(reply.text) is None:
        return f"it holds none of the choices {', '.join(spec.choice_strings)}"
    return None
