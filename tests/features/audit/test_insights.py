import json

import pytest

from fairtrial.core.errors import InputError
from fairtrial.features.audit.insights import read_insights
from fairtrial.features.audit.model import Insight

SUMMARY = """\
# Insights

Total: 2

---

## Insight: a-1 — Retries after errors

**Status:** active [low-evidence]
**Confidence:** ~50%
**Evidence:**
- task_3: Error: not found
- task_9
**Justification:** It rarely tries again.
**Helpful/Harmful:** 1/0

---

## Insight: 007 — Tone
"""
INSIGHTS = (
    Insight(
        id="a-1",
        title="Retries after errors",
        text="It rarely tries again.",
        status="active [low-evidence]",
        evidence=("task_3: Error: not found", "task_9"),
    ),
    Insight(id="007", title="Tone"),
)


@pytest.mark.parametrize(
    "saved",
    [
        SUMMARY.encode(),
        SUMMARY.encode("utf-8-sig"),
        SUMMARY.encode("utf-16"),
        SUMMARY.replace("\n", "\r\n").encode(),
        SUMMARY.replace("—", "-").encode(),
        SUMMARY.replace("—", "–").encode(),
        SUMMARY.replace(":**", "**:").encode(),
        SUMMARY.replace("\n**", "\n- **").encode(),
        SUMMARY.replace("---\n", "").encode(),
        SUMMARY.replace("## ", "### ").encode(),
        SUMMARY.replace("Total: 2", "```\n## Insight: x — An example\n```").encode(),
        SUMMARY.replace(" ", "\xa0").encode(),
        SUMMARY.replace("## ", "\x1b[1;32m## ").encode(),
    ],
    ids=range(13),
)
def test_a_summary_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "insights.md").write_bytes(saved)
    assert read_insights(tmp_path / "insights.md") == INSIGHTS


def test_in_json_the_section_is_the_title(tmp_path):
    row = {"id": 7, "section": "Tone", "content": "Curt.", "evidence": "task_1", "helpful": 1}
    (tmp_path / "insights.json").write_text(json.dumps([row]))
    assert read_insights(tmp_path / "insights.json") == (
        Insight(id="7", title="Tone", text="Curt.", evidence=("task_1",)),
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("i.md", "# Notes\n- be kind\n", "i.md: there is no insight here"),
        ("i.md", "## Insight: a — A\n## Insight: a — B\n", 'i.md:2: .* has the id "a"'),
        ("i.md", "## Insight: a — A\n## Insight 2 — B\n", "i.md:2: this heading is not quite"),
        ("i.md", "## Insight: a — A\n```\n## Insight: b — B\n", "never closed"),
        ("i.md", "## Insight: a — A\n---\n## B\n**Status:** new\n", "i.md:4: this status"),
        ("i.md", "## Insight: a\n", "i.md:1: this insight says nothing"),
        ("i.json", '[{"section": "Tone"}]', "i.json:1: this insight has no id"),
    ],
)
def test_a_fault_is_located(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_insights(tmp_path / name)
