import pytest

from fairtrial.core.errors import InputError
from fairtrial.features.optimize.subject import split_cases

UNITS = {f"c{n}": f"g{n // 2}" for n in range(40)}


def test_each_case_is_in_one_part_with_its_whole_group():
    split = split_cases(UNITS, 0)
    assert sorted(case for part in split for case in part) == sorted(UNITS)
    assert [len({UNITS[case] for case in part}) for part in split] == [6, 6, 8]
    assert list(map(len, split)) == [12, 12, 16]


def test_the_split_follows_the_seed_and_not_the_order():
    assert split_cases(dict(reversed(UNITS.items())), 0) == split_cases(UNITS, 0)
    assert split_cases(UNITS, 1) != split_cases(UNITS, 0)


def test_a_large_suite_gives_its_surplus_to_train():
    split = split_cases({str(n): str(n) for n in range(5000)}, 0)
    assert list(map(len, split)) == [3900, 100, 1000]


def test_too_few_groups_to_show_anything_are_refused():
    with pytest.raises(InputError, match=r"at least 15 .* has 14"):
        split_cases({str(n): str(n % 14) for n in range(100)}, 0)
