import pytest

from fairtrial.stats.agreement import combine_orders, order_effect


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ((1, 1), 1),
        ((0, 0), 0),
        ((1, 0), 0.5),
        ((1, 0.5), 0.5),
        ((1, None), None),
        ((None, 0), None),
    ],
)
def test_a_win_needs_both_orders_and_an_unreadable_reply_is_no_tie(verdicts, expected):
    assert combine_orders(*verdicts) == expected


def test_a_judge_that_always_picks_the_first_shown_is_found_out():
    effect = order_effect([(1, 0)] * 20 + [(None, 1)])
    assert (effect.consistent.value, effect.first_place_wins.value, effect.unreadable) == (0, 1, 1)
    assert effect.first_place_wins.low > 0.5


def test_no_readable_pairs_give_no_estimates():
    assert order_effect([(None, None)]).consistent is None
