"""Store other tools' results as runs, write a tracker's dataset as cases, or join shards."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fairtrial.analysis.overview import finish_run
from fairtrial.analysis.report import Report, report_on
from fairtrial.core import hooks
from fairtrial.core.errors import InputError
from fairtrial.features.exchange.inspect import is_inspect_log, read_inspect_log
from fairtrial.features.exchange.model import ImportedRun
from fairtrial.features.exchange.promptfoo import is_promptfoo_results, read_promptfoo_results
from fairtrial.features.exchange.trackers import write_case_file
from fairtrial.runner.external import Results, import_results
from fairtrial.runner.workflow import StorePath
from fairtrial.store.merge import merge_stores
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun


def import_runs(
    sources: Sequence[str],
    tracker: str | None = None,
    endpoint: str | None = None,
    *,
    suite: str | None = None,
    store: StorePath = None,
    on_import: Callable[[ImportedRun, StoredRun], None] | None = None,
) -> list[ImportedRun]:
    """Store each file's results as a run, or with `tracker` each of the named experiments.

    `on_import` is called as each run is stored, since a later source may still fail.
    """
    found: Iterable[tuple[str, Results]]
    if tracker:
        read = hooks.load(f"features.exchange.{tracker}:read_runs")
        found = ((name, results) for name in sources for results in read(name, endpoint))
    else:
        found = [(name, _read(Path(name))) for name in sources]
    imported = []
    with Store(store, create=True) as opened:
        for name, results in found:
            results.suite = suite or results.suite
            try:
                run, is_new = import_results(opened, results)
            except InputError as error:
                raise error.at(name) from None
            imported.append(ImportedRun(name, run.id, is_new, results.notices))
            if on_import:
                on_import(imported[-1], run)
    return imported


def import_cases(names: Sequence[str], path: Path, tracker: str, endpoint: str | None) -> int:
    """Write a tracker's datasets to a case file, and return the number of cases."""
    read = hooks.load(f"features.exchange.{tracker}:read_dataset")
    return write_case_file((row for name in names for row in read(name, endpoint)), path)


def merge_shards(paths: Sequence[str], store: StorePath = None) -> Report:
    """Join the stores of `run --shard I/N` into one run, and return the run's report."""
    with Store(store, create=True) as opened:
        run = merge_stores(paths, opened)
        is_new = run.ended is None and run.state != "running"
        return finish_run(opened, run, run.stopped) if is_new else report_on(run)


def _read(path: Path) -> "Results":
    if is_inspect_log(path):
        return read_inspect_log(path)
    if is_promptfoo_results(path):
        return read_promptfoo_results(path)
    raise InputError(
        "this cannot be imported. Name an Inspect log (.eval or .json), promptfoo's results "
        "(.json) or shards' stores. Logs of your own, and `export`'s lines, go to `fairtrial "
        "audit` or a suite's `traces:`; OpenAI Evals go to `fairtrial run`. "
        "For a tracker, add --from.",
        str(path),
    )
