import json

import pytest

from fairtrial.api import compare
from tests.support.cli import fairtrial, write
from tests.support.replays import numbered, pairs, replay


def test_two_runs_are_paired_by_id_whatever_their_order(project):
    values = [1, 0] * 6
    edited = numbered(12, lambda number: {"reference": "new"} if number == 5 else {})
    old = replay({"default": values}, cases=numbered(10))
    replay({"default": values}, cases=edited[:0:-1])

    result = fairtrial("compare", old.id[:6], "latest", "--json", "-o", "out/c.json")
    (found,) = result.json["comparisons"]

    assert (result.code, found["pairs"], found["ties"]) == (0, 8, 8)
    assert "cases left out: 1 only in the baseline, 2 not in the baseline, 1 changed" in result.err
    assert json.loads((project / "out/c.json").read_text()) == result.json


def test_a_run_alone_compares_its_variants_and_a_colon_picks_one(project):
    replay(pairs(wins=8))

    assert "In short: new is better than old on told." in fairtrial("compare", "latest").out
    assert "old is worse than new" in fairtrial("compare", "latest:new", "latest:old").out


def test_it_writes_the_format_that_the_extension_names(project):
    replay(pairs(wins=8))

    fairtrial("compare", "latest", "-o", "c.md", "-o", "c.csv")

    assert all("better" in (project / name).read_text() for name in ("c.md", "c.csv"))


def test_runs_with_several_variants_are_matched_by_name(project):
    first, second = replay({"a": [1], "b": [0]}), replay({"b": [0], "a": [1]})

    assert [each.ties for each in compare(first, second).comparisons] == [1, 1]


def test_slices_show_where_it_got_worse(project):
    cases = numbered(30, lambda number: {"tags": ["de" if number < 10 else "en"]})
    replay(pairs(losses=10, ties=20), cases=cases)

    slices = fairtrial("compare", "latest", "--by", "tags", "--json").json["slices"]

    assert [(each["slice"], each["pairs"], each["finding"]) for each in slices] == [
        ({"tags": "en"}, 20, "cannot_tell"),
        ({"tags": "de"}, 10, "worse"),
    ]


def test_a_baseline_file_has_no_answers_and_compares_as_its_run_does(project):
    def length(item):
        return None if item["answer"] == "skip" else len(item["answer"]) / 20

    old = replay({"default": ["a private reply", "skip", 7, "ok"]}, scorer=length, repeats=2)
    new = replay({"default": ["short", "now", "fine", "ok"]}, scorer=length)
    fairtrial("compare", old.id, "--promote", "base.json")

    assert "private" not in (project / "base.json").read_text()
    from_file, from_run = (compare(side, new)["length"] for side in ("base.json", old))
    assert from_file.model_copy(update={"baseline": old.id}) == from_run
    assert (from_run.pairs, from_run.left_out.unscored, from_run.baseline_unscored.unknown) == (
        2,
        1,
        2,
    )


def test_two_files_are_compared_with_no_store(project):
    for name, value in (("a.json", 0), ("b.json", 1)):
        compare(replay({"default": [value] * 8}, store="other.db"), promote=name)

    assert "In short: b.json is better than a.json" in fairtrial("compare", "a.json", "b.json").out
    assert not (project / ".fairtrial").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["latest:old"], "nothing to compare"),
        (["latest:olde", "latest:new"], 'Did you mean "old"'),
        (["old", "new"], 'there is no run "old"'),
        (["latest", "--by", "colour"], "to slice by"),
        (["latest", "--by", "tags"], "has tags"),
        (["latest", "--promote", "latest"], "cannot name a baseline"),
        (["latest", "--promote", "mine.json"], "is not a baseline"),
        (["mine.json", "latest"], "no baseline that this Fairtrial can read"),
        (["latest", "-o", "c.txt"], "must end in"),
    ],
)
def test_bad_usage_exits_with_two_and_names_the_fix(project, arguments, message):
    replay(pairs(ties=2))
    (project / "mine.json").write_text("[1]")

    result = fairtrial("compare", *arguments)

    assert result.code == 2
    assert message in result.err
    assert (project / "mine.json").read_text() == "[1]"


def test_a_dry_run_warns_of_a_suite_that_is_too_small(project):
    suite = """
        cases: [{input: a, reference: a}, {input: b, reference: b}]
        variants: {old: {function: "builtins:str"}, new: {function: "builtins:repr"}}
        metrics: [exact]
        gates: [{metric: exact, max_drop: 0.020}]
    """
    write(project, {"suite.yaml": suite})

    result = fairtrial("run", "--dry-run")

    assert result.code == 0
    assert "needs a limit of 0.2, or --rounds 100" in result.out
