"""A run ends with what changed since its suite's last comparable run, and runs have short names."""

import json

import pytest

import fairtrial as api
from fairtrial.core.errors import InputError
from tests.support.cli import fairtrial, write
from tests.support.provider import Provider
from tests.support.suites import sums, write_suite

LABEL = "Against the last run:"


def answers(project, right, *, name="answers.jsonl", count=10):
    """Write the answers to the sums, of which only those numbered in `right` are right."""
    rows = [{"id": f"q{n}", "answer": str(n + 1 if n in right else 0)} for n in range(count)]
    write(project, {name: rows})
    return {"answers": name}


def run(project, right, *flags, cases=None, **keys):
    cases = cases or sums(10)
    keys = keys or {"target": {}}
    if "variants" not in keys:
        keys["target"] = answers(project, right, count=len(cases))
    write_suite(project, cases, **keys)
    return fairtrial("run", *flags, "--json").json


def lines_of(name="latest"):
    lines = fairtrial("show", name).out.splitlines()
    start = next((at for at, line in enumerate(lines) if line.startswith(LABEL)), None)
    return [] if start is None else lines[start:-2]


def test_a_run_ends_with_the_scores_and_the_cases_fixed_and_broken(project):
    first = run(project, {0, 1, 2}, "-m", "as it was")
    answers(project, {1, 2, 3, 4, 5, 6})
    printed = fairtrial("run", "-m", "carry the one", "-o", "report.md").out
    second = api.load_run()

    expected = [
        f"{LABEL} 4 fixed, 1 broken (q0) · exact 0.300 → 0.600",
        f'That run: {first["run"]} ("as it was"). '
        f"To tell a change from chance: fairtrial compare {first['run']} {second.id}",
    ]
    assert printed.splitlines()[-4:-2] == lines_of() == expected
    assert printed.splitlines()[0].endswith('"carry the one"')
    assert "4 fixed, 1 broken (q0)" in (project / "report.md").read_text("utf-8")
    assert first["last_run"] is None
    assert second.to_dict()["last_run"]["variants"]["default"] == {
        "was": "default",
        "cases": 10,
        "metrics": {"exact": {"before": 0.3, "now": 0.6, "cases": 10, "better": 4, "worse": 1}},
        "fixed": 4,
        "broken": 1,
        "first_broken": ["q0"],
    }

    run(project, set())
    fairtrial("runs", "--delete", first["run"])
    assert lines_of(second.id) == expected


@pytest.mark.parametrize(
    "flags", [["--limit", 3], ["--only-failed"], ["--fail-fast", "--concurrency", 1]]
)
def test_a_partial_run_is_passed_over(project, flags):
    write(project, {"app.py": "def answer(question):\n    return '1'"})
    write_suite(project, sums(60), target={"function": "app.py:answer"})
    whole = fairtrial("run", "--json").json
    fairtrial("run", *flags)

    last = fairtrial("run", "--json").json["last_run"]

    assert (last["run"], last["variants"]["default"]["cases"]) == (whole["run"], 60)


def test_a_partial_run_is_set_against_the_newest_run_with_all_its_cases(project):
    whole = run(project, {0, 9})
    part = run(project, {0, 1}, "--limit", 4)
    again = run(project, {0, 1, 2}, "--limit", 4)

    assert (part["last_run"]["run"], again["last_run"]["run"]) == (whole["run"], part["run"])
    exact = part["last_run"]["variants"]["default"]["metrics"]["exact"]
    assert (exact["before"], exact["now"]) == (0.25, 0.5)


def test_only_failed_is_set_against_the_run_whose_failures_it_took(project):
    source = run(project, {0, 1, 2, 3})
    run(project, set(range(10)))

    last = run(project, {4, 5}, "--only-failed", "--run", "previous")["last_run"]

    change = last["variants"]["default"]
    assert (last["run"], change["cases"], change["fixed"]) == (source["run"], 6, 2)


def test_edited_and_new_cases_are_left_out_and_the_line_says_so(project):
    run(project, {0, 1})
    cases = sums(12)
    cases[0]["reference"] = "another"
    run(project, {0, 1, 2, 10, 11}, cases=cases)

    first, second = lines_of()
    assert first == f"{LABEL} 1 fixed, 0 broken · exact 0.111 → 0.222"
    assert "on the 9 cases that both runs scored unedited" in second


def test_a_changed_metric_is_not_compared_until_the_old_run_is_rescored(project):
    old = run(project, {0})
    metrics = [{"exact": {"ignore_case": False}}, "latency"]
    run(project, {0}, "--dry-run", metrics=metrics)
    blocked = run(project, {0, 1}, metrics=metrics)

    assert blocked["last_run"]["variants"] == {}
    assert lines_of()[0].endswith(f"the new way: fairtrial run --rescore {old['run']}")

    fairtrial("runs", "--delete", "latest")
    rescored = fairtrial("run", "--rescore", old["run"], "--json").json
    assert rescored["last_run"] is None
    assert run(project, {0, 1}, metrics=metrics)["last_run"]["run"] == rescored["run"]


def test_a_rescoring_of_old_answers_does_not_pass_for_the_last_run(project):
    old = run(project, set())
    newer = run(project, {0, 1})
    fairtrial("run", "--rescore", old["run"])

    assert run(project, {0, 1, 2})["last_run"]["run"] == newer["run"]


def test_a_renamed_variant_is_followed_and_another_variant_is_not_taken_for_it(project):
    a, b = answers(project, {0}, name="a.jsonl"), answers(project, {0, 1, 2}, name="b.jsonl")
    run(project, None, variants={"a": a, "b": b})
    both = run(project, None, variants={"a": answers(project, {5}, name="a.jsonl"), "new": b})

    assert {k: v["was"] for k, v in both["last_run"]["variants"].items()} == {"a": "a", "new": "b"}
    assert lines_of()[0] == f"{LABEL} in a, 1 fixed, 1 broken (q0) · exact still 0.100"

    fairtrial("run", "--variant", "a")
    assert fairtrial("run", "--variant", "new", "--json").json["last_run"]["run"] == both["run"]


def test_other_cases_under_the_same_name_get_no_line(project):
    api.evaluate([{"input": "a", "reference": "A"}], str.upper, ["exact"])
    other = api.evaluate([{"input": "b", "reference": "B"}], str.upper, ["exact"], note="second")

    assert (other.report.last_run, other.report.note) == (None, "second")


def test_with_no_pass_mark_no_case_is_called_fixed(project):
    @api.metric(pass_at=None)
    def tenths(item):
        return len(item["answer"]) / 10

    api.evaluate(["abc", "x"], lambda text: text[0], [tenths])
    second = api.evaluate(["abc", "x"], lambda text: text, [tenths])

    assert second.report.last_run.variants["default"].fixed is None
    assert f"{LABEL} 1 case better, 0 worse · tenths 0.100 → 0.200" in str(second)


def test_a_stopped_run_says_why_in_its_banner_and_is_compared_once_it_is_finished(project):
    with Provider() as provider:
        price = {"input": 1000, "output": 1000}
        target = {"model": "openai/mock", "base_url": provider.url, "price": price}
        write_suite(project, sums(40), target=target, gates=[{"metric": "exact", "min": 0.5}])
        whole = fairtrial("run", "--json").json
        stopped = fairtrial("run", "--max-cost", 0.02, "--concurrency", 1, "-m", "first try")
        assert stopped.banner.startswith("INCONCLUSIVE: the run reached --max-cost, $0.0200; ")
        assert LABEL not in stopped.out

        resumed = fairtrial("run", "--resume", "--max-cost", 9, "--json").json

    assert (resumed["note"], resumed["last_run"]["run"]) == ("first try", whole["run"])


def test_previous_and_latest_n_stay_within_the_latest_runs_suite(project):
    ids = [run(project, set(range(right)))["run"] for right in (1, 2)]
    api.evaluate(["a"], str.upper, ["latency"])
    with pytest.raises(InputError, match='"evaluation" has only 1 run'):
        api.load_run("previous")
    assert fairtrial("compare").code == 2
    ids.append(run(project, set(range(9)))["run"])

    names = ("latest~2", "previous", "latest~1", "latest~0")
    assert [api.load_run(name).id for name in names] == [ids[0], ids[1], ids[1], ids[2]]
    (bare,) = fairtrial("compare", "--json").json["comparisons"]
    assert (bare["baseline"], bare["variant"], bare["wins"]) == (ids[1], ids[2], 7)
    assert api.compare()["exact"].wins == 7
    assert api.compare("latest~2:default", "previous")["exact"].wins == 1
    for name in ("latest~3", "latest~", "latest~-1", "latest~x"):
        assert fairtrial("show", name).code == 2


def test_runs_shows_notes_and_scores_but_no_secret_or_control_character(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789abcdefghijklmn")
    run(project, {0, 1, 2}, "-m", "new\n\x1b[31mkey sk-0123456789abcdefghijklmn")
    printed = fairtrial("run", "-m", "sk-0123456789abcdefghijklmn").out

    listed, entries = fairtrial("runs").out, fairtrial("runs", "--json").json

    assert "exact 0.300  new " in listed
    assert entries[0]["scores"] == {"default": {"exact": 0.3}}
    assert "\x1b" not in listed + printed
    assert "sk-0123" not in listed + printed + json.dumps(entries)


def test_a_case_that_still_fails_another_metric_is_not_fixed(project):
    cases = [{"id": word, "input": word, "reference": word} for word in ("cat", "dog")]
    api.evaluate(cases, lambda _: "no", ["includes", "exact"], name="pets")
    later = api.evaluate(
        cases, lambda pet: pet.replace("dog", "a dog"), ["includes", "exact"], name="pets"
    )

    assert lines_of(later.id)[0].startswith(f"{LABEL} 1 fixed, 0 broken · includes 0.000 → 1.000")
