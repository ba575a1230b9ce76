"""`rank -o FILE.md`."""

import pytest
from markdown_it import MarkdownIt

from fairtrial import Reading, evaluate, metric
from tests.support.cli import fairtrial
from tests.support.rivals import as_command


def parts_of(project):
    assert fairtrial("rank", "-o", "ranking.md").code == 0
    opening, *parts = (project / "ranking.md").read_text().split("\n## ")
    return opening, dict(part.split("\n", 1) for part in parts)


def shaky(question):
    if question in ("q1", "q2"):
        raise ValueError("<script>down</script>\n# for [now](x)")
    return "same" if question == "q3" else "poor"


def steady(question):
    if question == "q2":
        raise ValueError("also down")
    return "same" if question == "q3" else "excellent"


VARIANTS = {"shaky": shaky, "steady": steady}


@pytest.mark.parametrize("name", ["comparative", "pairwise"])
def test_each_scenario_has_its_winner_reasons_and_failures(project, name):
    cases = [{"id": f"q{n}", "input": f"q{n}"} for n in range(3)]
    judge = {"command": as_command("takes_their_word")}
    evaluate(cases, metrics=[name], variants=VARIANTS, judge=judge)

    opening, parts = parts_of(project)

    assert "6 trials, 3 failures" in opening and "| steady |" in opening
    assert "**Winner:** steady" in parts["q0"] and "failure" not in parts["q0"]
    assert ("- reason: " if name == "comparative" else "- against shaky: ") in parts["q0"]
    assert "**Winner:** steady" in parts["q1"] and "ValueError: <script>down" in parts["q1"]
    assert "every variant failed" in parts["q2"] and "also down" in parts["q2"]
    drawn = MarkdownIt().render(parts["q1"])
    assert not any(tag in drawn for tag in ("<script", "<h1", "<a "))


def test_no_scenario_is_cut_and_the_lowest_wins_if_lower_is_better(project):
    @metric(range=(0, 10), higher_is_better=False, pass_at=5)
    def length(item):
        return Reading(len(item["answer"]), reason=f"{item['answer']} " * 40)

    evaluate(
        [{"id": f"q{n}", "input": f"q{n}"} for n in range(250)], None, [length], variants=VARIANTS
    )

    _, parts = parts_of(project)

    assert len(parts) == 250 and "the best are tied" in parts["q3"]
    assert "**Winner:** shaky" in parts["q249"] and "- reason: ` poor poor" in parts["q249"]
