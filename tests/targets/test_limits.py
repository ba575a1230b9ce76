import contextlib
import threading
import xml.etree.ElementTree as ET

import pytest
from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.suite.load import load_suite
from fairtrial.targets.settings import Limits
from tests.support.agents.playing import model, opened, played, scenario, survivors, until
from tests.support.cli import fairtrial, write
from tests.support.provider import Fault, Raw, Say

A_DOLLAR_A_TOKEN = {"input": 1e6, "output": 1e6}


def replying(tokens, *, with_tool=True):
    """A reply that the provider counts as this many tokens in all."""
    call = {"id": "c", "type": "function", "function": {"name": "list_files", "arguments": "{}"}}
    message = {"role": "assistant", "content": "Done", "tool_calls": [call] * with_tool}
    usage = {"prompt_tokens": tokens - 1, "completion_tokens": 1}
    return Raw(200, {"choices": [{"message": message}], "usage": usage})


def agent(provider, **limits):
    return model(provider, tools=["workspace"], limits=limits, price=A_DOLLAR_A_TOKEN)


def notes(trace):
    return [(note.flag, note.cut_short) for note in trace.notes]


def test_limits_are_read_as_people_write_them():
    limits = Limits(tokens="200k", cost=0.5, time="10m", calls=60)
    assert (limits.tokens, limits.cost, limits.time, limits.calls) == (200_000, 0.5, 600, 60)


def test_a_suite_may_write_its_cost_in_cents(tmp_path):
    suite = tmp_path / "suite.yaml"
    suite.write_text(
        "cases: [hi]\nmetrics: [latency]\ntarget:\n  command: [cat]\n  capture: true\n"
        "  limits: {tokens: 200k, cost: 0.50, time: 10m, calls: 60}\n"
    )
    assert load_suite(suite).target.limits == Limits(tokens=200_000, cost=0.5, time=600, calls=60)
    assert Limits(tokens="1.1M", cost=2).tokens == 1_100_000


@pytest.mark.parametrize(
    "bad",
    [
        {"tokens": 0},
        {"tokens": "lots"},
        {"calls": 1.5},
        {"calls": True},
        {"calls": -1},
        {"cost": 0},
        {"cost": True},
        {"cost": float("nan")},
        {"time": "soon"},
        {"steps": 3},
    ],
)
def test_a_limit_that_means_nothing_is_refused(bad):
    with pytest.raises(ValidationError):
        Limits(**bad)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"command": ["cat"], "limits": {"calls": 3}}, "Set `capture: true`"),
        ({"function": len, "capture": False, "limits": {"tokens": 3}}, "Set `capture: true`"),
        ({"http": "http://127.0.0.1:9", "limits": {"cost": 1}}, "only a limit on `time`"),
        (
            {"model": "openai/mock", "base_url": "http://127.0.0.1:9", "limits": {"cost": 1}},
            'price of "openai/mock" is not known',
        ),
    ],
)
def test_a_limit_that_cannot_hold_is_refused_before_any_call(settings, fix):
    with pytest.raises(InputError, match=fix):
        opened(settings)


def test_only_limits_that_are_given_change_the_fingerprint():
    plain, empty, short, long = (
        opened({"command": ["cat"], **more}).fingerprint
        for more in ({}, {"limits": {}}, {"limits": {"time": 1}}, {"limits": {"time": 2}})
    )
    assert plain == empty and len({plain, short, long}) == 3


@pytest.mark.parametrize(
    ("limits", "flag", "words"),
    [
        ({"calls": 3}, "call_limit", "3 model calls"),
        ({"tokens": 100}, "token_limit", "100 tokens"),
        ({"tokens": 120}, "token_limit", "120 tokens"),
        ({"cost": 100}, "cost_limit", "$100"),
    ],
)
async def test_a_tool_loop_ends_at_its_limit(provider, limits, flag, words):
    provider.script(*[replying(40)] * 10)
    trace = await played(agent(provider, **limits))
    assert (trace.status, notes(trace)) == ("ok", [(flag, True)])
    assert words in trace.cut_short.message
    assert len(provider.requests) == len(trace.model_calls) == len(trace.tool_calls) == 3


async def test_a_trial_within_its_limits_has_no_note(provider):
    provider.script(replying(40), replying(40, with_tool=False))
    trace = await played(agent(provider, calls=2, tokens=80, cost=80, time="1h"))
    assert (trace.answer, trace.notes) == ("Done", ())


async def test_an_answer_that_passes_the_limit_stands_and_says_so(provider):
    provider.script(replying(500, with_tool=False))
    trace = await played(agent(provider, tokens=100))
    assert (trace.answer, notes(trace)) == ("Done", [("token_limit", False)])


async def test_limits_cover_all_turns_and_not_the_simulated_user(provider):
    settings = agent(provider, calls=2) | {"user": model(provider)}
    trace = await played(settings, scenario("Hello", fields={"goal": "Chat for ever"}))
    assert (trace.turns_completed, notes(trace)) == (2, [("call_limit", True)])
    assert len(provider.requests) == 4


async def test_replies_without_token_counts_are_reported(provider):
    provider.script(Fault("no-usage"))
    trace = await played(agent(provider, tokens=100))
    assert notes(trace) == [("limit_not_enforced", False)]
    assert "1 model call gave no token counts" in trace.notes[0].message


async def test_time_ends_a_model_call_whose_usage_is_then_unknown(provider):
    provider.script(Fault("stall"))
    trace = await played(agent(provider, time=0.3))
    assert (trace.status, notes(trace)) == ("ok", [("time_limit", True)])
    assert trace.usage.input_tokens is None


async def test_waiting_for_a_rate_limit_is_not_the_systems_time(provider):
    await played(model(provider))  # Loading the HTTP library takes time too.
    provider.retry_after = 3
    provider.script(Fault("rate-limit"), "Done")
    trace = await played(agent(provider, time=2.5))
    assert (trace.answer, trace.notes) == ("Done", ())


async def test_time_ends_an_endpoint(provider):
    provider.script(Fault("stall"))
    trace = await played({"http": f"{provider.url}/chat/completions", "limits": {"time": 0.2}})
    assert notes(trace) == [("time_limit", True)] and trace.duration_ms >= 200


async def test_time_ends_a_function_that_blocks():
    released = threading.Event()
    trace = await played({"function": lambda text: released.wait(), "limits": {"time": 0.1}})
    released.set()
    assert (trace.status, notes(trace)) == ("ok", [("time_limit", True)])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_that_swallows_errors_and_loops_is_ended(provider, is_async):
    from openai import AsyncOpenAI, OpenAI

    client = (AsyncOpenAI if is_async else OpenAI)(base_url=provider.url, api_key="none")
    request = {"model": "gpt-6.1-sol", "messages": [{"role": "user", "content": "Again"}]}
    has_left = threading.Event()

    def blocking(text):
        try:
            while True:
                with contextlib.suppress(Exception):
                    client.chat.completions.create(**request)
        finally:
            has_left.set()

    async def waiting(text):
        try:
            while True:
                with contextlib.suppress(Exception):
                    await client.chat.completions.create(**request)
        finally:
            has_left.set()

    trace = await played({"function": waiting if is_async else blocking, "limits": {"calls": 4}})
    await until(has_left.is_set)
    assert (trace.status, notes(trace)) == ("ok", [("call_limit", True)])
    assert len(trace.model_calls) == len(provider.requests) == 4


async def test_a_function_that_apologises_for_a_refused_call_still_met_the_limit(provider):
    from openai import OpenAI

    def apologising(text):
        client = OpenAI(base_url=provider.url, api_key="none", max_retries=0)
        with contextlib.suppress(Exception):
            for _ in range(3):
                client.chat.completions.create(
                    model="m", messages=[{"role": "user", "content": text}]
                )
        return "Sorry"

    trace = await played({"function": apologising, "limits": {"calls": 2, "cost": 1}})
    assert notes(trace) == [("call_limit", True), ("limit_not_enforced", False)]
    assert "price is not known" in trace.notes[1].message


async def test_time_kills_a_command_and_keeps_its_events_and_files(tmp_path):
    event = '{"type": "tool_call", "name": "build", "arguments": {}}'
    script = f"echo $$ > {tmp_path}/pid; echo half > out.txt; echo '{event}'; sleep 600"
    settings = {"command": ["sh", "-c", script], "output": "events", "limits": {"time": 1.5}}
    trace = await played(settings, scenario("Build it", "Ship it"))
    assert (trace.turns_completed, notes(trace)) == (0, [("time_limit", True)])
    assert [call.name for call in trace.tool_calls] == ["build"]
    assert trace.workspace() == {"out.txt": b"half\n"}
    assert not survivors(tmp_path / "pid")


def test_the_default_timeout_gives_way_to_a_longer_limit_on_time():
    def timeout(**more):
        return opened({"command": ["cat"], **more}).system._settings.timeout

    assert timeout(limits={"time": "10m"}) > 600
    assert timeout(limits={"time": "10m"}, timeout=5) == 5


def test_the_state_is_graded_and_every_report_names_the_limit(provider, tmp_path, monkeypatch):
    def reply(request):
        name = "done.txt" if request.prompt == "finish" else "other.txt"
        return Say("Working", tools=[("write_file", {"path": name, "content": "x"})])

    provider.reply = reply
    suite = f"""
        cases: [{{id: a, input: finish}}, {{id: b, input: dawdle}}]
        target:
          model: openai/mock
          base_url: {provider.url}
          tools: [workspace]
          limits: {{calls: 2}}
        metrics: [METRIC]
    """
    state = "{file_exists: {path: done.txt}}"
    files = {"suite.yaml": suite.replace("METRIC", state)}
    write(tmp_path, files | {"answer.yaml": suite.replace("METRIC", "{regex: {pattern: Work}}")})
    monkeypatch.chdir(tmp_path)

    ran = fairtrial("run", "suite.yaml", "-o", "r.xml", "-o", "r.md", "-o", "r.html")
    counted, said = "2 met the limit on calls", "the trial met its limit of 2 model calls"
    assert f"1 of 2 passed ({counted})" in ran.out and said in ran.out
    for name in ("r.xml", "r.md", "r.html"):
        assert counted in (tmp_path / name).read_text()
    assert said in (tmp_path / "r.html").read_text()
    assert said in ET.parse(tmp_path / "r.xml").find(".//failure").text
    report = fairtrial("show", "latest", "--json").json
    assert report["variants"]["default"]["trials"]["flags"] == {"call_limit": 2}

    # What it said on the way through its tools is no answer.
    assert "0 of 2 passed" in fairtrial("run", "answer.yaml").out
