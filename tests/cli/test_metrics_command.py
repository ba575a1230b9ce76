import re

import pytest

from tests.support.cli import fairtrial, write
from tests.support.data import ROOT
from tests.support.metric_reference import COMMAND, PAGE, current_page

pytestmark = pytest.mark.usefixtures("project")


def example(language, page="metrics.md"):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_reference_page_is_current():
    is_current = PAGE.read_text(encoding="utf-8") == current_page()
    assert is_current, f"docs/reference/metrics.md is stale. Regenerate it with: {COMMAND}"


def test_every_metric_says_what_it_measures():
    entries = fairtrial("metrics", "--json").json
    assert {"exact", "fields", "rag.faithfulness"} <= {entry["name"] for entry in entries}
    assert [entry["name"] for entry in entries if not entry["summary"]] == []


def test_one_metric_is_explained_with_its_options():
    entry = fairtrial("metrics", "regex", "--json").json
    assert entry["options"] == {
        "pattern": {"required": True, "default": None},
        "ignore_case": {"required": False, "default": False},
    }
    assert "pattern (required), ignore_case=false" in fairtrial("metrics", "regex").out
    assert "\n- `pattern`: " in fairtrial("metrics", "regex", "--markdown").out
    assert "lower is better" in fairtrial("metrics", "latency").out


def test_a_family_is_listed_and_a_slip_is_put_right():
    assert {entry["name"][:4] for entry in fairtrial("metrics", "rag", "--json").json} == {"rag."}
    result = fairtrial("metrics", "context_recal")
    assert (result.code, 'Did you mean "rag.context_recall"?' in result.err) == (2, True)


def test_the_pages_examples_run(project):
    suite = example("yaml") + '  - "checks.py:extra_words"\n  - "more.py:shortest"\n'
    suite += "cases: c.jsonl\nvariants: {a: {answers: a.jsonl}, b: {answers: b.jsonl}}\n"
    files = {"suite.yaml": suite, "checks.py": example("python")}
    files["more.py"] = example("python", "reference/writing-metrics.md")
    files["c.jsonl"] = [{"id": "q", "input": "How many?", "reference": "4"}]
    files["a.jsonl"] = [{"id": "q", "answer": "Take 4, please"}]
    files["b.jsonl"] = [{"id": "q", "answer": "4"}]
    write(project, files)
    metrics = fairtrial("run", "--json").json["variants"]["a"]["metrics"]
    names = ("has_number", "polite", "extra_words", "shortest")
    assert [metrics[name]["value"] for name in names] == [1, 1, 2, 0]
    assert "0 or more, lower is better" in fairtrial("metrics", "checks.py:extra_words").out


def test_an_installed_package_adds_a_metric(project, monkeypatch):
    installed = "site/acme_metrics-1.0.dist-info"
    files = {
        "site/acme_metrics.py": 'def polite(item):\n    "Says please."\n    return 0.25\n',
        f"{installed}/METADATA": "Metadata-Version: 2.1\nName: acme-metrics\nVersion: 1.0\n",
        f"{installed}/entry_points.txt": "[fairtrial.metrics]\nacme.polite = acme_metrics:polite\n",
        "suite.yaml": "cases: [{input: q, answer: a}]\nmetrics: [acme.polite]",
    }
    write(project, files)
    monkeypatch.syspath_prepend(project / "site")
    assert re.search(r"acme\.polite .* Says please\.", fairtrial("metrics").out)
    report = fairtrial("run", "--json").json
    assert report["variants"]["default"]["metrics"]["acme.polite"]["value"] == 0.25
