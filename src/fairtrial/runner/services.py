"""The judge and the embedder that a run's metrics may call."""

import secrets
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.embedders import EmbedderSettings, open_embedder
from fairtrial.clients.judges import (
    JudgeSettings,
    lasting_fingerprint,
    members_of,
    name_of_judge,
    open_judge,
)
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.metrics.ask import prompt_fingerprint
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.judging.overrides import check_overrides
from fairtrial.metrics.lineup import Lineup
from fairtrial.suite.model import Suite


@dataclass(frozen=True, slots=True)
class Services:
    ctx: EvalContext
    opened: tuple[Any, ...]
    """Those that we made, and so must close. A user's own objects are the user's to close."""

    @property
    def judge_name(self) -> str | None:
        return None if self.ctx.client is None else name_of_judge(self.ctx.client)

    @property
    def priced(self) -> bool:
        return any(_attribute(each, "priced") for each in (self.ctx.client, self.ctx.embedder))

    @property
    def calls_a_judgement(self) -> int:
        return self.ctx.runs * len(members_of(self.ctx.client))

    @property
    def editable_judges(self) -> list[Any]:
        """The judges that an edit can change without changing their fingerprints."""
        judges = () if self.ctx.client is None else members_of(self.ctx.client)
        return [judge for judge in judges if lasting_fingerprint(judge) is None]

    def fingerprint_of(self, metric: BoundMetric, *, with_options: bool) -> str:
        """The metric's own, with that of whatever it may call."""
        parts: list[Any] = [metric.fingerprint(with_options=with_options)]
        uses = metric.definition.uses
        if metric.may_call_out and (metric.definition.prompts or "judge" in uses or not uses):
            judge = _attribute(self.ctx.client, "fingerprint") or self.judge_name
            parts += [judge, self.ctx.runs, prompt_fingerprint(metric.function, self.ctx)]
        if metric.may_call_out and ("embedder" in uses or not uses):
            parts.append(_attribute(self.ctx.embedder, "fingerprint"))
        return fingerprint(parts)


def open_services(
    suite: Suite, lineup: Lineup, concurrency: int, cache_scope: str | None = None
) -> Services:
    """Open the judge and the embedder, if a metric may call out: an unused judge needs no key.

    `cache_scope` is that of a run to go on with. Without it, an editable judge is asked afresh.
    """
    callers = [metric for metric in lineup.by_name.values() if metric.may_call_out]
    for metric in callers:
        for service in metric.definition.uses:
            if getattr(suite, service) is None:
                raise InputError(
                    f"{metric.source} needs {'an' if service == 'embedder' else 'a'} {service}. "
                    f"Add `{service}: {{model: PROVIDER/MODEL}}` to the suite.",
                    lineup.places[metric.name],
                )
    if not callers:
        return Services(EvalContext(runs=1), ())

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
    services = Services(ctx, tuple(opened))
    if services.editable_judges:
        ctx.cache_scope = cache_scope or secrets.token_hex(8)
    return services


def _attribute(service: Any, name: str) -> str | bool | None:
    """A mock has every attribute, and none of them means anything."""
    value = getattr(service, name, None)
    return value if isinstance(value, str | bool) else None
