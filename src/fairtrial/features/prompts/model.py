"""The history of a prompt: its versions, and their scores."""

from fairtrial.analysis.results import MetricSummary
from fairtrial.core.base import Frozen
from fairtrial.store.stored_run import State


class PromptScores(Frozen):
    """One variant of one run that used a prompt."""

    run: str
    suite: str
    variant: str
    model: str | None
    cases: int
    filtered: bool
    """The run was asked to leave some of its suite's cases out."""
    state: State
    metrics: dict[str, MetricSummary]


class PromptVersion(Frozen):
    hash: str
    labels: tuple[str, ...]
    """Each `version` that its front matter has had."""
    path: str | None
    first_run: str
    """When it was first used."""
    runs: int
    text: str
    diff: str | None
    """From the version before it; empty if only the `params` differ."""
    scores: tuple[PromptScores, ...]
    """The latest for each suite and model, from a finished run of all its cases if there is one."""


class PromptHistory(Frozen):
    name: str
    versions: tuple[PromptVersion, ...]
    """Oldest first."""
    warnings: tuple[str, ...]
