"""The Python API: start, load and compare runs, and read logs."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, chdir
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairtrial.analysis.compare_runs import Compared, compare_named
from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.report import report_on
from fairtrial.analysis.results import MetricSummary, Report, VariantReport
from fairtrial.core import hooks
from fairtrial.core.case import MetricListing, Trial
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.runner.execute import execute
from fairtrial.runner.options import make_options
from fairtrial.runner.plan import Plan
from fairtrial.runner.prepare import prepare
from fairtrial.store.store import Store
from fairtrial.suite.load import load_suite, make_suite
from fairtrial.suite.model import Suite

if TYPE_CHECKING:
    import pandas

    from fairtrial.logs.reader import Unreadable
    from fairtrial.render.blocks import Section


StorePath = str | os.PathLike[str] | None


@dataclass(frozen=True, repr=False)
class Run:
    """A run's report, with access to the stored trials. `print(run)` shows the summary."""

    report: Report
    store: Path

    @property
    def id(self) -> str:
        """Return the id under which the run is stored."""
        return self.report.run

    @property
    def verdict(self) -> str:
        """Return `pass`, `fail`, `inconclusive` or `ungated`."""
        return self.report.verdict

    @property
    def variants(self) -> dict[str, VariantReport]:
        """Return each variant's report, by name."""
        return self.report.variants

    @property
    def metrics(self) -> dict[str, MetricSummary]:
        """Return each metric's summary, by name. Raises `InputError` with several variants."""
        if len(self.variants) > 1:
            first = next(iter(self.variants))
            raise InputError(f"this run has several variants. Use run.variants[{first!r}].metrics.")
        return next(iter(self.variants.values())).metrics

    def trials(self, *, failures: bool = False, case: str | None = None) -> Iterator[Trial]:
        """Stream the run's trials from the store.

        Args:
            failures: Yield only the trials that went wrong.
            case: Yield only the trials of the case with this id.

        Example:
            >>> run = fairtrial.evaluate([{"input": "a", "reference": "b"}], str.upper, ["exact"])
            >>> [trial.trace.answer for trial in run.trials(failures=True)]
            ['A']
        """
        with Store(self.store) as store:
            yield from store.find(self.id).trials(failures=failures, case=case)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as the data that `--json` prints.

        Example:
            >>> fairtrial.evaluate(["a"], str.upper, ["latency"]).to_dict()["verdict"]
            'ungated'
        """
        return self.report.model_dump(mode="json")

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a data frame with a row for each trial: its outcome, scores and case's columns.

        Example:
            >>> len(fairtrial.evaluate(["a", "b"], str.upper, ["latency"]).to_pandas())
            2
        """
        with Store(self.store) as store:
            frame: pandas.DataFrame = hooks.load(hooks.WRITERS["data frame"])(store.find(self.id))
        return frame

    def _sections(self) -> list["Section"]:
        from fairtrial.render.run import header, summary

        with Store(self.store) as store:
            run = store.find(self.id)
            return [header(run.record, run.id), *summary(run, self.report)]

    def __str__(self) -> str:
        from fairtrial.render.terminal import plain_text

        return plain_text(self._sections())

    def _repr_html_(self) -> str:
        from fairtrial.render.notebook import notebook_html

        return notebook_html(self._sections())

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.report.suite}: {self.verdict}>"


def load_run(run: str = "latest", *, store: StorePath = None) -> Run:
    """Load a stored run, finished or not.

    Args:
        run: The run's id, a unique prefix of the id, `latest`, `previous` or `latest~N`.
        store: The store's file. By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.

    Example:
        >>> run = fairtrial.evaluate(["a"], str.upper, ["latency"])
        >>> fairtrial.load_run().id == run.id
        True
    """
    with Store(store) as opened:
        return Run(report_on(opened.find(run)), opened.path)


SuiteOrPath = Suite | str | os.PathLike[str]


def evaluate(
    cases: Any,
    target: Any = None,
    metrics: Iterable[MetricListing] = (),
    *,
    store: StorePath = None,
    **settings: Any,
) -> Run:
    """Run cases through a target, score the answers, and return the stored run.

    Args:
        cases: A path, a data frame, or a list of dicts, strings or `Case`s.
        target: A function, a model's name, or a target's settings as a dict. With no target, each
            case's own `answer` is scored.
        metrics: Names, functions, or `{metric: options}`.
        store: The store's file. By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
        settings: Any other key of a suite, such as `gates`, or any option of `run_suite`.

    Example:
        >>> run = fairtrial.evaluate([{"input": "a", "reference": "A"}], str.upper, ["exact"])
        >>> run.metrics["exact"].value
        1.0
    """
    return _run_keys({"cases": cases, "target": target, "metrics": metrics, **settings}, store)


def score(
    traces: Any, metrics: Iterable[MetricListing], *, store: StorePath = None, **settings: Any
) -> Run:
    """Score traces that already exist, without calling a target, and return the stored run.

    Args:
        traces: A path to logs, or `Trial`s or `Trace`s.
        metrics: Names, functions, or `{metric: options}`.
        store: The store's file. By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
        settings: Any other key of a suite, such as `gates`, or any option of `run_suite`.

    Example:
        >>> traces = [fairtrial.Trace(output={"answer": "[1, 2]"})]
        >>> fairtrial.score(traces, ["json_valid"]).metrics["json_valid"].value
        1.0
    """
    return _run_keys({"traces": traces, "metrics": metrics, **settings}, store)


def run_suite(suite: SuiteOrPath = "suite.yaml", *, store: StorePath = None, **options: Any) -> Run:
    """Run a suite, as `fairtrial run` does, and return the stored run.

    Args:
        suite: A `Suite`, or the path of a suite's file or folder.
        store: The store's file. By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
        options: The flags of `fairtrial run`, such as `limit=10` or `resume=True`.

    Example:
        >>> suite = fairtrial.Suite(cases=["[]"], target=str, metrics="json_valid")
        >>> fairtrial.run_suite(suite, repeats=2).metrics["json_valid"].value
        1.0
    """
    # The caller gets its working folder back, whatever the target does with it.
    with chdir("."), _prepared(suite, options, store) as plan:
        return Run(block_on(execute(plan)), plan.store_path)


async def run_suite_async(
    suite: SuiteOrPath = "suite.yaml", *, store: StorePath = None, **options: Any
) -> Run:
    """Run a suite on the caller's event loop, for targets and metrics that are bound to that loop.

    Args:
        suite: A `Suite`, or the path of a suite's file or folder.
        store: The store's file. By default `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.
        options: The flags of `fairtrial run`, such as `limit=10` or `resume=True`.

    Example:
        >>> suite = fairtrial.Suite(cases=["[]"], target=str, metrics="json_valid")
        >>> asyncio.run(fairtrial.run_suite_async(suite)).verdict
        'ungated'
    """
    with _prepared(suite, options, store) as plan:
        return Run(await execute(plan), plan.store_path)


def _prepared(
    suite: SuiteOrPath, options: dict[str, Any], store: StorePath
) -> AbstractContextManager[Plan]:
    loaded = suite if isinstance(suite, Suite) else load_suite(suite)
    return prepare(loaded, make_options(options), store)


def _run_keys(keys: dict[str, Any], store: StorePath) -> Run:
    options = {key: keys.pop(key) for key in list(keys) if key not in Suite.model_fields}
    return run_suite(make_suite(keys), store=store, **options)


Named = Run | str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Comparisons:
    """The result of `compare`. `result["exact"]` is a metric's comparison; `print` shows tables."""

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
        """Return the comparisons as the data that `--json` prints."""
        return self.report.model_dump(mode="json")

    def __str__(self) -> str:
        from fairtrial.render.comparison import compared_sections
        from fairtrial.render.terminal import plain_text

        return plain_text(compared_sections(self.report))

    def _repr_html_(self) -> str:
        from fairtrial.render.comparison import compared_sections
        from fairtrial.render.notebook import notebook_html

        return notebook_html(compared_sections(self.report))

    def __repr__(self) -> str:
        findings = ", ".join(f"{each.metric} {each.finding}" for each in self.comparisons)
        return f"<Comparisons: {findings}>"


def compare(
    baseline: Named | None = None,
    /,
    *others: Named,
    by: str | Iterable[str] = (),
    promote: str | os.PathLike[str] | None = None,
    store: StorePath = None,
) -> Comparisons:
    """Compare runs with a baseline case by case, or compare the variants of a single run.

    Args:
        baseline: A `Run`, a run's id, or a baseline's name or file. Text may end in `:variant`.
            With none, the `latest` run is compared with the `previous` run of its suite.
        others: The runs to compare with the baseline, named in the same ways.
        by: Keys to slice by, such as `tags` or a field of the metadata.
        promote: Save the last run as a baseline of this name, or as a file if it ends in `.json`.
        store: By default that of the `Run`s, `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.

    Example:
        >>> cases = [{"input": word, "reference": word.upper()} for word in "abcdefgh"]
        >>> old = fairtrial.evaluate(cases, str.lower, ["exact"])
        >>> fairtrial.compare(old, fairtrial.evaluate(cases, str.upper, ["exact"]))
        <Comparisons: exact better>
    """
    given = others if baseline is None else (baseline, *others)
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


def read_traces(path: str | os.PathLike[str], **settings: Any) -> Iterator[Trial]:
    """Stream a file or folder of logs as trials, with a warning for each unreadable record.

    Args:
        path: The file or folder.
        settings: The other keys of a suite's `traces`, such as `format` and `fields`.

    Example:
        >>> with open("log.jsonl", "w") as log:
        ...     print('{"messages": [{"role": "assistant", "content": "Hello"}]}', file=log)
        >>> [trial.trace.answer for trial in fairtrial.read_traces("log.jsonl")]
        ['Hello']
    """
    from fairtrial.logs.reader import read_logs

    source = make_suite({"traces": {"path": path, **settings}}).traces
    return read_logs(source, Path(), _warn)


def _warn(record: "Unreadable") -> None:
    warnings.warn(f"{record.place}: could not be read: {record.problem}", stacklevel=2)
