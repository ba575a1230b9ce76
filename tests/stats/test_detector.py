import json

import numpy as np
import pytest

from fairtrial.stats.sequence import ChangeDetector


def alerts(detector, values):
    return [index for index, value in enumerate(values) if detector.add(value)]


def traffic(rate, n):
    return (np.random.default_rng(0).random(n) < rate).astype(float).tolist()


def test_the_wealth_follows_the_worked_recursion():
    # At a line of 0.8, a failure multiplies by 1 + 4 × bet and a pass by 1 − bet.
    detector = ChangeDetector(0.8, 0, 1)
    assert alerts(detector, [0, 1]) == []
    assert detector.state == pytest.approx((2.2 * 0.95, 2.4 * 0.9, 2.8 * 0.8, 3.6 * 0.6))


def test_it_alerts_at_the_threshold_and_starts_afresh():
    # The mean wealth after one, two and three failures is 1.75, 5.1 and 12.06.
    assert alerts(ChangeDetector(0.8, 0, 1, alpha=0.1), [0] * 7) == [2, 5]


def test_false_alerts_are_further_apart_than_promised():
    assert len(alerts(ChangeDetector(0.8, 0, 1, alpha=0.002), traffic(0.8, 50_000))) <= 100


def test_a_fall_is_caught_and_a_rise_is_not():
    assert alerts(ChangeDetector(0.8, 0, 1), traffic(0.7, 1000))
    assert not alerts(ChangeDetector(0.8, 0, 1), traffic(0.9, 1000))


def test_where_lower_is_better_it_watches_for_a_rise():
    values = traffic(0.7, 2000)
    mirrored = ChangeDetector(3, 1, 11, higher_is_better=False)
    expected = alerts(ChangeDetector(0.8, 0, 1), values)
    assert alerts(mirrored, [11 - 10 * value for value in values]) == expected


def test_a_detector_restored_from_json_carries_on_where_it_was():
    values = traffic(0.7, 2000)
    unbroken, state, found = ChangeDetector(0.8, 0, 1), "[0, 0, 0, 0]", []
    for value in values:
        restored = ChangeDetector(0.8, 0, 1, state=json.loads(state))
        found.append(restored.add(value))
        state = json.dumps(restored.state)
    assert any(found)
    assert found == [unbroken.add(value) for value in values]


def test_a_line_at_an_end_of_the_range_needs_no_betting():
    assert alerts(ChangeDetector(1, 0, 1), [1, 1, 0.9, 1]) == [2]
    assert alerts(ChangeDetector(0, 0, 1, alpha=0.1), [0] * 50) == []


def test_a_value_out_of_range_is_refused():
    with pytest.raises(ValueError, match="outside the declared range"):
        ChangeDetector(0.8, 0, 1).add(7)
