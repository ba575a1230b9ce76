"""A comparison is corrected for a judge that favours one side."""

import csv
import html
from pathlib import Path

import pytest

from benchmarks.simulation import judges
from benchmarks.simulation.tables import Simulation
from fairtrial import compare, evaluate, metric
from fairtrial.stats.correction import corrected_mean
from fairtrial.store.database import store_path
from fairtrial.store.labels import Label, add_labels
from fairtrial.store.queues import open_queue
from fairtrial.store.record import QueueSettings
from tests.support.browser import viewer
from tests.support.cli import fairtrial
from tests.support.labelled import stored, traces_of
from tests.support.replays import numbered
from tests.viewer.conftest import Client

pytestmark = pytest.mark.usefixtures("project")


@metric
def judged(item):
    """The judge passes a good answer, and any that is polite."""
    return "good" in item["answer"] or "polite" in item["answer"]


def old(number):
    return "good" if int(number) % 10 < 7 else "bad"


def new(number):
    """Three in ten are good, against seven before, but nine in ten please the judge."""
    return "good" if int(number) % 10 < 3 else "polite" if int(number) % 10 < 9 else "bad"


def both(cases=None, **settings):
    cases = cases or numbered(200)
    return evaluate(cases, variants={"old": old, "new": new}, metrics=[judged], **settings).id


def alone(target, cases=None):
    return evaluate(cases or numbered(200), target, [judged]).id


def label(name, size=80, **settings):
    """Label a random sample truthfully, and return the numbers of its cases."""
    with stored(name) as run:
        queue = open_queue(run, QueueSettings(metric="judged", size=size, **settings))
        truth = [
            queue.draft(item.place, run.trace(item.trace).answer == "good", "ann")
            for item in queue.items()
        ]
        add_labels(run, truth)
        return {int(run.case(item.position).input) for item in queue.items()}


def test_labels_overturn_a_judge_that_favours_the_worse_variant():
    run = both()
    assert compare(run)["judged"].corrected is None
    drawn = label(run)

    (found,) = fairtrial("show", "--json").json["comparisons"]

    def difference(number, passing):
        return (new(number) in passing) - (old(number) in passing)

    expected = corrected_mean(
        [difference(number, {"good"}) for number in drawn],
        [difference(number, {"good", "polite"}) for number in drawn],
        [difference(number, {"good", "polite"}) for number in set(range(200)) - drawn],
        low=-1,
    )
    corrected = found["corrected"]
    assert (found["finding"], found["difference"]) == ("better", pytest.approx(0.2))
    assert [corrected[key] for key in ("difference", "low", "high")] == pytest.approx(
        [expected.value, expected.low, expected.high]
    )
    assert corrected["low"] < -0.4 < corrected["high"]
    assert (corrected["finding"], corrected["labelled"]) == ("worse", 80)


@pytest.mark.parametrize("command", ["show", "compare"])
def test_every_format_gives_the_corrected_difference_and_says_that_it_changes_the_finding(command):
    run = both()
    label(run)
    corrected = compare(run)["judged"].corrected
    outputs = [f"-oreport.{kind}" for kind in ("md", "xml", "html", "csv")]

    terminal = fairtrial(command, run, *outputs).out

    texts = [Path(f"report.{kind}").read_text("utf-8") for kind in ("md", "xml", "html")]
    for text in (terminal, *(html.unescape(each).replace("\\", "") for each in texts)):
        assert f"{corrected.difference:+.3f} [{corrected.low:+.3f}, {corrected.high:+.3f}]" in text
        assert "changes the finding from better to worse" in text
    assert "by people's labels, new is worse than old on judged" in terminal
    with Path("report.csv").open(newline="") as file:
        row = list(csv.DictReader(file))[-1]
    assert float(row["corrected_difference"]) == corrected.difference
    assert row["corrected_finding"] == "worse"


def test_the_summary_of_the_labels_and_the_viewers_pages_give_it_too():
    run = both()
    label(run)

    with viewer(store_path(None)) as address:
        pages = [Client(address).get(f"/runs/{run}{view}") for view in ("", "/compare", "/labels")]

    for text in (fairtrial("labels", "--summary").out, *(page.text for page in pages)):
        assert "changes the finding from better to worse" in text


def test_two_runs_are_paired_by_id_and_the_viewer_sees_labels_given_since_it_last_looked():
    first, second = alone(old), alone(new, numbered(220)[::-1])
    page = f"/compare?baseline={first}&variant={second}"
    label(second, 100)
    with viewer(store_path(None)) as address:
        assert f"not corrected by labels: in {first}, too few" in Client(address).get(page).text
        label(first, 100)
        assert "from better to worse" in Client(address).get(page).text
    corrected = compare(first, second)["judged"].corrected
    assert 80 <= corrected.labelled < 100
    assert corrected.low < -0.4 < corrected.high


def test_a_baseline_is_corrected_with_the_labels_of_its_run():
    first, second = alone(old), alone(new)
    compare(first, promote="main")
    label(first), label(second)

    assert compare("main", second)["judged"].corrected == compare(first, second)["judged"].corrected
    assert compare("main", second)["judged"].corrected.finding == "worse"


def test_samples_of_different_cases_are_refused():
    run = both()
    label(run, 12, variants=("old",), seed=1)
    label(run, 12, variants=("new",), seed=2)

    found = compare(run)["judged"]

    assert found.corrected is None
    assert "the same --seed" in found.not_corrected


def test_labels_that_a_person_chose_are_refused():
    with stored(both()) as run:
        add_labels(run, [Label(trace, "judged", 0, "bo") for trace in traces_of(run)[:80]])

    assert "not drawn at random" in compare("latest")["judged"].not_corrected


def test_a_group_and_its_repeats_count_once():
    run = both(numbered(60, lambda number: {"group": f"g{number % 15}"}), repeats=2)
    label(run, 40)

    corrected = compare(run)["judged"].corrected

    assert corrected.labelled == 15
    assert corrected.low < -0.4 < corrected.high


def test_the_interval_covers_the_truth_from_20_labels_when_the_judge_adds_a_tenth_to_one_side():
    simulation = Simulation(quick=False, seed=0)
    for name, (truth, draw) in judges.favouring(others=80).items():
        estimates = simulation.repeat(name, draw, 20, 400)
        assert sum(each.low <= truth <= each.high for each in estimates) >= 0.93 * 400
