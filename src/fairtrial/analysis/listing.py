"""Stored runs at a glance."""

from dataclasses import dataclass

import fairtrial
from fairtrial.analysis.overview import overview_of
from fairtrial.core.frozen import Frozen
from fairtrial.store.labels import was_settled
from fairtrial.store.run import State, StoredRun


class RunEntry(Frozen):
    run: str
    suite: str
    started: str
    state: State
    stopped: str | None
    """Why it stopped short. A finished run has this only if another took its place."""
    verdict: str | None
    """What its report says now; `None` if it is running, or ended with no report."""
    cases: int
    variants: tuple[str, ...]
    models: tuple[str, ...]
    description: str | None
    tags: tuple[str, ...]
    git_commit: str | None


@dataclass(frozen=True, slots=True)
class RunFilter:
    tags: tuple[str, ...] = ()
    model: str | None = None
    commit: str | None = None

    def matches(self, run: StoredRun) -> bool:
        record = run.record
        return (
            set(self.tags) <= set(record.tags)
            and (not self.model or any(self.model in model for model in _models(run)))
            and (record.git_commit or "").startswith(self.commit or "")
        )


def list_entry(run: StoredRun) -> RunEntry:
    record = run.record
    return RunEntry(
        run=run.id,
        suite=record.suite,
        started=run.started_text,
        state=run.state,
        stopped=run.stopped,
        verdict=_verdict(run),
        cases=record.cases,
        variants=tuple(record.variants),
        models=_models(run),
        description=record.description,
        tags=record.tags,
        git_commit=record.git_commit,
    )


def _verdict(run: StoredRun) -> str | None:
    """The one that it ended with, unless labels or another version could now give another."""
    if run.verdict is None:
        return None
    if was_settled(run) or run.record.versions.get("fairtrial") != fairtrial.__version__:
        return overview_of(run).report.verdict
    return run.verdict


def _models(run: StoredRun) -> tuple[str, ...]:
    variants = run.record.variants.values()
    return tuple(dict.fromkeys(variant.model for variant in variants if variant.model))
