"""The ranked measures of one query, as trec_eval defines them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Ranking:
    """One query's results, cut at `k`, beside its judgements."""

    ranks: dict[str, int]
    """Each source that was retrieved, best first, with its rank from 1."""
    grades: dict[str, float]
    gold: frozenset[str]
    """The sources whose grade is high enough to count as relevant."""
    k: int | None

    @property
    def gold_ranks(self) -> list[int]:
        return [rank for source, rank in self.ranks.items() if source in self.gold]

    def hit(self) -> float:
        return 1.0 if self.gold_ranks else 0.0

    def recall(self) -> float:
        return _share(len(self.gold_ranks), len(self.gold))

    def precision(self) -> float:
        return _share(len(self.gold_ranks), self.k or len(self.ranks))

    def reciprocal_rank(self) -> float:
        return _share(1, min(self.gold_ranks, default=0))

    def average_precision(self, capped: bool = False) -> float:
        total = sum(found / rank for found, rank in enumerate(self.gold_ranks, 1))
        return _share(total, min(len(self.gold), self.k) if capped and self.k else len(self.gold))

    def ndcg(self) -> float:
        ideal = sorted(self.grades.values(), reverse=True)[: self.k]
        gained = _gain((rank, self.grades.get(source, 0)) for source, rank in self.ranks.items())
        return min(1.0, _share(gained, _gain(enumerate(ideal, 1))))


def _gain(graded_ranks: Iterable[tuple[int, float]]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in graded_ranks if grade > 0)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
