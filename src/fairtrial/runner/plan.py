"""A run that has been checked and is ready to start. Nothing has been called or stored yet."""

import itertools
import re
import secrets
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fairtrial
from fairtrial.clients.embedders import EmbedderSettings, open_embedder
from fairtrial.clients.judges import (
    JudgeSettings,
    lasting_fingerprint,
    members_of,
    name_of_judge,
    open_judge,
)
from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.formats.text import read_text
from fairtrial.metrics.ask import prompt_fingerprint
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.definition import Definition, EvalContext
from fairtrial.metrics.judging.prompts import check_overrides
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.dependencies import Dependencies
from fairtrial.runner.options import RunOptions
from fairtrial.runner.resume import what_is_asked
from fairtrial.runner.suite_secrets import redact_suite_text, register_suite_secrets
from fairtrial.store.record import RunRecord
from fairtrial.store.shards import ShardManifest
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.model import Suite
from fairtrial.targets.registry import Target


@dataclass(frozen=True, slots=True)
class JudgeContext:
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


def open_judge_context(
    suite: Suite, metric_set: MetricSet, concurrency: int, cache_scope: str | None = None
) -> JudgeContext:
    """Open the judge and the embedder, if a metric may call out: an unused judge needs no key.

    `cache_scope` is that of a run to go on with. Without it, an editable judge is asked afresh.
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
    if not callers:
        return JudgeContext(EvalContext(runs=1), ())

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
    services = JudgeContext(ctx, tuple(opened))
    if services.editable_judges:
        ctx.cache_scope = cache_scope or secrets.token_hex(8)
    return services


def _attribute(service: Any, name: str) -> str | bool | None:
    """A mock has every attribute, and none of them means anything."""
    value = getattr(service, name, None)
    return value if isinstance(value, str | bool) else None


class Forecast(Frozen):
    """What `--dry-run` reports. Retries and tool loops add calls; caches save some."""

    suite: str
    cases: int
    trials: int
    variants: dict[str, int]
    """Each one's trials."""
    target_calls: int
    judge_calls: int
    """The fewest that the metrics make, before the cache."""
    notices: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    suite: Suite
    record: RunRecord
    whole: ShardManifest | None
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
        beside = (self.dependencies.id_of(f"variant {variant}"), target.cache_salt)
        asked = what_is_asked(case, target.reads)
        return fingerprint([target.fingerprint, case.id, asked, repeat, *filter(None, beside)])

    def forecast(self) -> Forecast:
        variants = self.staged.count_trials()
        trials, listings = sum(variants.values()), self.staged.count_listings()
        rivals = _rivals_a_trial(list(variants.values()))
        share_left = 1.0
        if self.resumes:
            share_left = sum(not planned.scored for planned in self.resumes.plan()) / trials
        judgements = sum(
            _fewest(metric.definition, rivals)
            * (listings.get(name, 0) if self.record.metrics[name].per_case else trials)
            for name, metric in self.metric_set.by_name.items()
            if name in self.record.metrics
        )
        return Forecast(
            suite=self.record.suite,
            cases=self.record.cases,
            trials=trials,
            variants={name: variants[name] for name in self.record.variants},
            target_calls=self.staged.count_calls() if self.targets else 0,
            judge_calls=round(judgements * self.services.calls_a_judgement * share_left),
            notices=self.record.notices,
        )


def _rivals_a_trial(trials: list[int]) -> float:
    """On average, given each variant's trials, if the variants share all the cases they can."""
    return sum(map(min, itertools.permutations(trials, 2))) / max(sum(trials), 1)


def _fewest(definition: Definition, rivals: float) -> float:
    """A trial's calls, from the words that its metric declares them in."""
    found = re.match(r"(\d+)( for each other variant)?", str(definition.judge_calls))
    if not found or ("rivals" in definition.needs and not rivals):
        return 0
    return int(found[1]) * (rivals if found[2] else 1)


def suite_provenance(suite: Suite, *, priced: bool) -> dict[str, Any]:
    register_suite_secrets(suite)
    return {
        "suite": suite.title,
        "description": suite.description,
        "tags": suite.tags,
        "suite_path": suite.path and suite.path.as_posix(),
        "suite_text": suite.path and redact_suite_text(read_text(suite.path)),
        **folder_provenance(suite.folder, priced=priced),
    }


def folder_provenance(folder: Path, *, priced: bool) -> dict[str, Any]:
    commit, dirty = _git_state(folder)
    return {"git_commit": commit, "git_dirty": dirty, "versions": _versions(priced=priced)}


def _git_state(folder: Path) -> tuple[str | None, bool]:
    """The commit that the folder is at, if any, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None, False
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), None)
    if commit in (None, "(initial)"):
        return None, False
    return commit, any(not line.startswith("#") for line in lines)


def _versions(*, priced: bool) -> dict[str, str]:
    found = {"fairtrial": fairtrial.__version__}
    if priced:
        from importlib.metadata import version

        found["genai-prices"] = version("genai-prices")
    return found
