"""The results of `generate`: the cases, and the account of how they were written."""

from pathlib import Path
from typing import Any, Literal

from fairtrial.core import hooks
from fairtrial.core.base import Frozen
from fairtrial.runner.asking import Spent

Kind = Literal["direct", "several-passage", "unanswerable"]

MODEL_WRITTEN = "model-written"
"""The tag of every generated case."""


class _Result(Frozen):
    def to_dict(self) -> dict[str, Any]:
        """Return the result as the data that `--json` prints."""
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        return str(hooks.load("features.generate.render:result_text")(self))


class Generated(_Result):
    """The cases that `generate` wrote, and why there are no more if it fell short."""

    cases: list[dict[str, Any]]
    """The file's rows, which `evaluate` takes as they are."""
    wanted: int
    file: Path | None
    """`None` if no file was asked for, or the work stopped and can go on."""
    model: str
    documents: int
    documents_used: int
    kinds: dict[str, int]
    dropped: dict[str, int]
    """How many attempts gave no case, by reason, most first."""
    why_short: str | None
    """Why there are fewer cases than were wanted, and what to do about it."""
    spent: Spent
    notices: list[str]

    @property
    def is_complete(self) -> bool:
        return self.why_short is None


class DryRun(_Result):
    """The work that `generate` would do, if it had to drop no question."""

    wanted: int
    model: str
    documents: int
    passages: int
    cached: int
    """The cases that the cache already holds."""
    calls: int
    input_tokens: int
    cost_usd: float | None
    """`None` if the model has no known price."""
    notices: list[str]
