"""A scheduler can give a run more rounds, which are stored and resumed like the first."""

import asyncio

from fairtrial.runner.execute import execute
from fairtrial.runner.options import RunOptions
from fairtrial.runner.prepare import prepare
from fairtrial.store.rows import Slot
from fairtrial.store.store import Store
from fairtrial.suite.load import load_suite
from tests.support.cli import fairtrial
from tests.support.suites import sums, write_suite


class Rounds:
    """Asks for one more trial of every case until each has `count`."""

    def __init__(self, count):
        self.count = count
        self.scored_when_asked = []

    def more(self, run):
        trials = list(run.plan())
        self.scored_when_asked.append(sum(trial.scored for trial in trials))
        rounds = 1 + max(trial.repeat for trial in trials)
        if rounds == self.count:
            return []
        return {Slot(trial.position, trial.variant, rounds) for trial in trials}


def run_with(project, scheduler, **options):
    with prepare(load_suite(project / "suite.yaml"), RunOptions(**options)) as plan:
        return asyncio.run(execute(plan, scheduler=scheduler))


def stored_trials():
    with Store() as store:
        return [(each.case.id, each.repeat, each.passed) for each in store.find().trials()]


def passing(cases, rounds):
    return [(f"q{case}", repeat, True) for case in range(cases) for repeat in range(rounds)]


def test_each_round_is_stored_before_the_next_is_asked_for(project, provider, model):
    write_suite(project, sums(4), target=model)
    scheduler = Rounds(3)

    report = run_with(project, scheduler)

    assert report.state == "finished"
    assert scheduler.scored_when_asked == [4, 8, 12]
    assert stored_trials() == passing(4, 3)
    assert provider.stats()["requests"] == 12


def test_a_plain_resume_finishes_a_round_that_was_cut_short(project, provider, model):
    write_suite(project, sums(4), target=model, concurrency=1)
    scheduler = Rounds(3)

    stopped = run_with(project, scheduler, max_cost=6.5)  # A reply costs $1.
    assert (stopped.state, len(stored_trials())) == ("unfinished", 6)
    assert scheduler.scored_when_asked == [4]

    assert fairtrial("run", "--resume", "--max-cost", "100").code == 0
    assert stored_trials() == passing(4, 2)
    assert provider.stats()["requests"] == 8


def test_a_resume_with_the_scheduler_plays_the_remaining_rounds(project, provider, model):
    write_suite(project, sums(4), target=model, concurrency=1)
    stopped = run_with(project, Rounds(3), max_cost=6.5)

    resumed = run_with(project, Rounds(3), resume=True, max_cost=100)

    assert (resumed.run, resumed.state) == (stopped.run, "finished")
    assert stored_trials() == passing(4, 3)
    assert provider.stats()["requests"] == 12


def test_a_later_round_leaves_an_unavailable_trial_for_a_resume(project):
    (project / "flaky_rounds.py").write_text(
        "from fairtrial import Unavailable\n"
        "asked = []\n"
        "def answer(question):\n"
        "    asked.append(question)\n"
        "    if len(asked) == 1:\n"
        "        raise Unavailable('down')\n"
        "    return '1'\n"
    )
    write_suite(project, sums(1), target={"function": "flaky_rounds.py:answer"})

    assert run_with(project, Rounds(2)).state == "unfinished"
    assert stored_trials() == [("q0", 0, None), ("q0", 1, True)]
