"""Classify why a run stopped. The store keeps the text, and callers compare only the `code`."""

from typing import Literal, NamedTuple

from fairtrial.core.budget import CALLS_REACHED, CAP_REACHED

StopCode = Literal["max_cost", "max_calls", "interrupted", "died", "replaced", "settled", "other"]

# Stores hold these words, so a reason may gain a new prefix but never lose one.
_PREFIXES: dict[str, StopCode] = {
    CAP_REACHED: "max_cost",
    CALLS_REACHED: "max_calls",
    "it was interrupted": "interrupted",
    "its process ended before the run did": "died",
    "it went on as run": "replaced",
    "every gate was settled": "settled",
}


class StopReason(NamedTuple):
    code: StopCode
    text: str

    @classmethod
    def of(cls, text: str) -> "StopReason":
        """Return the reason that a stored text stands for."""
        codes = (code for prefix, code in _PREFIXES.items() if text.startswith(prefix))
        return cls(next(codes, "other"), text)


def stop_code(text: str | None) -> StopCode | None:
    """Return the code for a run's `stopped` text, or `None` if the run did not stop short."""
    return StopReason.of(text).code if text else None


def replaced_by(run_id: str) -> StopReason:
    """Return the reason of a run whose work another run took over."""
    return StopReason.of(f"it went on as run {run_id}")


INTERRUPTED = StopReason.of("it was interrupted")
DIED = StopReason.of("its process ended before the run did")
SETTLED = StopReason.of("every gate was settled")
