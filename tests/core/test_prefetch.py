import time

import pytest

from fairtrial.core.concurrency import prefetch


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 1000])
def test_every_item_comes_once_and_in_order(size):
    assert list(prefetch(range(size))) == list(range(size))


def test_an_error_comes_after_the_items_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for item in prefetch(6 // n for n in (3, 2, 0, 1)):
            seen.append(item)

    assert seen == [2, 3]


def test_items_that_are_slow_to_make_are_not_piled_up():
    made = []

    def slowly():
        for n in range(10):
            time.sleep(0.01)
            made.append(n)
            yield n

    assert next(prefetch(slowly())) == 0
    assert made == [0]
