import pytest

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from tests.support.agents.playing import model, opened, played, scenario
from tests.support.provider import Fault

GOAL = {"goal": "Get a refund", "persona": "In a hurry"}


def clerk(chat):
    return {"answer": f"reply {len(chat) // 2 + 1}", "usage": {"output_tokens": 100}}


def with_user(provider, **more):
    return {"function": clerk, "user": model(provider, **more)}


async def test_a_model_plays_the_user_until_it_is_done(provider):
    provider.script("Refund please", "Order 7", "[DONE]")
    trace = await played(with_user(provider), Case(reference="hidden", fields=GOAL))
    assert [m.text for m in trace.messages] == ["Refund please", "reply 1", "Order 7", "reply 2"]
    assert (trace.turns_completed, trace.metadata["user_stop"]) == (2, "done")
    system, _, *said = provider.requests[1].body["messages"]
    assert all(text in system["content"] for text in GOAL.values())
    assert [(m["role"], m["content"]) for m in said] == [
        ("assistant", "Refund please"),
        ("user", "reply 1"),
    ]
    assert "hidden" not in str([request.body for request in provider.requests])


async def test_its_spend_is_kept_apart_from_the_agents(provider):
    provider.script("Refund please", "Order 7", "[DONE]")
    trace = await played(with_user(provider), Case(fields=GOAL))
    assert (trace.usage.output_tokens, trace.metadata["user_usage"]["output_tokens"]) == (200, 5)


async def test_last_words_beside_the_signal_still_reach_the_agent(provider):
    provider.script("Yes, cancel it. [DONE]")
    trace = await played(with_user(provider), Case(input="Hello", fields=GOAL))
    assert [m.text for m in trace.messages[::2]] == ["Hello", "Yes, cancel it."]
    assert len(provider.requests) == 1


async def test_it_speaks_after_the_cases_own_turns_and_stops_at_max_turns(provider):
    provider.reply = "And then?"
    trace = await played(with_user(provider, max_turns=3), scenario("a", "b", fields=GOAL))
    assert [m.text for m in trace.messages[::2]] == ["a", "b", "And then?"]
    assert (trace.status, trace.metadata["user_stop"]) == ("ok", "max_turns")


@pytest.mark.parametrize("reply", [Fault("context-length"), Fault("refusal"), "[DONE]", " "])
async def test_its_failure_is_not_held_against_the_agent(provider, reply):
    provider.script(reply)
    assert (await played(with_user(provider), Case(fields=GOAL))).status == "unavailable"


async def test_a_case_without_a_goal_is_played_as_it_is(provider):
    trace = await played(with_user(provider), scenario("a"))
    assert (trace.turns_completed, provider.requests) == (1, [])


def test_a_goal_with_nobody_to_pursue_it_is_refused():
    with pytest.raises(InputError, match="Give the target a `user"):
        opened({"function": clerk}).check(Case(fields=GOAL))
