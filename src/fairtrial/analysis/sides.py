"""A side of a comparison: one variant of a run or of a baseline, whole or in part."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.store.baselines import Baseline
from fairtrial.store.record import MetricRecord
from fairtrial.store.run import StoredRun
from fairtrial.store.tallies import CaseTally, Positions, cases_of, tally_cases


@dataclass(frozen=True, slots=True)
class Side:
    name: str
    """What reports call it."""
    source: StoredRun | Baseline
    variant: str
    only: Positions = None
    """The run's cases that count."""
    alpha: float | None = None
    """If its run stopped early, the error that the confidence sequence was allowed."""
    store: Path | None = None
    """For a baseline, where the run that it was copied from may still be, with its answers."""

    @property
    def metrics(self) -> Mapping[str, MetricRecord]:
        return self.source.record.metrics

    def cases(self, metric: str, *, by_id: bool = False) -> Iterator[CaseTally]:
        if isinstance(self.source, StoredRun):
            return tally_cases(self.source, self.variant, metric, self.only, by_id=by_id)
        return self.source.cases(self.variant, metric)

    def within(self, positions: Positions) -> "Side":
        """This side of a run, narrowed to those of these cases that it has."""
        if positions is None:
            return self
        if self.only is not None and isinstance(positions, range):
            start, stop = (bisect_left(self.only, end) for end in (positions.start, positions.stop))
            positions = self.only[start:stop]
        elif self.only is not None:
            had = self.only if isinstance(self.only, range) else set(self.only)
            positions = [position for position in positions if position in had]
        return replace(self, only=positions)

    def shares_run_with(self, other: "Side") -> bool:
        mine, theirs = self.source, other.source
        return (
            isinstance(mine, StoredRun) and isinstance(theirs, StoredRun) and mine.id == theirs.id
        )


def slices_of(run: StoredRun, key: str) -> dict[str, Sequence[int]]:
    """For each value that cases have under a key (or `tags`), their positions; largest first."""
    found: dict[str, array[int]] = defaultdict(lambda: array("I"))
    keys = {"tags", "group"}
    for position, case in cases_of(run):
        for value in case.values_of(key) or (case.tags if key == "tag" else ()):
            found[value].append(position)
        if not found:
            keys.update(case.fields, case.metadata)
    if not found and key in ("tag", "tags"):
        raise InputError(f"no case of run {run.id} has tags. Slice by a field or by metadata.")
    if not found:
        hint = did_you_mean(key, keys - {key}) or " Name a field, a key of the metadata, or tags."
        raise InputError(f'no case of run {run.id} has a "{key}" to slice by.{hint}')
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), item[0])))


def baseline_side(
    baseline: Baseline, name: str, variant: str | None, *, against: str, store: Path | None = None
) -> Side:
    """The variant that was named of a baseline, or else the one to hold `against` against."""
    variants = baseline.record.variants
    chosen = counterpart(against, variants, name) if variant is None else variant
    if chosen not in variants:
        raise no_such_side(name, chosen, variants)
    return Side(name if len(variants) == 1 else f"{name}:{chosen}", baseline, chosen, store=store)


def no_such_side(name: str, variant: str, variants: Sequence[str]) -> InputError:
    hint = did_you_mean(variant, variants) or f" It has {', '.join(variants)}."
    return InputError(f'{name} has no variant "{variant}".{hint}')


def counterpart(variant: str, variants: Sequence[str], name: str) -> str:
    """The variant of a baseline that a variant is held against: its namesake, or the only one."""
    if variant in variants:
        return variant
    if len(variants) == 1:
        return variants[0]
    raise InputError(
        f'{name} has the variants {", ".join(variants)}, and none is "{variant}". '
        f"Name one, as in {name}:{variants[0]}."
    )


def split_variant(name: str) -> tuple[str, str | None]:
    """`RUN:variant` as its two parts. A file's path, and a variant's name, may hold a colon."""
    if (end := name.lower().find(".json:")) >= 0:
        return name[: end + 5], name[end + 6 :]
    if name.lower().endswith(".json"):
        return name, None
    source, colon, variant = name.partition(":")
    return source, variant if colon else None
