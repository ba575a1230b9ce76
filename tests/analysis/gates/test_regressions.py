import pytest

from fairtrial import InputError, load_run
from fairtrial.api import compare
from tests.support.replays import numbered, pairs, replay, spent

DROP = {"metric": "told", "max_drop": 0.1, "about": "population"}


def verdict(systems, gate=DROP, **settings):
    return replay(systems, gates=[gate], **settings).verdict


def with_unknown(systems, side, count):
    return systems | {side: systems[side][:-count] + ["error"] * count}


@pytest.mark.parametrize(
    ("systems", "expected"),
    [
        (pairs(ties=30), "pass"),  # No differences in 30 pairs give ±0.090.
        (pairs(ties=20), "inconclusive"),
        (pairs(losses=20, ties=20), "fail"),
        (pairs(losses=6, ties=34), "inconclusive"),
        (pairs(wins=10, ties=5), "pass"),
        (with_unknown(pairs(ties=40), "new", 5), "inconclusive"),
        (with_unknown(pairs(ties=200), "new", 2), "pass"),
        (with_unknown(pairs(losses=30, ties=10), "new", 2), "fail"),
        (with_unknown(pairs(losses=10, ties=30), "new", 18), "inconclusive"),
        ({"old": [1] * 100, "new": [1] * 40 + ["n/a"] * 60}, "inconclusive"),
        ({"old": [1] * 40 + ["n/a"] * 60, "new": [1] * 100}, "inconclusive"),
        ({"old": [1] * 40 + ["error"] * 10, "new": [1] * 40 + [0] * 10}, "inconclusive"),
    ],
)
def test_a_drop_gates_verdict(project, systems, expected):
    assert verdict(systems) == expected


def test_it_says_how_many_more_cases(project):
    (gate,) = replay(pairs(ties=20), gates=[DROP]).report.gates

    # The padded spread is √(2/22), and (2.80 × 0.3015 / 0.1)² is 72.
    assert gate.gate == "told drops at most 0.1 from old on cases like these"
    assert "about 52 more cases" in gate.reason


@pytest.mark.parametrize("told", ["pass", "fail"])
def test_the_inconclusive_flag_settles_only_too_few_cases(project, told):
    assert verdict(pairs(ties=20), inconclusive=told) == load_run().verdict == told
    assert verdict(with_unknown(pairs(ties=20), "new", 9), inconclusive=told) == "inconclusive"
    assert verdict(pairs(losses=20), inconclusive=told) == "fail"
    assert (
        verdict(
            {"one": [1] * 5}, {"metric": "told", "min": 0.8, "confidence": 0.9}, inconclusive=told
        )
        == told
    )


@pytest.mark.parametrize(
    ("factor", "gate", "expected"),
    [
        (1.05, {"max_rise": "10%"}, "pass"),
        (1.2, {"max_rise": "10%"}, "fail"),
        (1.2, {"max_rise": 40}, "pass"),
        (1.2, {"max_rise": 20}, "fail"),
        (1.0, {"max_rise": 10}, "pass"),
        (1.0, {"max_rise": "10%", "percentile": 90}, "pass"),
        (1.5, {"max_rise": "10%", "percentile": 90}, "fail"),
        (1.0, {"max_rise": "10%", "percentile": 99}, "inconclusive"),
        (1.0, {"max": 190, "percentile": 90}, "pass"),
        (1.0, {"max": 188, "percentile": 90}, "fail"),
        (1.0, {"max": 190, "percentile": 90, "confidence": 0.95}, "inconclusive"),
    ],
)
@pytest.mark.parametrize("about", ["suite", "population"])
def test_gates_on_an_amount(project, factor, gate, expected, about):
    gate = gate | ({"about": about} if "max_rise" in gate else {})
    old = list(range(100, 200))
    systems = {"old": old, "new": [value * factor for value in old]}

    assert verdict(systems, {"metric": "spent", **gate}, scorer=spent) == expected


def test_an_unknown_amount_blocks_a_mean_but_need_not_block_a_percentile(project):
    systems = {"old": [100] * 100, "new": [100] * 99 + ["error"]}
    median = {"metric": "spent", "percentile": 50}

    assert verdict(systems, {"metric": "spent", "max_rise": 50}, scorer=spent) == "inconclusive"
    assert verdict(systems, median | {"max_rise": 50}, scorer=spent) == "pass"
    assert verdict(systems, median | {"max": 150}, scorer=spent) == "pass"


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (DROP | {"where": {"lang": "de"}}, "fail"),
        (DROP | {"tag": "easy"}, "pass"),
        ({"metric": "told", "min": 0.9, "tag": ["easy"]}, "pass"),
        ({"metric": "told", "min": 0.5, "where": {"lang": "de"}}, "fail"),
        ({"all_pass": True, "tag": "easy"}, "pass"),
    ],
)
def test_a_gate_on_a_slice_reads_only_its_cases(project, gate, expected):
    cases = numbered(60, lambda n: {"lang": "de"} if n < 10 else {"lang": "en", "tags": ["easy"]})

    assert verdict(pairs(losses=10, ties=50), gate, cases=cases) == expected


def test_a_gate_may_name_another_baseline_than_the_first(project):
    run = replay(pairs(wins=20, ties=20), gates=[DROP | {"baseline": "new"}])

    assert run.verdict == "fail"
    assert [(each.baseline, each.variant) for each in run.report.comparisons] == [("new", "old")]


@pytest.fixture(params=[("main", "population"), ("kept/main.json", "suite"), ("main", "suite")])
def promoted(request, project):
    """A gate against a baseline that passes all of a hundred cases."""
    name, about = request.param
    compare(replay({"default": [1] * 100}), promote=name)
    return DROP | {"baseline": name, "about": about}


def test_a_verdict_outlives_a_new_promotion(promoted):
    worse = replay({"default": [0] * 50 + [1] * 50}, gates=[promoted])
    compare(worse, promote=promoted["baseline"])

    assert worse.verdict == "fail"
    assert load_run(worse.id).to_dict() == worse.to_dict()
    assert worse.report.comparisons[0].worsened[0].baseline_answer == "1"
    assert verdict({"default": [0] * 50 + [1] * 50}, promoted) == "pass"


def test_losing_or_changing_the_cases_that_regressed_does_not_pass(promoted):
    same = {"default": [1] * 101}
    changed = numbered(100, lambda number: {"reference": "easier"} if number < 30 else {})

    assert verdict(same, promoted, cases=numbered(70)) == "inconclusive"
    assert verdict(same, promoted, cases=changed, inconclusive="pass") == "inconclusive"
    assert "30 cases with no pair (30 changed)" in load_run().report.gates[0].reason
    assert verdict(same, promoted, cases=numbered(101)) == "pass"


def test_a_filtered_run_is_held_to_the_cases_that_it_ran(promoted):
    assert verdict({"default": [1] * 100}, promoted, limit=40) == "pass"
    assert verdict({"default": [0] * 100}, promoted, limit=40) == "fail"


def test_a_changed_metric_is_told_before_the_run_and_never_passes(promoted):
    run = replay({"default": [1] * 100}, scorer={lenient: {"as": "told"}}, gates=[promoted])

    assert run.verdict == "inconclusive"
    assert "the code, options or judge of told changed" in run.report.notices[0]
    assert run.report.comparisons[0].finding == "not_comparable"


def lenient(item):
    return 1


def test_a_baseline_file_needs_no_store(project):
    compare(replay({"default": [1] * 40}), promote="main.json")
    gate = DROP | {"baseline": "main.json"}
    run = replay({"default": [0] * 40}, gates=[gate], store="fresh.db")
    (project / "main.json").unlink()

    assert run.verdict == load_run(store="fresh.db").verdict == "fail"


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (DROP | {"baseline": "olde"}, 'Did you mean "old"'),
        (DROP | {"baseline": "absent.json"}, "no such baseline file"),
        (DROP | {"baseline": "new", "variant": "new"}, "with itself"),
        (DROP | {"tag": "absent"}, "no case is in the slice"),
        (DROP | {"min": 0.5}, "second gate"),
        (DROP | {"max_drop": 5}, "or 5% for a share"),
        (DROP | {"max_drop": -0.1}, "no amount of change"),
        (DROP | {"max_drop": "some%"}, "no amount of change"),
        (DROP | {"percentile": 0.95}, "percentile"),
        ({"metric": "told", "min": 0.5, "about": "population"}, "goes with max_drop"),
        ({"metric": "told", "min": 0.5, "baseline": "old"}, "read no baseline"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_before_any_call(project, gate, message):
    calls = []
    with pytest.raises(InputError, match=message):
        replay(pairs(ties=3), gates=[gate], calls=calls)

    assert calls == []


def test_a_lone_variant_is_not_its_own_baseline_and_an_amount_needs_max_rise(project):
    with pytest.raises(InputError, match="with itself"):
        replay({"default": [1]}, gates=[DROP | {"baseline": "default"}])
    with pytest.raises(InputError, match="Use max_rise"):
        replay(pairs(ties=3), scorer=spent, gates=[{"metric": "spent", "max_drop": 1}])


@pytest.mark.parametrize(
    ("gate", "fewest"),
    [
        (DROP | {"max_drop": 0.02}, 138),
        ({"metric": "told", "min": 0.9, "confidence": 0.95}, 35),
    ],
)
def test_the_too_small_warning_stops_where_the_gate_starts_to_pass(project, gate, fewest):
    short, enough = (replay(pairs(ties=count), gates=[gate]) for count in (fewest - 1, fewest))

    assert f"It needs at least {fewest} cases" in short.report.notices[0]
    assert (short.verdict, enough.verdict, enough.report.notices) == ("inconclusive", "pass", ())


def test_with_no_difference_seen_a_gate_also_says_how_few_cases_could_do(project):
    gates = [DROP | {"max_drop": 0.02}]

    (alike,) = replay(pairs(ties=30), gates=gates).report.gates
    (apart,) = replay(pairs(ties=30, wins=1, losses=1), gates=gates).report.gates

    assert alike.reason.endswith(f"would settle it, or {138 - 30} if none of them differs either")
    assert apart.reason.endswith("would settle it")


def test_a_resumed_run_keeps_the_baseline_that_it_began_with(promoted):
    failing = {"default": [0] * 100}
    first = replay(failing, gates=[promoted], fail_fast=True, concurrency=1, name="resumed")
    compare(replay(failing), promote=promoted["baseline"])
    second = replay(failing, gates=[promoted], resume=True, concurrency=100, name="resumed")

    assert (first.report.state, second.id) == ("unfinished", first.id)
    assert second.report.comparisons[0].baseline_value == 1
