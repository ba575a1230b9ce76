"""Open the judge and the embedder that a run's metrics may call."""

import secrets
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.settings import EmbedderSettings, JudgeSettings
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.definition import EvalContext
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.suite.model import Suite


@dataclass(frozen=True, slots=True)
class JudgeContext:
    """A run's `EvalContext`, with what the runner must know of the judge and the embedder."""

    ctx: EvalContext
    opened: tuple[Any, ...]
    """The clients that the runner must close. A user's own objects are the user's to close."""

    judge_name: str | None = None
    calls_a_judgement: int = 1
    editable_judges: tuple[Any, ...] = ()
    """The judges that an edit can change without changing their fingerprints."""

    @property
    def priced(self) -> bool:
        return any(_attribute(each, "priced") for each in (self.ctx.client, self.ctx.embedder))

    def fingerprint_of(self, metric: BoundMetric, *, with_options: bool) -> str:
        """Return a metric's fingerprint, combined with those of the services that it may call."""
        parts: list[Any] = [metric.fingerprint(with_options=with_options)]
        uses = metric.definition.uses
        if metric.may_call_out and (metric.definition.prompts or "judge" in uses or not uses):
            from fairtrial.metrics.ask import prompt_fingerprint

            judge = _attribute(self.ctx.client, "fingerprint") or self.judge_name
            parts += [judge, self.ctx.runs, prompt_fingerprint(metric.function, self.ctx)]
        if metric.may_call_out and ("embedder" in uses or not uses):
            parts.append(_attribute(self.ctx.embedder, "fingerprint"))
        return fingerprint(parts)


def _attribute(service: Any, name: str) -> str | bool | None:
    """Return a service's attribute if it is a text or a flag. A mock has every attribute."""
    value = getattr(service, name, None)
    return value if isinstance(value, str | bool) else None


def open_judge_context(
    suite: Suite, metric_set: MetricSet, concurrency: int, cache_scope: str | None = None
) -> JudgeContext:
    """Open the suite's judge and embedder. Raises `InputError` if a needed one is absent.

    `cache_scope` is that of the run being resumed. Without it, an editable judge is asked afresh.
    """
    callers = [metric for metric in metric_set.by_name.values() if metric.may_call_out]
    for metric in callers:
        for service in metric.definition.uses:
            if getattr(suite, service) is None:
                raise InputError(
                    f"{metric.source} needs {'an' if service == 'embedder' else 'a'} {service}. "
                    f"Add `{service}: {{model: PROVIDER/MODEL}}` to the suite.",
                    metric_set.places[metric.name],
                )
    if not callers:  # An unused judge needs no key, and none of the clients' code.
        return JudgeContext(EvalContext(runs=1), ())
    from fairtrial.clients.embedders import open_embedder
    from fairtrial.clients.judges import lasting_fingerprint, members_of, name_of_judge, open_judge
    from fairtrial.metrics.judging.prompts import check_overrides

    judge, embedder, runs, prompts = suite.judge, suite.embedder, 1, None
    opened: list[Any] = []
    key = "judge"
    try:
        if isinstance(judge, JudgeSettings):
            runs = judge.samples
            # Absolute, since a target may change the working folder.
            prompts = judge.prompts and (suite.folder / judge.prompts).absolute()
            if prompts:
                check_overrides(prompts)
            judge = open_judge(judge, suite.folder, concurrency)
            opened.append(judge)
        key = "embedder"
        if isinstance(embedder, EmbedderSettings):
            embedder = open_embedder(embedder, concurrency)
            opened.append(embedder)
    except InputError as error:
        raise error.at(suite.place(key)) from None
    ctx = EvalContext(client=judge, embedder=embedder, runs=runs, prompts=prompts)
    members = () if judge is None else members_of(judge)
    editable = tuple(member for member in members if lasting_fingerprint(member) is None)
    if editable:  # Their code may have changed, so a new run asks them afresh.
        ctx.cache_scope = cache_scope or secrets.token_hex(8)
    name = None if judge is None else name_of_judge(judge)
    return JudgeContext(ctx, tuple(opened), name, runs * max(len(members), 1), editable)
