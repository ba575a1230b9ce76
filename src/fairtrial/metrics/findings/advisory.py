"""Run many metrics on one item, as advice that gates nothing."""

import asyncio
from typing import Any, Literal

from pydantic import Field

from fairtrial.clients.judges import members_of, name_of_judge
from fairtrial.clients.providers import split_name
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError, describe
from fairtrial.core.score import Reading
from fairtrial.core.secrets import redact
from fairtrial.metrics import rag
from fairtrial.metrics.answers import addresses_question, contains_answer
from fairtrial.metrics.catalog import metrics_of
from fairtrial.metrics.definition import EvalContext, Item, Metric, definition_of
from fairtrial.metrics.judging.inputs import unmet_need

Selection = Literal["basic", "process_mining", "all"]


class AdvisoryReport(Frozen):
    """The values, details and errors that `run_judge` returns."""

    judge_model: str = ""
    same_provider_caveat: bool = False
    """The judge and the system share a provider, so the judge may favour it."""
    calibrated: bool = False
    """Always false: nothing here measures the judge against labels."""
    runs: int = 1
    metrics: dict[str, float] = Field(default_factory=dict)
    """Each value by name, without the metrics that did not apply or that failed."""
    details: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each value's parts, with its reason and confidence."""
    errors: list[str] = Field(default_factory=list)
    """`name: problem` for each metric that failed."""


async def run_judge(
    item: Item, ctx: EvalContext, pipeline_model: str = "", *, metrics: Selection = "all"
) -> AdvisoryReport:
    """Run many metrics on an item concurrently. A metric that fails is listed in `errors`.

    Args:
        item: The report or flat answer to score, with the fields that the metrics read.
        ctx: The judge, and any embedder.
        pipeline_model: The model that wrote the report, to warn of a judge from the same provider.
        metrics: `process_mining` is the findings metrics. `basic` is `contains_answer`,
            `addresses_question` and the `rag.` metrics, each if its fields and embedder are
            there. `all` is both.

    Example:
        >>> ctx = fairtrial.EvalContext(client=fairtrial.JudgeClient("openai/gpt-6.1-sol"))
        >>> item = {"question": "Where is the Louvre?", "answer": "In Paris."}
        >>> asyncio.run(fairtrial.run_judge(item, ctx, metrics="basic")).metrics
        {'addresses_question': 1.0}
    """
    chosen = _chosen(metrics, item, ctx)
    results = await asyncio.gather(
        *(function(item, ctx) for function in chosen.values()), return_exceptions=True
    )
    values, details, errors = {}, {}, []
    for name, result in zip(chosen, results, strict=True):
        if isinstance(result, BaseException):
            errors.append(redact(f"{name}: {describe(result)}"))
        elif result is not None:
            values[name] = float(result)
            if isinstance(result, Reading):
                grounds = {"reason": result.reason, "confidence": result.confidence}
                details[name] = (result.parts or {}) | grounds

    judges = [] if ctx.client is None else members_of(ctx.client)
    providers = {_provider_of(name_of_judge(judge)) for judge in judges} - {None}
    return AdvisoryReport(
        judge_model=name_of_judge(ctx.client) if judges else "",
        same_provider_caveat=_provider_of(pipeline_model) in providers,
        runs=ctx.runs,
        metrics=values,
        details=details,
        errors=errors,
    )


def _chosen(selection: Selection, item: Item, ctx: EvalContext) -> dict[str, Metric]:
    own = {name.partition(".")[2]: each for name, each in metrics_of("findings").items()}
    basic: dict[str, Metric] = {
        "contains_answer": contains_answer,
        "addresses_question": addresses_question,
        **{f"rag.{name}": getattr(rag, name) for name in rag.__all__},
    }
    basic = {name: function for name, function in basic.items() if _can_run(function, item, ctx)}
    selections = {"basic": basic, "process_mining": own, "all": own | basic}
    if selection not in selections:
        raise InputError(
            f'there are no "{selection}" metrics. Choose from {", ".join(selections)}.'
        )
    return selections[selection]


def _can_run(function: Metric, item: Item, ctx: EvalContext) -> bool:
    definition = definition_of(function)
    lacks_embedder = "embedder" in definition.uses and ctx.embedder is None
    return not lacks_embedder and unmet_need(item, definition.needs) is None


def _provider_of(model: str) -> str | None:
    try:
        provider, _ = split_name(ModelSettings(model=model))
    except ValueError:
        return None
    return provider.name.removesuffix("-responses")
