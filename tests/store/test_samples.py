from collections import Counter

import pytest

from fairtrial.store.queues import in_random_order
from tests.support.labelled import answers, run_of, stored


@pytest.mark.usefixtures("project")
def test_a_random_order_takes_one_trial_of_each_case_or_group_before_any_second():
    cases = answers(30, group=lambda index: f"gé{index % 4}" if index < 20 else None)
    with stored(run_of(cases, target=str, repeats=2)) as run:
        order, again, other = (
            list(in_random_order(run, "judged", "default", seed)) for seed in (0, 0, 2**53 - 1)
        )

    units = 4 + 10
    assert len({trial.trace for trial in order}) == 60
    assert Counter(Counter(trial.unit for trial in order[:units]).values()) == {1: units}
    assert Counter(Counter(trial.unit for trial in order[: 2 * units]).values()) == {2: units}
    assert order == again != other
