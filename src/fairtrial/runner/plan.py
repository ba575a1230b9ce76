"""Define the plan of a run that is checked and ready to start, and forecast its calls."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.jsontext import fingerprint
from fairtrial.metrics.definition import Definition
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.dependencies import Dependencies
from fairtrial.runner.judges import JudgeContext
from fairtrial.runner.options import RunOptions
from fairtrial.runner.resume import what_is_asked
from fairtrial.store.manifests import Owner
from fairtrial.store.record import RunRecord
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.model import Suite
from fairtrial.targets.target import Target

if TYPE_CHECKING:
    from fairtrial.store.shards import ShardManifest


class Forecast(Frozen):
    """The counts that `--dry-run` reports. Retries and tool loops add calls; caches save some."""

    suite: str
    cases: int
    trials: int
    variants: dict[str, int]
    """Each one's trials."""
    target_calls: int
    judge_calls: int
    """The fewest that the metrics make, before the cache."""
    most_target_calls: int
    """The ceiling, if every replay is needed."""
    most_judge_calls: int
    most_rounds: int | None
    """`None` if the run never replays."""
    notices: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    suite: Suite
    record: RunRecord
    shard: "ShardManifest | None"
    """For a shard, the run that it is part of."""
    options: RunOptions
    concurrency: int
    staged: StagedRun
    targets: Mapping[str, Target]
    """The variants that are played; the others' traces already exist."""
    cached: frozenset[str]
    """Those of the targets that have `cache: true`."""
    dependencies: Dependencies
    metric_set: MetricSet
    services: JudgeContext
    store_path: Path
    store: Store | None
    """Open if an earlier run was read from it."""
    resumes: StoredRun | None
    """The run to go on with."""
    replaces: StoredRun | None
    """The unfinished run whose traces this one takes over."""

    def cache_key(self, variant: str, case: Case, repeat: int) -> str | None:
        """Return the key of a trial's trace in the cache; `None` without `cache: true`."""
        if variant not in self.cached:
            return None
        target = self.targets[variant]
        beside = (self.dependencies.id_of(Owner("variant", variant)), target.cache_salt)
        asked = what_is_asked(case, target.reads)
        return fingerprint([target.fingerprint, case.id, asked, repeat, *filter(None, beside)])

    def forecast(self) -> Forecast:
        variants = self.staged.count_trials()
        trials, listings = sum(variants.values()), self.staged.count_listings()
        rivals = _mean_rivals(list(variants.values()))
        share_left = 1.0
        if self.resumes:
            share_left = sum(not each.scored for each in self.resumes.plan(extra=True)) / trials
        judgements = sum(
            _min_judge_calls(metric.definition, rivals)
            * (listings.get(name, 0) if self.record.metrics[name].per_case else trials)
            for name, metric in self.metric_set.by_name.items()
            if name in self.record.metrics
        )
        judgements *= self.services.calls_a_judgement
        target_calls = self.staged.count_calls() if self.targets else 0
        judge_calls = most_judge_calls = judgements * share_left
        most_target_calls, most_rounds = target_calls, None
        if (rounds := self.record.rounds) and rounds.replayed and not self.options.rescore:
            most_rounds = rounds.most
            more_trials, more_calls = self.staged.count_replays(rounds.replayed, rounds.most)
            most_target_calls += more_calls
            most_judge_calls += judgements / trials * more_trials
            if self.options.promote:
                trials += more_trials
                variants |= dict.fromkeys(rounds.replayed, self.record.cases * rounds.most)
                target_calls, judge_calls = most_target_calls, most_judge_calls
        return Forecast(
            suite=self.record.suite,
            cases=self.record.cases,
            trials=trials,
            variants={name: variants[name] for name in self.record.variants},
            target_calls=target_calls,
            judge_calls=round(judge_calls),
            most_target_calls=most_target_calls,
            most_judge_calls=round(most_judge_calls),
            most_rounds=most_rounds,
            notices=self.record.notices,
        )


def _mean_rivals(trials: list[int]) -> float:
    """Return a trial's mean number of rivals, if the variants share all the cases they can."""
    return sum(map(min, itertools.permutations(trials, 2))) / max(sum(trials), 1)


def _min_judge_calls(definition: Definition, rivals: float) -> float:
    """Return the fewest judge calls that a metric makes for a trial with this many rivals."""
    if "rivals" in definition.needs and not rivals:
        return 0
    return definition.min_calls + definition.min_calls_per_rival * rivals
