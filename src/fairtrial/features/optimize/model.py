"""What a search for a better prompt set out to do, and what it found."""

from typing import Literal

from fairtrial.analysis.comparison import Comparison
from fairtrial.core.base import Frozen


class SearchPlan(Frozen):
    suite: str
    variant: str
    role: str
    original: str | None
    """The prompt's file, if it has one."""
    metric: str
    proposer: str
    seed: int
    cases: dict[str, int]
    """How many are `train`, `dev` and `held_out`."""
    folder: str
    resumed: bool
    notices: tuple[str, ...]


class Searched(Frozen):
    text: str | None
    """The best proposal on dev, if any did better there than the original."""
    proposals: int
    refused: int
    dev_original: float | None
    dev_best: float | None
    """The best of many tries, and so no evidence of a gain."""
    stopped: str


class Optimization(Frozen):
    """What `fairtrial optimize --json` prints."""

    verdict: Literal["gain", "no_gain", "nothing_found", "unfinished"]
    plan: SearchPlan
    search: Searched | None
    paused: str | None = None
    """Why it is unfinished."""
    run: str | None = None
    held_out: Comparison | None = None
    other_metrics: tuple[Comparison, ...] = ()
    file: str | None = None
    calls: int
    cost_usd: float | None
