"""Take paid work over from an earlier run."""

from collections.abc import Collection, Iterator
from typing import Any

from fairtrial.analysis.figures import count_of
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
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
    if all(each.reads for each in run.record.variants.values()):
        yield f"The answers are those that run {run.id} stored, whatever the target now is."
    elif suite.cases is not None:
        yield f"The answers are those that run {run.id} stored, whatever the files now hold."
    if redacted := run.count_redacted():
        yield f"{count_of(redacted, 'trace')} held a secret, which is scored as [redacted]."


def last_run(store: Store, suite: str, name: str | None) -> StoredRun:
    run = store.find(name) if name else next(store.runs(suite), None)
    if run is None:
        raise InputError(f'"{suite}" has not been run yet. Run it once without --only-failed.')
    return run
