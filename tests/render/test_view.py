"""Every format gives the same verdict and counts for a run."""

import html
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from fairtrial.analysis import report
from fairtrial.core import hooks
from fairtrial.render.blocks import Card, Line, Table
from fairtrial.render.view import stop_text
from fairtrial.store.database import store_path
from tests.support.browser import viewer
from tests.support.cli import fairtrial, write
from tests.support.suites import write_suite
from tests.viewer.conftest import Client

APP = """
    import fairtrial

    def answer(question):
        if question == "crash":
            raise ValueError("no")
        if question == "outage":
            raise fairtrial.Unavailable("the provider is down")
        return question
"""
CHECKS = "def fragile(item):\n    return 1 / (item['answer'] != 'b')"


def cases(*inputs, reference="a"):
    return [{"id": f"q{n}", "input": each, "reference": reference} for n, each in enumerate(inputs)]


class Expected(NamedTuple):
    """Patterns for the terminal's words."""

    banner: str
    trials: str
    scored: str


EARLY = {"gates": [{"metric": "exact", "min": 0.5}]}
FRAGILE = {"metrics": ["checks.py:fragile"]}
RUNS = {
    "finished": (
        (cases(*"aab", "crash"), {}, []),
        Expected(
            "DONE: 2 of 4 trials passed; no gate applies",
            r"2 of 4 passed \(1 ended in a failure\)",
            "4",
        ),
    ),
    "failed": (
        (cases(*"ab"), {"gates": ["all_pass"]}, []),
        Expected(r"FAIL: all_pass \(1 of 2 trials did not pass\)", "1 of 2 passed", "2"),
    ),
    "stopped": (
        (cases(*"b" + "a" * 39), {}, ["--fail-fast"]),
        Expected(
            "INCONCLUSIVE: the run is not complete",
            r"\d of 40 passed \(\d+ not run\)",
            r"\d, \d+ missing",
        ),
    ),
    "stopped early": (
        (cases(*"a" * 400), EARLY, ["--stop-early"]),
        Expected(r"PASS: exact >= 0.5 .*", r"(\d\d) of \1 passed", r"\d\d"),
    ),
    "errored": (
        (cases(*"aab", "outage"), FRAGILE, []),
        Expected("INCONCLUSIVE: .*", r"2 of 4 passed \(1 unavailable\)", "2, 1 error, 1 missing"),
    ),
    "with no pass mark": (
        (cases(*"ab"), {"metrics": ["latency"]}, []),
        Expected("DONE: 2 trials ran; no gate applies", "2 of 2 ran", "2"),
    ),
}


def run_in_every_format(project, rows, keys, flags):
    write(project, {"app.py": APP, "checks.py": CHECKS})
    write_suite(project, rows, target={"function": "app.py:answer"}, concurrency=1, **keys)
    terminal = fairtrial("run", *flags, "-o", "r.md", "-o", "r.xml", "-o", "r.html").out
    markdown = Path("r.md").read_text().replace("\\", "")
    suite = ElementTree.parse("r.xml").findall("testsuite")[-1]
    return terminal, markdown, suite, html.unescape(Path("r.html").read_text())


def spans(pattern, page):
    return re.findall(r"<span[^>]*>(.*?)</span>", re.search(pattern, page, re.DOTALL)[1])


@pytest.mark.parametrize("kind", RUNS)
def test_the_terminal_markdown_junit_and_html_agree(project, kind):
    given, expected = RUNS[kind]
    terminal, markdown, suite, page = run_in_every_format(project, *given)
    junit = {each.get("name"): each.get("value") for each in suite.iter("property")}

    banner = terminal.splitlines()[-1]
    assert re.fullmatch(expected.banner, banner)
    assert markdown.startswith(f"### {banner}\n")
    assert junit["verdict"] == banner
    verdict, reason = banner.split(": ", 1)
    card = re.search(r'<section class="card verdict.*?</section>', page, re.DOTALL)[0]
    assert f"{verdict.capitalize()}</h2>" in card
    gate = re.search(r"<code>(.*?)</code> <span>(.*?)</span>", card)
    assert f"{gate[1]} ({gate[2]})" == reason if gate else reason in card.lower()

    trials = re.search(r"^Trials: (.*)", terminal, re.MULTILINE)[1]
    assert re.fullmatch(expected.trials, trials)
    assert f"Trials:** {trials}\n" in markdown
    assert junit["trials"] == trials
    assert spans("<b>Trials</b>(.*?)</li>", page) == re.split(r" \(|, ", trials.strip(")"))
    total = trials.split()[2]
    assert suite.get("tests") == total == str(len(suite.findall("testcase")))
    assert f" of {total} trials, each up to" in page

    names, cells = (
        re.split(r"  +", line)
        for line in re.search(r"^(metric .*)\n(.*)", terminal, re.MULTILINE).groups()
    )
    metric, value, (scored, *left_out) = *cells[:2], cells[names.index("scored") :]
    assert re.fullmatch(expected.scored, ", ".join([scored, *left_out]))
    assert f"| {' | '.join(cells)} |" in markdown
    assert junit[f"{metric}.scored"] == scored
    assert f"<b>{value}</b>" in page
    counts = spans('<td class="counts">(.*?)</td>', page)
    counts = [each for each in counts if not each.startswith("median")]
    assert ", ".join(counts) == ", ".join([f"{scored} scored", *left_out])


def test_the_list_of_runs_says_how_few_trials_an_early_stop_read(project):
    terminal, *_ = run_in_every_format(project, *RUNS["stopped early"][0])
    read = re.search(r"settled after (\d+ trials)", terminal)[1]

    with viewer(store_path(None)) as address:
        listed = Client(address).get("/").text

    assert f"Pass stopped early, after {read}" in listed
    assert "unscored" not in listed


def test_a_pass_that_hides_a_broken_metric_says_so_in_html_too(project):
    keys = {"metrics": ["exact", "checks.py:fragile"], **EARLY}
    terminal, _, _, page = run_in_every_format(project, cases(*"bb", reference="b"), keys, [])

    assert terminal.endswith(", but fragile gave only errors\n")
    assert ", but fragile gave only errors.</p>" in page


def test_a_new_features_section_is_shown_in_html_with_no_template(project, monkeypatch):
    class Extended(report.Report):
        head_count: int = 0

    def render(count):
        yield [Line(f"{count} cases were counted"), Table(["noun"], [["<heads>"]])]
        yield [Card("The first", [Line("q0", "quiet", "id")])]

    feature = SimpleNamespace(applies=bool, compute=lambda run: run.record.cases, render=render)
    entry = hooks.ReportSection("new:applies", "new:compute", "new:render", "after metrics")
    monkeypatch.setitem(sys.modules, "fairtrial.new", feature)
    monkeypatch.setitem(hooks.REPORT_SECTIONS, "head_count", entry)
    monkeypatch.setattr(report, "Report", Extended)

    terminal, markdown, _, page = run_in_every_format(project, cases(*"ab"), {}, [])

    for words in ("2 cases were counted", "<heads>", "The first"):
        assert words in terminal and words in markdown and words in page
    assert "<h2>Head count</h2>" in page
    assert "<heads>" not in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("it reached --max-cost, $2.50", "the run reached --max-cost, $2.50"),
        ("its process ended before the run did", "the process ended before the run did"),
        ("shard 1/2: it was interrupted", "shard 1/2: it was interrupted"),
    ],
)
def test_a_stop_reason_is_shown_with_its_subject(stored, shown):
    assert stop_text(stored) == shown


def test_a_target_that_reports_no_usage_has_spent_an_unknown_amount(project):
    write(project, {"app.py": APP})
    write_suite(project, cases("a"), target={"function": "app.py:answer", "cache": True})

    fresh, cached = (fairtrial("run", "--json").json["spent"]["target"] for _ in range(2))

    assert [fresh[key] for key in ("calls", "input_tokens", "cost_usd")] == [None, None, None]
    assert (cached["calls"], cached["cost_usd"]) == (0, 0)
