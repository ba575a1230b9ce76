"""A run that has been checked and is ready to start. Nothing has been called or stored yet."""

import itertools
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fairtrial
from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.jsontext import fingerprint
from fairtrial.formats.text import read_text
from fairtrial.metrics.definition import Definition
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.dependencies import Dependencies
from fairtrial.runner.judges import JudgeContext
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
