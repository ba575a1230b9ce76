import asyncio
from typing import Literal

import pytest

from fairtrial.core.errors import InputError
from tests.support.agents.playing import model, opened, played, scenario
from tests.support.provider import Fault, Raw, Say


def convert(amount: float, to: Literal["eur", "chf"] = "eur", schema: str = "") -> dict:
    """Convert dollars."""
    return {"amount": amount * 2, "currency": to}


def calling(name, arguments):
    return Say(tools=[(name, arguments)])


@pytest.mark.parametrize("vendor", ["openai", "openai-responses", "anthropic", "gemini", "ollama"])
async def test_a_tool_is_run_and_its_result_sent_back_on_every_provider(provider, vendor):
    provider.script(
        Say("Checking.", [("convert", {"amount": 21}), ("convert", {"amount": 1})]), "42"
    )
    trace = await played(model(provider, tools=[convert]) | {"model": f"{vendor}/mock"})
    first, second = trace.tool_calls
    assert (trace.status, trace.answer, len(trace.model_calls)) == ("ok", "42", 2)
    assert (first.result, first.is_error) == ({"amount": 42.0, "currency": "eur"}, False)
    assert first.parent == second.parent == trace.messages[1].id
    assert "42.0" in str(provider.requests[1].body)


async def test_a_function_is_described_by_its_signature_and_docstring(provider):
    await played(model(provider, tools=[convert]))
    described = provider.requests[0].body["tools"][0]["function"]
    assert (described["name"], described["description"]) == ("convert", "Convert dollars.")
    assert described["parameters"]["required"] == ["amount"]
    assert described["parameters"]["properties"]["to"]["enum"] == ["eur", "chf"]


def breaks():
    raise KeyError("rate")


async def dawdles():
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("convrt", {}, 'Did you mean "convert"'),
        ("convert", {"to": "yen"}, "amount: Field required"),
        ("convert", {"amount": 1, "workspace": "/"}, "workspace: Extra inputs"),
        ("convert", '{"amount": ', "not a JSON object"),
        ("breaks", {}, "KeyError: 'rate' (test_agent.py:"),
        ("dawdles", {}, "still running after"),
        ("run_command", {"command": "true"}, "there is no tool"),
    ],
)
async def test_a_failed_call_is_told_to_the_model_which_carries_on(provider, name, arguments, said):
    provider.script(calling(name, arguments), "sorry")
    limit = 0.05 if name == "dawdles" else 60
    trace = await played(model(provider, tools=[convert, breaks, dawdles], tool_timeout=limit))
    assert (trace.status, trace.tool_calls[0].is_error) == ("ok", True)
    assert said in provider.requests[1].body["messages"][-1]["content"]


async def test_a_huge_result_is_cut(provider):
    def dump():
        return "x" * 250_000

    provider.script(calling("dump", {}), "ok")
    result = (await played(model(provider, tools=[dump]))).tool_calls[0].result
    assert result == "x" * 100_000 + "\n[150,000 more characters]"


async def test_the_step_limit_is_for_each_turn_and_fails_the_one_that_passes_it(provider):
    again = calling("convert", {"amount": 1})
    provider.script(again, again, "done")
    provider.reply = again
    trace = await played(model(provider, tools=[convert], max_steps=3), scenario("a", "b"))
    assert (trace.status, trace.turns_completed, len(provider.requests)) == ("failed", 1, 6)
    assert "max_steps" in trace.failures[0].message


def with_scribe(provider, **more):
    scribe = {"description": "Writes.", "system": "You write.", "tools": ["write_file"]}
    return model(provider, sub_agents={"scribe": scribe}, **more)


async def test_a_sub_agent_works_alone_with_its_own_tools_and_its_spend_counts(provider):
    provider.script(
        calling("scribe", {"task": "write a"}),
        calling("write_file", {"path": "a", "content": "x"}),
        "written",
        "all done",
    )
    trace = await played(with_scribe(provider), "private words")
    main, sub = (request.body for request in provider.requests[:2])
    assert [[t["function"]["name"] for t in body["tools"]] for body in (main, sub)] == [
        ["scribe"],
        ["write_file"],
    ]
    assert [message["content"] for message in sub["messages"]] == ["You write.", "write a"]
    handed, wrote = trace.tool_calls
    assert (handed.agent, handed.result, wrote.agent) == (None, "written", "scribe")
    assert {m.parent for m in trace.messages if m.agent == "scribe"} == {handed.id}
    assert (trace.answer, trace.workspace(), len(trace.model_calls)) == ("all done", {"a": b"x"}, 4)


async def test_a_sub_agent_shares_the_step_limit(provider):
    provider.script(calling("scribe", {"task": "go"}))
    provider.reply = calling("write_file", {"path": "a", "content": ""})
    trace = await played(with_scribe(provider, max_steps=4))
    assert (trace.status, len(provider.requests), trace.tool_calls[0].is_error) == (
        "failed",
        4,
        True,
    )


async def test_an_outage_inside_a_sub_agent_is_not_the_agents_fault(provider):
    provider.script(calling("scribe", {"task": "go"}), Fault("server-error"))
    assert (await played(with_scribe(provider, max_retries=0))).status == "unavailable"


def opaque(lock: asyncio.Lock):
    pass


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"tools": ["red_file"]}, 'Did you mean "read_file"'),
        ({"tools": ["workspace", "grep"]}, 'are named "grep"'),
        ({"tools": ["grep"], "sub_agents": {"grep": {"description": ""}}}, 'are named "grep"'),
        ({"tools": [lambda: 1]}, "providers refuse"),
        ({"tools": [opaque]}, "cannot be described"),
        ({"tools": [{"mcp": ["no-such-server"]}]}, "no program"),
        ({"sub_agents": {"the coder": {"description": ""}}}, "providers refuse"),
    ],
)
def test_bad_tools_are_refused_before_the_run(provider, more, said):
    with pytest.raises(InputError, match=said):
        opened(model(provider, **more))


async def test_a_call_that_was_cut_off_is_not_run(provider):
    calls = [
        {"type": "tool_use", "id": id, "name": "convert", "input": {"amount": 2}} for id in "ab"
    ]
    provider.script(Raw(200, {"content": calls, "stop_reason": "max_tokens"}), "4")
    trace = await played(model(provider, tools=[convert]) | {"model": "anthropic/mock"})
    whole, partial = trace.tool_calls
    assert (whole.is_error, partial.is_error) == (False, True)
    assert "was not run" in str(provider.requests[1].body)
