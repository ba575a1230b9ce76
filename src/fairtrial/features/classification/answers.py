"""Turn the cases' tallies into the cells of a confusion matrix, by independent unit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from fairtrial.analysis.sides import Pair, why_unpaired
from fairtrial.stats.classes import Cell, Unit
from fairtrial.store.tallies import CaseTally


class Answers(NamedTuple):
    """What one variant's trials of one case answered."""

    expected: str
    named: Mapping[str | None, float]
    """The scored trials by the class that they named, or `None` for no class."""
    unknown: int

    @classmethod
    def of(cls, case: CaseTally) -> Self:
        expected, confused = case.read_classes()
        no_class = round(case.scored - case.total - sum(confused.values()), 9)
        named: dict[str | None, float] = {expected: case.total, None: no_class}
        named.update(confused.items())
        return cls(expected, {name: count for name, count in named.items() if count}, case.unknown)

    def cells(self, fill: float | None = None) -> Unit:
        """Return cells that weigh 1 in all. With `fill`, unknown trials are right (1) or wrong."""
        named = dict(self.named)
        if fill is not None and self.unknown:
            name = self.expected if fill else None
            named[name] = named.get(name, 0) + self.unknown
        trials = sum(named.values())
        return tuple((self.expected, name, count / trials) for name, count in named.items())

    @property
    def unknown_share(self) -> float:
        return self.unknown and self.unknown / (self.unknown + sum(self.named.values()))


def units_of(cases: Iterable[tuple[str | None, Unit]]) -> Counter[Unit]:
    """Count the distinct units, given each case's group and cells."""
    units: Counter[Unit] = Counter()
    groups: dict[str, list[Cell]] = defaultdict(list)
    for group, cells in cases:
        if cells and group is None:
            units[cells] += 1
        elif cells and group is not None:
            groups[group] += cells
    units.update(map(tuple, groups.values()))
    return units


def paired_units(pairs: Iterable[Pair]) -> Counter[tuple[Unit, Unit]]:
    """Count the distinct units among the cases that both sides scored."""
    units: Counter[tuple[Unit, Unit]] = Counter()
    groups: dict[str, tuple[list[Cell], list[Cell]]] = defaultdict(lambda: ([], []))
    for before, after in pairs:
        if before is None or after is None or why_unpaired(before, after):
            continue
        was, now = Answers.of(before).cells(), Answers.of(after).cells()
        if after.group is None:
            units[was, now] += 1
        else:
            groups[after.group][0].extend(was)
            groups[after.group][1].extend(now)
    units.update((tuple(was), tuple(now)) for was, now in groups.values())
    return units
