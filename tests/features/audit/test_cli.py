import json

import pytest

from fairtrial.features.audit.result import audit_of, hits_of
from fairtrial.store.store import Store
from tests.support.audits import LOG, conversation
from tests.support.cli import fairtrial, write
from tests.support.data import real_data


@pytest.fixture(autouse=True)
def log(project):
    write(project, {"log.jsonl": LOG})


def audit(*arguments, code=0):
    result = fairtrial("audit", *arguments, "--json")
    assert result.code == code, result.err
    return result.json["audit"]


def suite(project, **keys):
    write(project, {"suite.yaml": json.dumps({"traces": "log.jsonl", **keys})})
    return "suite.yaml"


def events(found, name):
    return found["metrics"][name]["numerator"], found["metrics"][name]["denominator"]


@pytest.mark.parametrize(
    ("name", "traces", "model_calls", "tool_calls", "errors", "tokens_in", "tokens_out"),
    [
        ("ace", 86, None, 349, 37, None, None),
        ("anthropic-messages", 3, 6, 4, 1, 4377, 410),
        ("claude-code-session", 2, 23, 20, 3, 177 + 71_562 + 531_136, 1587),
        ("codex", 4, None, 5 + 1, 1, 76_076, 594),
        ("openinference", 3, 7, 4, 0, 2701, 134),
        ("otel-genai", 6, 17, 12, 0, 15_251, 633),
        ("tau-bench", 200, None, 1164, 73, None, None),
    ],
)
def test_public_logs_give_their_known_counts_with_no_flags(
    name, traces, model_calls, tool_calls, errors, tokens_in, tokens_out
):
    found = audit(real_data(f"traces/{name}"))
    read = found["read"]
    assert (read["traces"], read["unreadable"]) == (traces, 0)
    assert (read["model_calls"], read["tool_calls"]) == (model_calls, tool_calls)
    assert (read["input_tokens"], read["output_tokens"]) == (tokens_in, tokens_out)
    assert found["metrics"]["agent.tool_errors"]["numerator"] == errors


def test_a_sub_agents_calls_and_tokens_are_counted():
    read = audit(real_data("traces/claude-code-stream"))["read"]
    assert (read["model_calls"], read["calls_by_tool"]) == (3, {"Agent": 1, "Bash": 1})
    assert read["input_tokens"] - read["cache_read_tokens"] - read["cache_write_tokens"] == 577
    assert (read["output_tokens"], read["cost_usd"]) == (710, pytest.approx(0.0763163))


def test_detectors_fire_on_the_known_public_traces():
    order = "agent.order: {first: get_current_navigation_state, then: set_new_navigation}"
    as_published = ["agent.loops: {stuck: false}", "agent.recovery: {within: 1}"]
    found = audit(real_data("traces/ace"), *(f"--metric={one}" for one in (order, *as_published)))
    assert found["read"]["messages_by_role"] == {"system": 86, "user": 250, "assistant": 419}
    assert events(found, "agent.single_tool_call") == (191, 257)
    assert events(found, "agent.loops") == (19, 349)
    assert events(found, "agent.order") == (5, 14)
    with Store(None) as store:
        fired = {hit.case for hit in hits_of(store.find("latest"), "agent.recovery")}
    assert fired == {"base_96", "base_98", "disambiguation_53"}


def test_confidence_follows_the_number_of_events():
    metrics = audit("log.jsonl", "--min-events", 3)["metrics"]
    assert metrics["agent.clean_success"]["confidence"] == "full"
    assert metrics["agent.recovery"]["confidence"] == "directional-only"
    unseen = metrics["agent.grounded_claims"]
    assert (unseen["confidence"], unseen["value"], unseen["extreme"]) == (
        "not-observed",
        None,
        False,
    )


def test_the_ranking_leaves_out_what_is_directional_or_at_its_best():
    assert audit("log.jsonl")["ranking"] == ["agent.loops", "agent.bad_calls"]


def test_zero_where_higher_is_better_is_ranked_first_and_is_not_at_its_best():
    found = audit("log.jsonl", "--metric", "agent.order: {first: login, then: get}")
    order = found["metrics"]["agent.order"]
    assert (order["value"], order["extreme"], order["at_best"]) == (0, True, False)
    assert found["ranking"][0] == "agent.order"


def test_an_extreme_asks_for_a_justification_until_it_has_one(project):
    found = audit(suite(project, audit={"justify": {"agent.give_up": "It never does."}}))
    asked = [warning.split()[0] for warning in found["warnings"] if "justify" in warning]
    assert asked == ["agent.single_tool_call", "agent.over_exploration"]
    assert found["metrics"]["agent.give_up"]["justification"] == "It never does."


def test_overlap_is_over_the_smaller_set_and_says_whose_hits_are_a_subset(project):
    metrics = [
        "agent.loops",
        {"agent.loops": {"length": 2, "stuck": False, "as": "pairs"}},
        "agent.tool_errors",
        "agent.recovery",
        "agent.give_up",
        "agent.clean_success",
    ]
    found = audit(suite(project, metrics=metrics))
    pairs = {(one["first"], one["second"]): one for one in found["overlaps"]}
    own = pairs["agent.loops", "pairs"]
    assert (own["shared"], own["hits"], own["quiet"]) == (8, "first-in-second", False)
    built_in = pairs["agent.tool_errors", "agent.recovery"]
    assert (built_in["shared"], built_in["overlap"]) == (2, 1)
    assert (built_in["hits"], built_in["quiet"]) == ("second-in-first", True)
    assert pairs["agent.loops", "agent.tool_errors"]["hits"] == "distinct"
    assert not any("agent.tool_errors and agent.recovery" in one for one in found["warnings"])
    assert audit("suite.yaml", "--max-overlap", 1)["overlaps"] == []


def test_a_trace_and_its_last_step_are_not_the_same_event(project):
    ending_on_a_call = conversation("d", "get get")
    ending_on_a_call["traj"].pop()
    write(project, {"log.jsonl": [ending_on_a_call]})
    metrics = ["agent.tool_errors", "agent.clean_success"]
    assert audit(suite(project, metrics=metrics))["overlaps"] == []


def test_expectations_that_hold_pass(project):
    expect = {"agent.loops": {"fires": "b", "silent": ["a", {"case": "c", "repeat": 0}]}}
    found = audit(suite(project, audit={"expect": expect}))
    assert [one["problem"] for one in found["expectations"]] == [None] * 3


@pytest.mark.parametrize(
    ("expected", "problem"),
    [
        ({"fires": ["a"]}, "must fire on a, but it did not"),
        ({"silent": ["b"]}, "must not fire on b, but it did"),
        ({"silent": [404]}, "must not fire on 404, but there is no such trace"),
        ({"silent": [{"case": "a", "repeat": 1}]}, "there is no such trace"),
    ],
)
def test_a_broken_expectation_fails_the_audit(project, expected, problem):
    result = fairtrial("audit", suite(project, audit={"expect": {"agent.loops": expected}}))
    assert (result.code, result.banner) == (1, "FAIL: 1 of 1 expectation broke")
    assert problem in result.out


def test_a_metric_that_crashes_is_not_taken_for_a_silent_one(project):
    write(project, {"mine.py": "def odd(item):\n    raise KeyError('x')\n"})
    rules = {"expect": {"odd": {"silent": "a"}}}
    found = audit(suite(project, metrics=["mine.py:odd"], audit=rules), code=1)
    assert found["expectations"][0]["problem"] == "it has no score there"
    assert "odd has no score for 3 traces: KeyError: 'x'" in found["warnings"]


def test_several_models_are_pooled_and_it_says_so(project):
    rows = [{"id": "a", "model": name, "messages": LOG[0]["traj"]} for name in ("m1", "m2")]
    write(project, {"two.jsonl": rows})
    assert events(audit("two.jsonl"), "agent.tool_errors") == (2, 6)
    assert "Pooled: the audit adds up 2 variants: m1, m2" in fairtrial("audit", "two.jsonl").out


def test_a_total_that_only_some_logs_hold_is_null_with_a_lower_bound(project):
    write(project, {"log.jsonl": [*LOG, {"id": "z", "messages": LOG[0]["traj"]}]})
    read = audit("log.jsonl")["read"]
    assert (read["successes"], read["at_least"]) == (None, {"successes": 2})


def test_an_unreadable_record_is_counted(project):
    with (project / "log.jsonl").open("a") as file:
        file.write('{"task_id": \n')
    found = audit("log.jsonl")
    assert (found["read"]["traces"], found["read"]["unreadable"]) == (3, 1)


def test_each_insight_is_mapped_or_unmeasurable_and_the_store_alone_says_so_later(project):
    titles = ["Loops on reads", "Curt tone", "Wrong refund", "Invents a price", "Slips", "Rude"]
    write(project, {"i.md": "".join(f"## Insight: {n} — {t}\n" for n, t in enumerate(titles))})
    stated = {"classification": "qualitative-only", "reason": "Taste."}
    rules = {"insights": "i.md", "measures": {4: "agent.tool_errors"}, "unmeasurable": {5: stated}}
    found = audit(suite(project, audit=rules))
    assert [(i["metric"], i["classification"], i["guessed"]) for i in found["insights"]] == [
        ("agent.loops", None, True),
        (None, None, False),
        (None, "needs-ground-truth", True),
        ("agent.grounded_claims", "insufficient-data", True),
        ("agent.tool_errors", None, False),
        (None, "qualitative-only", False),
    ]
    for name in ("i.md", "suite.yaml", "log.jsonl"):
        (project / name).unlink()
    with Store(None) as store:
        assert audit_of(store.find("latest")).model_dump(mode="json") == found


def test_notes_say_which_tools_read(project):
    table = "## Tools\n| Tool | Category |\n|---|---|\n| update | READ |\n"
    write(project, {"tools.md": table, "prose.md": "An airline.\n"})
    assert events(audit("log.jsonl", "--notes", "prose.md"), "agent.over_exploration") == (0, 3)
    assert events(audit("log.jsonl", "--notes", "tools.md"), "agent.over_exploration") == (1, 3)


def test_the_baseline_shape(project):
    write(project, {"i.md": "## Insight: a1 — Tone\n"})
    metrics = ["agent.recovery", "agent.single_tool_call", "agent.give_up"]
    rules = {"unmeasurable": {"a1": {"classification": "qualitative-only", "reason": "Taste."}}}
    rules |= {"insights": "i.md", "justify": {"agent.single_tool_call": "The API forbids more."}}
    audit(suite(project, metrics=metrics, audit=rules), "-o", "b.json", "--format", "baseline")
    written = json.loads((project / "b.json").read_text())
    assert list(written) == ["M1", "M2", "M3", "warnings", "unmeasurable"]
    assert written["M1"] == {
        "name": "agent.recovery",
        "value": 0.5,
        "numerator": 1,
        "denominator": 2,
        "confidence": "directional-only",
    }
    assert written["M2"]["at_ceiling"] is written["M3"]["at_floor"] is True
    assert written["M2"]["extreme_justification"] == "The API forbids more."
    assert "agent.recovery rests on 2 events" in written["warnings"]
    assert list(written["unmeasurable"][0]) == ["insight_id", "name", "classification", "reason"]


def test_hits_come_a_page_at_a_time_with_their_steps():
    audit("log.jsonl")
    with Store(None) as store:
        run = store.find("latest")
        (first,) = hits_of(run, "agent.tool_errors", limit=1)
        (second,) = hits_of(run, "agent.tool_errors", after=first.slot)
        assert hits_of(run, "agent.tool_errors", after=second.slot) == []
        (unrecovered,) = hits_of(run, "agent.recovery", faults=True)
        (trial,) = run.trials(case="b")
    assert (first.case, second.case, unrecovered.case) == ("a", "b", "b")
    assert second.steps == unrecovered.steps == (trial.trace.tool_calls[-1].id,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min-events", 0], "min_events"),
        (["--max-overlap", 70], "max_overlap"),
        (["--log-format", "codec"], "codex"),
        (["--log-format", "codex"], "no trace could be read"),
        (["--metric", "agent.loop"], 'Did you mean "agent.loops"'),
        (["--insights", "none.md"], "none.md"),
        (["--notes", "none.md"], "none.md"),
        (["--format", "baseline"], "--output"),
        (["--propose"], "--insights"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_stored(project, arguments, message):
    result = fairtrial("audit", "log.jsonl", *arguments)
    assert (result.code, message in result.err) == (2, True), result.err
    assert not (project / ".fairtrial").exists()


@pytest.mark.parametrize(
    "rules", [{"justify": {"agent.lops": "x"}}, {"expect": {"agent.lops": {}}}]
)
def test_a_rule_for_no_metric_is_refused(project, rules):
    result = fairtrial("audit", suite(project, audit=rules))
    assert result.code == 2
    assert result.err.startswith("suite.yaml:1: ")
    assert 'Did you mean "agent.loops"?' in result.err


def test_errors_that_are_all_put_right_do_not_make_recovery_redundant(project):
    write(project, {"log.jsonl": [conversation("a", "get! get update")]})
    result = fairtrial("audit", suite(project, metrics=["agent.tool_errors", "agent.recovery"]))
    (overlap,) = audit("suite.yaml")["overlaps"]
    assert (overlap["hits"], overlap["opposed"]) == ("same", True)
    assert "keep one" not in result.out


def test_a_first_tool_that_no_trace_calls_is_pointed_out(project):
    metrics = [
        {"agent.order": {"first": "gett", "then": "update"}},
        {"agent.order": {"first": "get", "then": "update", "as": "spelt"}},
    ]
    result = fairtrial("audit", suite(project, metrics=metrics), "--min-events", 1)
    assert 'But no trace calls "gett". Did you mean "get"?' in result.out
    assert audit("suite.yaml")["metrics"]["spelt"]["caution"] is None


def test_loops_that_make_headway_are_pointed_out(project):
    write(project, {"log.jsonl": [conversation("a", "get get get", walks=True)]})
    metrics = [{"agent.loops": {"stuck": False}}, {"agent.loops": {"as": "stuck"}}]

    found = audit(suite(project, metrics=metrics))["metrics"]

    assert found["agent.loops"]["caution"].startswith("3 of its hits are parallel calls, or were")
    assert found["stuck"]["caution"] is None


def test_a_broken_expectation_says_what_the_detector_looked_for(project):
    rules = {"expect": {"agent.loops": {"fires": ["c"]}}}
    found = audit(suite(project, metrics=["agent.loops"], audit=rules), code=1)
    assert (
        found["expectations"][0]["problem"]
        == "it did not (no tool was called 3 times in a row with no headway)"
    )


def test_a_trace_with_an_unreadable_event_has_unknown_calls_and_no_detectors_number(project):
    call = {"type": "tool_call", "name": "get", "result": "fine"}
    write(project, {"log.jsonl": [call, {"type": "tool_call"}]})
    found = fairtrial("audit", "log.jsonl", "--json").json["audit"]
    assert (found["read"]["tool_calls"], found["read"]["at_least"]["tool_calls"]) == (None, 1)
    assert found["metrics"]["agent.tool_errors"]["unscored"] == 1


def test_a_walk_through_a_list_is_a_loop_only_with_stuck_false(project):
    walk = " ".join(["look_up_a_reservation_by_its_number"] * 3 + ["think"])
    write(project, {"walks.jsonl": [conversation("a", " ".join([walk] * 9), walks=True)]})

    every_run = audit("walks.jsonl", "--metric", "agent.loops: {stuck: false}")

    assert events(audit("walks.jsonl"), "agent.loops") == (0, 36)
    assert events(every_run, "agent.loops") == (27, 36)
    (example,) = every_run["metrics"]["agent.loops"]["examples"]
    assert "× 3 and 7 more; 0 of" in example["reason"]


def test_parallel_calls_are_counted_and_ranked_only_where_asked_for(project):
    calls = [{"type": "tool_call", "name": f"t{n}", "reply": n // 2} for n in range(12)]
    write(project, {"log.jsonl": calls, "i.md": "## Insight: a1 — Makes parallel tool calls\n"})
    name = "agent.single_tool_call"

    found = audit("log.jsonl")

    assert (events(found, name), found["ranking"], found["unranked"]) == ((0, 6), [], [name])
    assert f"Counted only: {name}" in fairtrial("audit", "log.jsonl").out
    assert audit("log.jsonl", "--metric", name)["ranking"] == [name]
    assert audit("log.jsonl", "--insights", "i.md")["ranking"] == [name]
    assert audit(suite(project, metrics=[name]))["ranking"] == [name]
    assert audit(suite(project, metrics=[name], audit={"unranked": [name]}))["ranking"] == []


def test_an_insight_that_matches_no_keyword_is_not_attempted_and_not_written_off(project):
    write(project, {"i.md": "## Insight: a1 — Never asks for confirmation\n"})

    result = fairtrial("audit", "log.jsonl", "--insights=i.md", "-o", "b.json", "--format=baseline")

    shown, written = " ".join(result.out.split()), json.loads((project / "b.json").read_text())
    assert "confirmation: not attempted. Its words name no detector. Name a metric" in shown
    assert written["unmeasurable"] == []
    assert any(one.startswith("insight a1 was not attempted") for one in written["warnings"])
