"""Which cases a run has after `--shard`, and what it then says of itself."""

from fairtrial.analysis.figures import count_of
from fairtrial.core.errors import InputError
from fairtrial.store.record import RunRecord
from fairtrial.store.shards import Whole, count_filled, cut
from fairtrial.store.spool import Spool


def as_shard(record: RunRecord, spool: Spool, shard: str) -> tuple[RunRecord, Whole]:
    """Cut the spool down. Gates are left to the whole: a part of the cases cannot decide them."""
    number, count = map(int, shard.split("/"))
    options = {name: value for name, value in record.options.items() if name != "shard"}
    whole = cut(spool, record.model_copy(update={"options": options}), number, count)
    if (filled := count_filled(spool)) < count:
        raise InputError(
            f"--shard: the cases fill only {count_of(filled, 'shard')}, since a group stays "
            f"together. Use {filled} or fewer."
        )
    cases, planned = spool.count_cases(), spool.count_trials()
    notice = (
        f"This is shard {shard}, with {cases:,} of the {record.cases:,} cases and no gates. "
        "For the suite's scores and verdict, give every shard's store to `fairtrial import`."
    )
    changes = {
        "cases": cases,
        "variants": {name: each for name, each in record.variants.items() if name in planned},
        "gates": (),
        "audit": None,
        "notices": (notice, *record.notices),
    }
    return record.model_copy(update=changes), whole
