"""Take paid work over from an earlier run."""

from collections.abc import Collection, Iterator
from typing import Any

from fairtrial.analysis.figures import count_of
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.store.record import RunRecord
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.store.spool import Spool
from fairtrial.suite.model import Suite

# What a case's fingerprint leaves out, and a prompt may still use.
_UNPRINTED = {"metadata", "tags", "group"}


def what_is_asked(case: Case, reads: Collection[str]) -> list[Any]:
    """All of a case that reaches a target. A trace is good for as long as this stays the same."""
    read = {name: case.fields.get(name, getattr(case, name, None)) for name in reads}
    return [case.input, [turn.say for turn in case.turns], case.files, read]


def share_traces(spool: Spool, run: StoredRun) -> int:
    """Give the spool's cases the run's trials. Returns how many of its cases changed or went."""
    reads = {name for variant in run.record.variants.values() for name in variant.reads}
    lost = 0
    for old_position, case_id, old_fingerprint in run.case_keys():
        found = spool.find(case_id)
        if found and (
            (found[1] == old_fingerprint and not reads & _UNPRINTED)
            or what_is_asked(spool.case(found[0]), reads)
            == what_is_asked(run.case(old_position), reads)
        ):
            spool.share_trials(found[0], run, old_position)
        else:
            lost += 1
    return lost


def rescoring_notices(run: StoredRun, suite: Suite) -> Iterator[str]:
    """Where the stored answers may not be the ones that the user has in mind."""
    if suite.cases is not None and not all(each.reads for each in run.record.variants.values()):
        yield f"The answers are those that run {run.id} stored, whatever the files now hold."
    if redacted := run.count_redacted():
        yield f"{count_of(redacted, 'trace')} held a secret, which is scored as [redacted]."


def run_to_resume(store: Store, suite: str, name: str | None) -> StoredRun:
    """The run that was named, or else the suite's last unfinished one."""
    runs = [store.find(name)] if name else list(store.runs(suite))
    runs = [run for run in runs if not run.is_followed]
    run = next((each for each in runs if each.state != "finished"), None)
    if run is None:
        last = f" Run {runs[0].id} finished: see `fairtrial show {runs[0].id}`." if runs else ""
        raise InputError(
            f'"{suite}" has no unfinished run.{last} Leave --resume out to start a new one.'
        )
    if run.state == "running":
        raise InputError(f"run {run.id} is still running in another process. Stop that one first.")
    return run


def last_run(store: Store, suite: str, name: str | None) -> StoredRun:
    run = store.find(name) if name else next(store.runs(suite), None)
    if run is None:
        raise InputError(f'"{suite}" has not been run yet. Run it once without --only-failed.')
    return run


def refuse_changed_variants(run: StoredRun, record: RunRecord) -> None:
    """One run must not mix the answers of two systems under one name."""
    before, now = run.record.variants, record.variants
    for name in (*before, *now):
        if name not in before or name not in now:
            change = "is new" if name in now else "is gone"
        elif before[name].fingerprint != now[name].fingerprint:
            change = "has changed"
        else:
            continue
        raise InputError(
            f'the variant "{name}" {change} since run {run.id} began. '
            "Undo that to resume it, or leave --resume out to start a new run."
        )
