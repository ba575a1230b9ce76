import pytest

from fairtrial.store.queues import QueueSettings, open_queue
from fairtrial.store.samples import in_random_order
from tests.support.labelled import answers, run_of, stored


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("seed", [0, 2**53 - 1])
def test_the_random_order_is_the_one_that_a_queue_draws_in(seed):
    cases = answers(30, group=lambda index: f"gé{index % 4}" if index < 20 else None)
    with stored(run_of(cases, target=str, repeats=2)) as run:
        queue = open_queue(run, QueueSettings(metric="judged", size=60, seed=seed))
        order = in_random_order(run, "judged", "default", seed)
        assert [trial.trace for trial in order] == [item.trace for item in queue.items()]
