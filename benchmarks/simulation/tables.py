"""Draw many times, judge the outcome against a promise, and lay it out."""

import math
import statistics
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fairtrial.stats.means import Estimate

SIZES = (10, 30, 100, 1000)
SIZE_COLUMNS = tuple(f"n = {n:,}" for n in SIZES)
LEAST_COVERAGE = 0.93
MOST_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Cell:
    text: str
    kept: bool = True

    def __str__(self) -> str:
        return self.text if self.kept else f"**{self.text}, missed**"


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: dict[str, list[Cell]]
    columns: Sequence[str] = SIZE_COLUMNS

    def markdown(self) -> str:
        lines = [["", *self.columns], ["---"] * (1 + len(self.columns))]
        lines += [[name, *map(str, cells)] for name, cells in self.rows.items()]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"### {self.title}\n\n{self.note}\n\n{body}"

    def missed(self) -> list[str]:
        return [
            f"{name}, {column}: {cell.text}"
            for name, cells in self.rows.items()
            for column, cell in zip(self.columns, cells, strict=True)
            if not cell.kept
        ]


@dataclass(frozen=True)
class Simulation:
    quick: bool
    seed: int

    def draws(self, in_full: int) -> int:
        return in_full // 20 if self.quick else in_full

    def repeat(self, name: str, draw: Callable[[Generator, int], object], n: int, in_full: int):
        """The outcomes of one cell. Each has its own stream, so adding a row changes no other."""
        random = np.random.default_rng([self.seed, n, zlib.crc32(name.encode())])
        return [draw(random, n) for _ in range(self.draws(in_full))]

    def coverage(
        self, scenarios: dict, in_full: int, *, promised: bool, sizes: Sequence[int] = SIZES
    ) -> dict[str, list[Cell]]:
        """A row for each `name: (truth, draw)`, where `draw(random, n)` gives an estimate."""
        return {
            name: [
                self._covered(truth, self.repeat(name, draw, n, in_full), promised) for n in sizes
            ]
            for name, (truth, draw) in scenarios.items()
        }

    def _covered(self, truth: float, outcomes: list[Estimate | None], promised: bool) -> Cell:
        estimates = [estimate for estimate in outcomes if estimate is not None]
        share = statistics.fmean(covers(estimate, truth) for estimate in estimates)
        widths = [width(estimate) for estimate in estimates]
        # Only the quick run, with its few draws, is allowed simulation error on coverage.
        floor = LEAST_COVERAGE - self.quick * simulation_error(LEAST_COVERAGE, len(estimates))
        kept = not promised or (share >= floor and min(widths) > 0)
        return coverage_cell(share, statistics.median(widths), kept)


def simulation_error(rate: float, draws: int) -> float:
    """Three standard errors, since a run checks dozens of cells."""
    return 3 * math.sqrt(rate * (1 - rate) / draws)


def covers(estimate: Estimate, truth: float) -> bool:
    """An end that the method declines to give excludes nothing."""
    above_low = estimate.low is None or estimate.low <= truth
    return above_low and (estimate.high is None or truth <= estimate.high)


def width(estimate: Estimate) -> float:
    if estimate.low is None or estimate.high is None:
        return math.inf
    return estimate.high - estimate.low


def coverage_cell(share: float, typical_width: float, kept: bool) -> Cell:
    shown = "open" if math.isinf(typical_width) else f"{typical_width:.3f}"
    return Cell(f"{share:.1%} ({shown})", kept)


def alarm_cell(alarms: Sequence[bool], most: float | None = MOST_FALSE_ALARMS) -> Cell:
    """The share of runs with an alarm; `most=None` reports it with no promise."""
    share = statistics.fmean(alarms)
    return Cell(f"{share:.1%}", most is None or share <= most + simulation_error(most, len(alarms)))
