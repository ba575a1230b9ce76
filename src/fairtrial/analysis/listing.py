"""Stored runs at a glance, from their records alone."""

from dataclasses import dataclass

from fairtrial.core.frozen import Frozen
from fairtrial.store.run import State, StoredRun


class RunEntry(Frozen):
    run: str
    suite: str
    started: str
    state: State
    stopped: str | None
    """Why it stopped short. A finished run has this only if another took its place."""
    verdict: str | None
    """As it was when the run last ended."""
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
        entry = list_entry(run)
        return (
            set(self.tags) <= set(entry.tags)
            and (not self.model or any(self.model in model for model in entry.models))
            and (entry.git_commit or "").startswith(self.commit or "")
        )


def list_entry(run: StoredRun) -> RunEntry:
    record = run.record
    models = (variant.model for variant in record.variants.values() if variant.model)
    return RunEntry(
        run=run.id,
        suite=record.suite,
        started=run.started_text,
        state=run.state,
        stopped=run.stopped,
        verdict=run.verdict,
        cases=record.cases,
        variants=tuple(record.variants),
        models=tuple(dict.fromkeys(models)),
        description=record.description,
        tags=record.tags,
        git_commit=record.git_commit,
    )
