"""A stored run, as Python users hold it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairtrial.analysis.report import MetricSummary, Report, VariantReport, report_on
from fairtrial.core.errors import InputError
from fairtrial.core.trial import Trial
from fairtrial.store.runs import Store

if TYPE_CHECKING:
    import pandas

StorePath = str | os.PathLike[str] | None


@dataclass(frozen=True, repr=False)
class Run:
    """A run's report, and the way to its trials. `print(run)` gives the summary."""

    report: Report
    store: Path

    @property
    def id(self) -> str:
        return self.report.run

    @property
    def verdict(self) -> str:
        """`pass`, `fail`, `inconclusive` or `ungated`."""
        return self.report.verdict

    @property
    def variants(self) -> dict[str, VariantReport]:
        return self.report.variants

    @property
    def metrics(self) -> dict[str, MetricSummary]:
        """The metrics of a run that has one variant."""
        if len(self.variants) > 1:
            first = next(iter(self.variants))
            raise InputError(f"this run has several variants. Use run.variants[{first!r}].metrics.")
        return next(iter(self.variants.values())).metrics

    def trials(self, *, failures: bool = False, case: str | None = None) -> Iterator[Trial]:
        """Stream the trials: all, those that went wrong, or one case's."""
        with Store(self.store) as store:
            yield from store.find(self.id).trials(failures=failures, case=case)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.report.model_dump(mode="json")

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each trial, with each metric's value, status and reason."""
        from fairtrial.exchange.tables import data_frame

        with Store(self.store) as store:
            return data_frame(store.find(self.id))

    def __str__(self) -> str:
        from fairtrial.render.summary import header, summary
        from fairtrial.render.terminal import plain_text

        with Store(self.store) as store:
            run = store.find(self.id)
            return plain_text([header(run.record, run.id), *summary(run, self.report)])

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.report.suite}: {self.verdict}>"


def load_run(run: str = "latest", *, store: StorePath = None) -> Run:
    """The run with this id or unique prefix, finished or not."""
    with Store(store) as opened:
        return Run(report_on(opened.find(run)), opened.path)
