"""Cohen's kappa: how far two raters agree beyond chance."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from fairtrial.stats.distributions import tail
from fairtrial.stats.means import Estimate

if TYPE_CHECKING:
    from fairtrial.stats.distributions import Floats

Weights = Literal["linear", "quadratic"] | None

# Half a count for each cell of a two-label table. More labels share the same total, since half
# a count in each of 25 or 100 cells would outweigh the data.
_MADE_UP_COUNTS = 2.0
_BATCHES = 4
_DRAWS_PER_BATCH = 1000


def confusion_matrix(
    first: Iterable[Hashable], second: Iterable[Hashable], labels: Sequence[Hashable]
) -> list[list[int]]:
    """Counts with a row for each of the first rater's labels, and a column for the second's."""
    position = {label: index for index, label in enumerate(labels)}
    table = [[0] * len(labels) for _ in labels]
    for row, column in zip(first, second, strict=True):
        if row not in position or column not in position:
            raise ValueError(f"{row!r} and {column!r} must both be among {list(labels)}")
        table[position[row]][position[column]] += 1
    return table


def cohen_kappa(
    table: Sequence[Sequence[int]],
    confidence: float = 0.95,
    *,
    weights: Weights = None,
    independent: float | None = None,
    seed: int = 0,
) -> Estimate | None:
    """Kappa of a confusion matrix; `None` if it is empty or both raters kept to one same label.

    `weights` gives partial credit on an ordered scale: list every level, in order, used or not.
    `independent` is how many independent cases the counts are worth, if that is fewer than all.
    """
    import numpy as np

    counts = np.array(table, dtype=float)
    n = int(counts.sum())
    if n == 0 or counts.diagonal().max() == n:
        return None
    levels = np.arange(len(counts), dtype=float)
    apart = abs(levels[:, None] - levels)
    penalty = {None: apart.clip(max=1), "linear": apart, "quadratic": apart**2}[weights]
    value = float(_kappa(counts / n, penalty))

    random = np.random.default_rng(seed)
    posterior = counts.ravel() * ((independent or n) / n) + _MADE_UP_COUNTS / counts.size
    draws = [
        _kappa(random.dirichlet(posterior, _DRAWS_PER_BATCH).reshape(-1, *counts.shape), penalty)
        for _ in range(_BATCHES)
    ]
    low, high = np.quantile(draws, [tail(confidence), 1 - tail(confidence)]).tolist()
    return Estimate(value, min(low, value), max(high, value), n, "Dirichlet", approximate=True)


def _kappa(shares: "Floats", penalty: "Floats") -> "Floats":
    """One minus the disagreement seen over that expected by chance, for each table of shares."""
    seen = (shares * penalty).sum(axis=(-2, -1))
    by_chance = (shares.sum(axis=-1) @ penalty * shares.sum(axis=-2)).sum(axis=-1)
    kappa: Floats = 1 - seen / by_chance
    return kappa
