"""`ModelBasedClassify`: a grader picks one of a spec's choices."""

from collections.abc import Callable

from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import PlainText, ask, judged
from fairtrial.metrics.checks.matching import shown
from fairtrial.metrics.definition import EvalContext, Item
from fairtrial.metrics.evals.spec import GraderSpec
from fairtrial.metrics.judging.prompts import PLAIN_RETRY, find_prompt

_PROMPTS = ("classify.md", "classify_cot.md", "cot_classify.md", "cot_classify_jp.md", PLAIN_RETRY)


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


@judged(needs=("answer",), prompts=_PROMPTS, check=_check_unit_scores, version=2)
async def classify(item: Item, ctx: EvalContext, *, spec: GraderSpec) -> float:
    """OpenAI Evals' `ModelBasedClassify`: the score, from 0 to 1, of the choice that a judge makes.

    A reply with no choice in it is an error, where OpenAI Evals gives it the lowest score.

    Args:
        spec: The grader's `prompt`, `choice_strings`, `choice_scores` and `eval_type`, as a
            registry's `modelgraded/` files have them.

    Example:
        metrics: [{evals.classify: {spec: {prompt: "{completion}", instructions: classify, choice_strings: "01", choice_scores: from_strings}}}]
    """  # noqa: E501
    return await _graded(item, ctx, spec, spec.scores.__getitem__)


@judged(needs=("answer",), range=(None, None), prompts=_PROMPTS, check=_check_scores, version=2)
async def rating(item: Item, ctx: EvalContext, *, spec: GraderSpec) -> float:
    """`evals.classify` for scores on any other scale, such as 1 to 5.

    Args:
        spec: As for `evals.classify`.

    Example:
        metrics: [{evals.rating: {spec: {prompt: "{completion}", instructions: classify, choice_strings: "123", choice_scores: from_strings}}}]
    """  # noqa: E501
    return await _graded(item, ctx, spec, spec.scores.__getitem__)


@judged(
    needs=("answer",),
    pass_at=None,
    judge_calls="1, shared by all metrics of one spec",
    prompts=_PROMPTS,
    check=_check_choice,
    version=2,
)
async def choice(item: Item, ctx: EvalContext, *, spec: GraderSpec, of: str | None = None) -> float:
    """Whether an OpenAI Evals grader makes a given choice, which counts a spec that has no scores.

    Args:
        spec: As for `evals.classify`; it needs no `choice_scores`.
        of: The choice to count. By default the case's own `choice`, as `metaeval` has it.

    Example:
        metrics: [{evals.choice: {of: A, spec: {prompt: "{completion}", instructions: classify, choice_strings: AB}}}]
    """  # noqa: E501
    if of is None and item.get("choice") is None:
        raise InputError('the case has no "choice" to compare with. Add it, or the option `of`.')
    wanted = str(item["choice"]) if of is None else of
    return await _graded(item, ctx, spec, lambda chosen: chosen == wanted)


async def _graded(
    item: Item, ctx: EvalContext, spec: GraderSpec, value_of: Callable[[str], float]
) -> Reading:
    request = Request(_messages(item, ctx, spec), spec.params, optional_params=spec.params.keys())
    # Reasoning that was cut off often has a line that happens to start like a choice.
    reader = PlainText(spec.read, ("done",) if spec.reasons_first else ("done", "cut_off"))
    chosen, line = await ask(ctx, request, reader, {})
    source = "" if line == chosen else f", as read from the line {shown(line)}"
    return Reading(value_of(chosen), f"the grader chose {chosen}{source}", parts={"choice": chosen})


def _messages(item: Item, ctx: EvalContext, spec: GraderSpec) -> list[ChatMessage]:
    sample = {name: value for name, value in item.items() if name != "trace"}
    sample |= dict.fromkeys(spec.input_outputs, item.get("input", item.get("question")))
    sample |= dict.fromkeys(spec.input_outputs.values(), as_text(item["answer"]))
    if item.get("reference") is not None:
        sample["ideal"] = item["reference"]
    filled = spec.fill(sample | item.get("sample", {}))
    messages = [ChatMessage(said.role, said.content, name=said.name) for said in filled]
    if spec.instructions:
        choices = ", ".join(spec.choice_strings)
        told = find_prompt(ctx, f"{spec.instructions}.md", __file__).render({"choices": choices})
        messages[-1] = ChatMessage(filled[-1].role, f"{filled[-1].content}\n\n{told.strip()}")
    return messages
