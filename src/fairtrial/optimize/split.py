"""Divide cases into train, dev and held-out, keeping each group whole."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint

# That holds out six, and fewer than six wins can never reach p < 0.05.
FEWEST_UNITS = 15
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.4, 1000
# Every prompt that is kept is run on all of dev.
_DEV_SHARE, _MOST_DEV = 0.3, 100


class Split(NamedTuple):
    """The cases' ids."""

    train: list[str]
    dev: list[str]
    held_out: list[str]


def split_cases(unit_of: Mapping[str, str], seed: int) -> Split:
    """`unit_of` gives each case's group. The order of the cases makes no difference."""
    members = defaultdict(list)
    for case_id in sorted(unit_of):
        members[unit_of[case_id]].append(case_id)
    if len(members) < FEWEST_UNITS:
        raise InputError(
            f"a search needs at least {FEWEST_UNITS} different cases or groups, to hold some out, "
            f"and this suite has {len(members)}. Add more."
        )
    units = sorted(members, key=lambda unit: fingerprint([seed, unit]))
    held_out = min(round(len(units) * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    dev_end = held_out + min(round(len(units) * _DEV_SHARE), _MOST_DEV)
    parts = (units[dev_end:], units[held_out:dev_end], units[:held_out])
    return Split(*([case_id for unit in part for case_id in members[unit]] for part in parts))
