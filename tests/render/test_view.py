"""Every format gives the same counts of a run's trials."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.cli import fairtrial, write
from tests.support.suites import write_suite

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


RUNS = {
    "finished": (cases(*"aab", "crash"), {}, [], "2 of 4 passed (1 ended in a failure)"),
    "stopped": (cases(*"b" + "a" * 39), {}, ["--fail-fast"], r"\d of 40 passed (\d+ not run)"),
    "stopped early": (
        cases(*"a" * 400),
        {"gates": [{"metric": "exact", "min": 0.5}]},
        ["--stop-early"],
        r"(\d\d) of \1 passed",
    ),
    "errored": (
        cases(*"aab", "outage"),
        {"metrics": ["checks.py:fragile"]},
        [],
        "2 of 4 passed (1 unavailable)",
    ),
    "with no pass mark": (cases(*"ab"), {"metrics": ["latency"]}, [], "2 of 2 ran"),
}


@pytest.mark.parametrize("kind", RUNS)
def test_the_terminal_markdown_junit_and_html_agree(project, kind):
    rows, keys, flags, expected = RUNS[kind]
    write(project, {"app.py": APP, "checks.py": CHECKS})
    write_suite(project, rows, target={"function": "app.py:answer"}, concurrency=1, **keys)

    shown = fairtrial("run", *flags, "-o", "r.md", "-o", "r.xml", "-o", "r.html").out

    terminal = re.search(r"^Trials: (.*)", shown, re.MULTILINE)[1]
    assert re.fullmatch(re.sub(r"passed \((.*)\)", r"passed \\(\1\\)", expected), terminal)
    assert f"Trials:** {terminal}\n" in Path("r.md").read_text().replace("\\", "")
    assert ElementTree.parse("r.xml").find(".//property[@name='trials']").get("value") == terminal
    facts = re.search(r"<b>Trials</b>(.*?)</li>", Path("r.html").read_text(), re.DOTALL)[1]
    assert re.findall(r"<span[^>]*>(.*?)</span>", facts) == re.split(r" \(|, ", terminal.strip(")"))


def test_a_target_that_reports_no_usage_has_spent_an_unknown_amount(project):
    write(project, {"app.py": APP})
    write_suite(project, cases("a"), target={"function": "app.py:answer", "cache": True})

    fresh, cached = (fairtrial("run", "--json").json["spent"]["target"] for _ in range(2))

    assert [fresh[key] for key in ("calls", "input_tokens", "cost_usd")] == [None, None, None]
    assert (cached["calls"], cached["cost_usd"]) == (0, 0)
