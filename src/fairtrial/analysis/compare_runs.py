"""Compare runs, variants and baselines by name, and follow a suite's runs over time."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from fairtrial.analysis.changes import ChangedCases, changed_cases_of
from fairtrial.analysis.compare import compare_sides, compare_slices
from fairtrial.analysis.comparison import Comparison, SetupDiff
from fairtrial.analysis.overview import overview_of
from fairtrial.analysis.promote import promote_sides
from fairtrial.analysis.repeats import Repeats, repeats_of
from fairtrial.analysis.report import sides_of
from fairtrial.analysis.results import MetricSummary
from fairtrial.analysis.setups import setup_diffs
from fairtrial.analysis.sides import Side, counterpart, no_such_side, split_variant
from fairtrial.core import hooks
from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.score import Scale
from fairtrial.features.explain.model import CategoryComparison
from fairtrial.store import baselines
from fairtrial.store.baselines import is_file_name, read_baseline
from fairtrial.store.database import store_path, translate_store_errors
from fairtrial.store.explanations import stored_explanation
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.summaries import cached_summary


class Compared(Frozen):
    """The result of `fairtrial compare`, which `--json` prints."""

    comparisons: tuple[Comparison, ...]
    slices: tuple[Comparison, ...] = ()
    changed_cases: dict[str, ChangedCases] = Field(default_factory=dict)
    """For each side that is compared with a baseline, the cases that it broke or fixed."""
    setups: tuple[SetupDiff, ...] = ()
    """How the compared apps' captured system prompts, models and parameters differ."""
    categories: tuple[CategoryComparison, ...] = ()
    """For runs that `explain` sorted by the same categories, the change in each."""
    repeats: dict[str, Repeats]
    """For each side that is a run with repeats."""
    notices: tuple[str, ...] = ()
    promoted: str | None = None


class Finder:
    """Finds sides by name, and opens the store only when a name needs the store."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._store: Store | None = None

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = self._stack.enter_context(Store(self._path))
        return self._store

    def sides(self, name: str) -> list[Side]:
        """Return the variants of a run, baseline or file. `NAME:variant` selects one variant."""
        source, variant = split_variant(name)
        sides = self._all_sides(source)
        variants = [side.variant for side in sides]
        if variant is not None and variant not in variants:
            raise no_such_side(source, variant, variants)
        return [
            replace(side, name=f"{side.name}:{side.variant}") if len(sides) > 1 else side
            for side in sides
            if variant in (None, side.variant)
        ]

    def _all_sides(self, name: str) -> list[Side]:
        baseline: baselines.Baseline
        if is_file_name(name):
            baseline = read_baseline(Path(name))
        elif name in (named := self.store.baselines()):
            baseline = named[name]
        else:
            try:
                run = self.store.find(name)
            except InputError as error:
                raise InputError(error.problem + self._hint(name, list(named))) from None
            return [replace(side, name=run.id) for side in sides_of(run).values()]
        return [Side(name, baseline, each, store=self._path) for each in baseline.record.variants]

    def _hint(self, name: str, named: list[str]) -> str:
        latest = next(self.store.runs(), None)
        variants = latest.record.variants if latest else ()
        return did_you_mean(name, [*named, "previous", *(f"latest:{each}" for each in variants)])


@contextmanager
def open_finder(store: str | os.PathLike[str] | None = None) -> Iterator[Finder]:
    path = store_path(store)
    with ExitStack() as stack, translate_store_errors(path):
        yield Finder(path, stack)


def pair_up(first: list[Side], *others: list[Side]) -> list[tuple[Side, Side]]:
    """Pair each later variant with its counterpart in `first`, or else `first`'s own variants."""
    if not others:
        return [(first[0], side) for side in first[1:]]
    first = _without_bases(first)
    by_variant = {side.variant: side for side in first}
    source = split_variant(first[0].name)[0]
    return [
        (by_variant[counterpart(side.variant, list(by_variant), source)], side)
        for sides in map(_without_bases, others)
        for side in sides
    ]


def compare_named(
    names: Sequence[str],
    *,
    by: Sequence[str] = (),
    promote: str | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Compared:
    """Compare each named side with the first. `promote` saves the last as a named baseline.

    With no names, compare the latest run with the previous run of its suite.
    """
    with open_finder(store) as finder:
        names = names or [finder.store.find(name).id for name in ("previous", "latest")]
        found = [finder.sides(name) for name in names]
        pairs = pair_up(*found)
        if not pairs and promote is None:
            raise InputError(
                f"{names[0]} has one variant, and so nothing to compare. Name a second run, "
                "as in `fairtrial compare OLD NEW`."
            )
        compared = with_categories(compare_pairs(pairs, by), pairs)
        warnings = () if promote is None else promote_sides(found[-1], promote)
    return compared.model_copy(update={"promoted": promote, "notices": compared.notices + warnings})


def _without_bases(sides: list[Side]) -> list[Side]:
    """Leave out what `--base` played for its own run's sake, unless that is what was named."""
    run = sides[0].source
    if not isinstance(run, StoredRun):
        return sides
    own = [side for side in sides if not run.record.variants[side.variant].base_of]
    return [replace(own[0], name=run.id)] if len(own) == 1 < len(sides) else own or sides


def compare_pairs(pairs: Sequence[tuple[Side, Side]], by: Sequence[str] = ()) -> Compared:
    sides = {side.name: side for pair in pairs for side in pair}
    runs = {name: side.source for name, side in sides.items() if isinstance(side.source, StoredRun)}
    with ExitStack() as stack:
        for run in runs.values():
            stack.enter_context(run.snapshot())
        repeats = {name: repeats_of(run, sides[name]) for name, run in runs.items()}
        comparisons = tuple(compare_sides(pairs))
        notices = [_caveat(run, sides[name]) for name, run in runs.items()]
        if not any(each.pairs for each in comparisons) and any(
            each.left_out.only_variant for each in comparisons
        ):
            notices.append(
                "Nothing could be paired, since cases are paired by id. "
                "`fairtrial show` gives each run's own figures."
            )
        return Compared(
            comparisons=comparisons,
            slices=tuple(each for key in by for each in compare_slices(pairs, key)),
            changed_cases={pair[1].name: changed_cases_of(*pair) for pair in pairs},
            setups=setup_diffs(pairs),
            repeats={name: own for name, own in repeats.items() if own},
            notices=tuple(dict.fromkeys(filter(None, notices))),
        )


def with_categories(compared: Compared, pairs: Sequence[tuple[Side, Side]]) -> Compared:
    """Add the changes by kind of failure. They are never cached, since `explain` may run later."""
    explained = [
        pair
        for pair in pairs
        if all(isinstance(s.source, StoredRun) and stored_explanation(s.source) for s in pair)
    ]
    changes = tuple(hooks.load(hooks.CATEGORY_CHANGES)(explained)) if explained else ()
    return compared.model_copy(update={"categories": changes})


def _caveat(run: StoredRun, side: Side) -> str | None:
    if side.alpha:
        return f"Run {run.id} stopped early, so it gives a confidence sequence and no p-value."
    if run.record.options.get("only_failed"):
        return f"Run {run.id} has only cases that failed before, which tend to do better by chance."
    return None if run.state == "finished" else f"Run {run.id} is {run.state}."


class Point(NamedTuple):
    run: StoredRun
    summary: MetricSummary
    before: StoredRun | None
    """The last earlier run that has this variant."""
    change: Comparison | None
    """The change from `before` to this run, paired by case."""


class Trend(NamedTuple):
    metric: str
    variant: str
    scale: Scale
    points: list[Point]


class _Changes(Frozen):
    comparisons: tuple[Comparison, ...]


def trends_of(runs: Sequence[StoredRun]) -> list[Trend]:
    """Follow each metric and variant over runs, oldest first, comparing each run with the last."""
    points: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    scales: dict[str, Scale] = {}
    last: dict[str, StoredRun] = {}
    for run in runs:
        report = overview_of(run).report
        scales |= report.scales
        for variant, own in report.variants.items():
            before = last.get(variant)
            changes = _changes(before, run, variant) if before else {}
            for metric, summary in own.metrics.items():
                if summary.value is not None:
                    points[metric][variant].append(Point(run, summary, before, changes.get(metric)))
            last[variant] = run
    return [
        Trend(metric, variant, scales[metric], own)
        for metric, variants in points.items()
        for variant, own in variants.items()
    ]


def _changes(before: StoredRun, run: StoredRun, variant: str) -> dict[str, Comparison]:
    def compare() -> _Changes:
        sides = sides_of(before)[variant], sides_of(run)[variant]
        return _Changes(comparisons=tuple(compare_sides([sides])))

    name = f"{variant} against {before.id}"
    changes = cached_summary(run, name, _Changes, compare, against=before)
    return {each.metric: each for each in changes.comparisons}
