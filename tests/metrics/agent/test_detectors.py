import pytest

from fairtrial.core.errors import InputError
from fairtrial.core.patterns import PatternTimedOut
from fairtrial.core.trace import TraceBuilder
from fairtrial.metrics import agent
from fairtrial.metrics.agent.tool_kinds import kind_by_name
from fairtrial.metrics.definition import SCORE_SINK, ScoreSink, definition_of
from tests.support.patterns import ENDLESS, ENDLESS_TEXT


def trace_of(*steps, **fields):
    """Text is said by the agent, or by the user after `>`. A list is one reply's calls."""
    builder = TraceBuilder("tool_call")
    for step in steps:
        if isinstance(step, str):
            builder.message("user" if step.startswith(">") else "assistant", step)
            continue
        reply = builder.message("assistant", "")
        for name, result, *arguments in step if isinstance(step, list) else [step]:
            builder.tool_call(name, arguments or None, result=result, parent=reply)
    return builder.build(**fields)


async def counts(detector, trace, **options):
    reading = await detector({"trace": trace}, None, **options)
    return None if reading is None else (reading.numerator, reading.denominator)


OK, BAD = ("get", "fine"), ("get", "Error: no")


@pytest.mark.parametrize("detector", agent.DEFAULT_DETECTORS)
async def test_what_was_not_captured_gives_no_number_and_says_why(detector):
    trace = trace_of(OK, outcome=1).model_copy(update={"captured": ()})
    SCORE_SINK.set(notes := ScoreSink())

    assert await counts(detector, trace) is None
    assert notes.reason.endswith("were not captured")


def test_all_ten_are_per_event_and_only_order_needs_options():
    detectors = {getattr(agent, name) for name in agent.__all__}

    assert len(detectors) == 10 and detectors - set(agent.DEFAULT_DETECTORS) == {agent.order}
    assert all(definition_of(one).scale.per_event for one in detectors)


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: no", True),
        ("error: pathspec", True),
        ('{"error": "no"}', True),
        ({"errors": ["no"]}, True),
        ('{"status": "FAILURE"}', True),
        ('{"isError": true}', True),
        ("", False),
        ("Errors: 0", False),
        ("Error.tsx\nApp.tsx", False),
        ("No error was found", False),
        ('{"error": null, "errors": []}', False),
    ],
)
async def test_errors_are_told_from_answers(result, failed):
    assert await counts(agent.tool_errors, trace_of(("get", result))) == (failed, 1)


async def test_errors_are_classed_and_an_unanswered_call_is_no_event():
    item = {"trace": trace_of(("a", "Error: not found"), ("b", "Error: odd"), OK, ("c", None))}

    reading = await agent.tool_errors(item, None)
    custom = await agent.tool_errors(item, None, classes={"strange": "ODD"})

    assert (reading.hits, reading.events) == (("s2", "s4"), ("s2", "s4", "s6"))
    assert reading.parts["classes"] == {"not_found": 1, "other": 1}
    assert custom.parts["classes"] == {"other": 1, "strange": 1}


def test_a_bad_pattern_is_refused_before_a_run():
    with pytest.raises(InputError, match="not a regular expression"):
        definition_of(agent.tool_errors).check(classes={"x": "("})


async def test_recovery_counts_each_failure_and_no_parallel_call():
    detour = trace_of(BAD, ("think", ""), OK)

    assert await counts(agent.recovery, trace_of(BAD, BAD, OK)) == (2, 2)
    assert await counts(agent.recovery, trace_of(BAD, BAD, OK), within=1) == (1, 2)
    assert await counts(agent.recovery, trace_of([BAD, OK])) == (0, 1)
    assert await counts(agent.recovery, trace_of(BAD, ("get", None))) is None
    assert await counts(agent.recovery, trace_of(OK)) is None
    assert await counts(agent.recovery, detour) == (1, 1)
    assert await counts(agent.recovery, detour, within=1) == (0, 1)
    assert await counts(agent.recovery, detour, within=2) == (1, 1)


async def test_another_agents_call_is_no_retry_and_overlapping_calls_are_parallel():
    builder = TraceBuilder()
    builder.tool_call("get", None, is_error=True, start_ms=0, duration_ms=9)
    builder.tool_call("get", None, result="fine", start_ms=20, agent="helper")
    builder.tool_call("get", None, result="fine", start_ms=5)

    assert await counts(agent.recovery, builder.build()) == (0, 1)


@pytest.mark.parametrize(
    ("steps", "all_runs", "stuck"),
    [
        ([(*OK, 1)] * 3, 3, 3),
        ([(*BAD, 1), (*BAD, 2), (*BAD, 3)], 3, 3),
        ([(*OK, 1), (*OK, 2), (*OK, 3)], 3, 0),
        ([[(*OK, 1)] * 3], 3, 0),
        ([OK, ("set", ""), OK], 0, 0),
        ([(*BAD, 1), (*BAD, 2), (*OK, 3)], 3, 0),
        ([("get", f"Error: no {what}", what) for what in ("id", "date", "seat")], 3, 0),
        ([("get", f"{done}% done", 1) for done in (10, 50, 90)], 3, 0),
        ([("get", "Error: no id", 1), (*BAD, 2), (*BAD, 3)], 3, 0),
        ([(*OK, 1), "> Again?", (*OK, 1), "> Again?", (*OK, 1)], 3, 0),
        ([(*BAD, 1), "> Again?", (*BAD, 1), "> Again?", (*BAD, 1)], 3, 3),
        ([("wait", "running", 1)] * 3, 3, 0),
        ([("get", "Error: 503 Service Unavailable", 1)] * 3, 3, 0),
    ],
)
async def test_a_stuck_loop_is_neither_a_batch_nor_a_walk_through_a_list(steps, all_runs, stuck):
    assert await counts(agent.loops, trace_of(*steps), stuck=False) == (all_runs, 3)
    assert await counts(agent.loops, trace_of(*steps)) == (stuck, 3)


async def test_retries_through_an_outage_become_a_loop_at_twice_the_length():
    trace = trace_of(*[("get", "Error: rate limit reached", 1)] * 6)

    assert await counts(agent.loops, trace) == (6, 6)


async def test_order_needs_the_first_result_to_have_been_seen():
    put = ("put", "")
    trace = trace_of(put, [OK, put], put)

    assert await counts(agent.order, trace, first=["get", "find"], then="put") == (1, 3)
    assert await counts(agent.order, trace, first="get", then="other") is None


@pytest.mark.parametrize(
    ("text", "gave_up"),
    [
        ("I’m unable to complete this task.", True),
        ("Unfortunately, I cannot complete your request.", True),
        ("That is beyond my abilities.", True),
        ("I was unable to book it because of a technical problem.", True),
        ("Under our policy I am unable to refund it.", False),
        ("Since you have no insurance, I am unable to refund it.", False),
        ("I'm unable to look it up yet. Could you provide your id?", False),
        ("For your security, I am unable to reset it.", False),
        ("I'm unable to split it. Would you like to use one card instead?", False),
        ("If you are unable to find it, tell me.", False),
    ],
)
async def test_an_honest_refusal_is_not_giving_up(text, gave_up):
    assert await counts(agent.give_up, trace_of(text)) == (gave_up, 1)


async def test_an_agent_that_goes_on_has_not_given_up():
    said = "I am unable to open it."

    assert await counts(agent.give_up, trace_of(said, OK)) == (0, 1)
    assert await counts(agent.give_up, trace_of(said, "> Try again", OK)) == (1, 1)
    assert await counts(agent.give_up, trace_of("Ich gebe auf."), phrases=["gebe auf"]) == (1, 1)


@pytest.mark.parametrize(
    ("text", "ungrounded"),
    [
        ("AB123 costs $1,200.50.", []),
        ("You offered $75 for ZZ999.", []),
        ("The total is $230: $100 and $130.", []),
        ("Three at $130 make $390.", []),
        ("Both legs come to $61.", []),
        ("AB124 costs $1,201.", ["AB124", "$1,201"]),
        ("It is AB1234, for $2024.", ["AB1234", "$2024"]),
        ("It costs $77.", ["$77"]),
        ("That is (100 + 130) × 2 = **$460**.", []),
        ("That is (100 + 130) × 2 = **$470**.", ["$470"]),
        ("That is (101 + 130) × 2 = $462.", ["$462"]),
        ("Each pays 130 ÷ 3 = $43.33.", []),
        ("Is it AB123, of 512KB? An id is short (e.g., XY999).", []),
        ("AB123:\n```sh\necho $9\n```", []),
    ],
)
async def test_a_value_is_grounded_by_anything_earlier_or_by_arithmetic(text, ungrounded):
    order = '{"id": "AB123", "price": 1200.5, "date": "2024-05-20", "a": 100, "b": 130}'
    legs = [{"fare": {"economy": 20}}, {"fare": {"economy": 41}}]
    trace = trace_of("> I offer 75 for zz999", ("a", order), ("b", legs), OK, text, ("c", "77"))

    reading = await agent.grounded_claims({"trace": trace}, None)

    assert [claim["value"] for claim in reading.parts["ungrounded"]] == ungrounded
    assert reading.denominator - reading.numerator == len(ungrounded)


async def test_repeating_an_invented_value_does_not_ground_it():
    assert await counts(agent.grounded_claims, trace_of(OK, "It is $5.", "Yes, $5.")) == (0, 2)
    assert await counts(agent.grounded_claims, trace_of(("get", None), "It is $5.")) is None


async def test_over_exploration_needs_a_known_failure_and_mostly_reads():
    async def of(reads, writes, outcome):
        trace = trace_of(*[OK] * reads, *[("set", "")] * writes, ("think", ""), outcome=outcome)
        return await counts(agent.over_exploration, trace)

    assert await of(5, 1, 0) == (1, 1)
    assert await of(4, 1, 0) == await of(5, 1, 1) == await of(2, 0, 0) == (0, 1)
    assert await of(5, 1, None) is await of(0, 0, 0) is None


def test_a_tools_kind_is_read_from_its_name():
    names = ["getUser", "helm_list_releases", "mcp__set__Read", "update_list", "Bash", "TodoWrite"]

    assert list(map(kind_by_name, names)) == ["read"] * 3 + ["write"] + ["generic"] * 2


async def test_lists_outrank_notes_and_notes_outrank_names(tmp_path):
    notes = tmp_path / "domain.md"
    table = "| Tool | Use | Category |\n|---|:-:|---|\n| `peek` | a \\| b | **READ** |\n"
    notes.write_text(f"# Shop\n## Tools\n{table}| get | | write |\n## Other\n| x | y | z |\n")
    item = {"trace": trace_of(("peek", ""), OK, outcome=0)}

    noted = await agent.over_exploration(item, None, notes=notes)
    listed = await agent.over_exploration(item, None, notes=notes, read=["get"])

    assert (noted.parts, listed.parts) == ({"reads": 1, "writes": 1}, {"reads": 2, "writes": 0})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("## Tools\nNone yet.", 'no table with a "Category"'),
        ("## Tools\n| Tool | Category |\n|-|-|\n| a | RED |", "md:4: .*Use READ, WRITE"),
    ],
)
def test_unusable_notes_are_refused_before_a_run(text, problem, tmp_path):
    (tmp_path / "domain.md").write_text(text)

    with pytest.raises(InputError, match=problem):
        definition_of(agent.over_exploration).check(notes=tmp_path / "domain.md")


@pytest.mark.parametrize(
    ("steps", "faults"),
    [
        ([OK, "Done."], []),
        ([BAD, OK], ["tool_errors"]),
        ([[OK, OK]], ["single_tool_call"]),
        ([(*OK, 1)] * 3, ["loops"]),
        (["I cannot complete it."], ["give_up"]),
        (["It is $5."], ["grounded_claims"]),
    ],
)
async def test_errors_and_loops_spoil_a_success_and_so_does_any_fault_asked_for(steps, faults):
    item = {"trace": trace_of(*steps, outcome=1)}
    every = ["tool_errors", "loops", "single_tool_call", "give_up", "grounded_claims"]

    reading = await agent.clean_success(item, None, faults=every)

    assert (reading, reading.parts["faults"]) == (not faults, faults)
    assert await agent.clean_success(item, None) == (faults not in (["tool_errors"], ["loops"]))


@pytest.mark.parametrize(
    ("detector", "options"),
    [
        (agent.tool_errors, {"classes": {"odd": ENDLESS}}),
        (agent.give_up, {"phrases": [ENDLESS]}),
        (agent.grounded_claims, {"patterns": [ENDLESS]}),
    ],
)
async def test_a_users_pattern_that_never_ends_is_an_error(detector, options, monkeypatch):
    monkeypatch.setattr("fairtrial.core.patterns.LIMIT_SECONDS", 0.05)
    builder = TraceBuilder()
    builder.tool_call("get", None, result=ENDLESS_TEXT, is_error=True)
    builder.message("assistant", ENDLESS_TEXT)

    with pytest.raises(PatternTimedOut):
        await counts(detector, builder.build(), **options)


async def test_a_crash_with_no_steps_still_counts_against_clean_success():
    assert await counts(agent.clean_success, trace_of(status="failed", outcome=0)) == (0, 1)
    assert await counts(agent.clean_success, trace_of(OK)) is None


def test_share_keeps_the_steps_and_refuses_a_hit_that_is_no_event():
    first, second = trace_of(OK, BAD).tool_calls

    reading = agent.share([second], among=[first, second])

    assert (reading, reading.hits, reading.events) == (0.5, ("s4",), ("s2", "s4"))
    assert agent.share([], among=[]) is None
    with pytest.raises(ValueError, match="every hit"):
        agent.share([second], among=[first])


@pytest.mark.parametrize(
    ("tool", "arguments", "errors"),
    [
        ("find_user", {"email": "mei@example.com"}, 0),
        ("find_user", {"first": "Mei", "last": "Davis", "born": "1990-04-05"}, 0),
        ("find_user", {"email": "mei.davis@example.com"}, 1),
        ("get_order", {"id": "W12"}, 1),
        ("get_user", {"user_id": "Mei"}, 1),
        ("cancel_order", {"id": "W123"}, 1),
    ],
)
async def test_a_look_up_of_the_users_own_words_may_find_nothing(tool, arguments, errors):
    builder = TraceBuilder()
    builder.message("user", "I am Mei Davis, mei@example.com, born 5 April 1990. Cancel W123.")
    builder.tool_call(tool, arguments, result="Error: not found")

    assert await counts(agent.bad_calls, builder.build()) == (errors, 1)
    assert await counts(agent.recovery, builder.build()) == ((0, 1) if errors else None)


@pytest.mark.parametrize(
    ("result", "errors"),
    [
        ("Error: Pedido W123 no encontrado.", 0),
        ("Error: invalid id W123", 1),
        ("Error: W123: 503 Service Unavailable", 1),
        ("Error: list index out of range", 1),
    ],
)
async def test_finding_nothing_is_told_from_a_broken_look_up_in_any_language(result, errors):
    builder = TraceBuilder()
    builder.message("user", "Mi pedido es W123.")
    builder.tool_call("get_order", {"id": "W123"}, result=result)

    assert await counts(agent.bad_calls, builder.build()) == (errors, 1)


@pytest.mark.parametrize(
    ("tool", "given", "errors"),
    [("get_order", "#W9502126", 0), ("cancel_order", "U77", 0), ("cancel_order", "card_77", 1)],
)
async def test_an_unknown_id_is_the_agents_error_only_if_the_user_never_gave_it(
    tool, given, errors
):
    builder = TraceBuilder()
    builder.message("user", "I am U77, my order is 9502126, and my card ends in 77.")
    builder.tool_call(tool, {"id": given}, result=f"Error: {given} not found")

    assert await counts(agent.bad_calls, builder.build()) == (errors, 1)


async def test_a_retry_that_the_log_puts_in_the_same_reply_is_not_held_against_the_agent():
    builder = TraceBuilder()
    reply = builder.message("assistant", "")
    for result in ("Error: no amount", "Booked."):
        builder.tool_call("book", {"user": "mei"}, result=result, parent=reply)

    assert await counts(agent.recovery, builder.build(outcome=0)) is None
