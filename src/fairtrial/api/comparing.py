"""Compare runs, variants and baselines from Python."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fairtrial.analysis.comparing import Comparison
from fairtrial.analysis.comparing_named import Compared, compare_named
from fairtrial.api.run import Run, StorePath
from fairtrial.core.errors import InputError, did_you_mean

Named = Run | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Comparisons:
    """`result["exact"]` is one metric's comparison, and `print(result)` gives the tables."""

    report: Compared

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        return self.report.comparisons

    @property
    def slices(self) -> tuple[Comparison, ...]:
        return self.report.slices

    def __getitem__(self, metric: str) -> Comparison:
        found = [each for each in self.comparisons if each.metric == metric]
        if not found:
            hint = did_you_mean(metric, (each.metric for each in self.comparisons))
            raise InputError(f'no metric "{metric}" was compared.{hint or " See .comparisons."}')
        if len(found) > 1:
            raise InputError(f"{metric} was compared for several variants. See .comparisons.")
        return found[0]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.report.model_dump(mode="json")

    def __str__(self) -> str:
        from fairtrial.render.comparison import compared_sections
        from fairtrial.render.terminal import plain_text

        return plain_text(compared_sections(self.report))

    def __repr__(self) -> str:
        findings = ", ".join(f"{each.metric} {each.finding}" for each in self.comparisons)
        return f"<Comparisons: {findings}>"


def compare(
    baseline: Named,
    /,
    *others: Named,
    by: str | Iterable[str] = (),
    promote: str | os.PathLike[str] | None = None,
    store: StorePath = None,
) -> Comparisons:
    """Compare each of the others with the baseline, case by case; with none, its own variants.

    Args:
        baseline: A `Run`, a run's id, a baseline's name or file; text may end in `:variant`.
        others: The same.
        by: Keys to slice by, such as `tags` or a field of the metadata.
        promote: Make the last one a baseline of this name; one that ends in `.json` is a file.
        store: By default that of the `Run`s, `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
    """
    given = (baseline, *others)
    stores = {each.store for each in given if isinstance(each, Run)}
    if len(stores) > 1:
        raise InputError(
            "these runs are in different stores. Promote one to a file, with "
            'compare(run, promote="old.json"), and compare with that.'
        )
    compared = compare_named(
        [each.id if isinstance(each, Run) else os.fspath(each) for each in given],
        by=[by] if isinstance(by, str) else list(by),
        promote=None if promote is None else os.fspath(promote),
        store=store or next(iter(stores), None),
    )
    return Comparisons(compared)
