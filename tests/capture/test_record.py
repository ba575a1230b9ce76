import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairtrial import (
    EvalContext,
    InputError,
    JudgeClient,
    current_recording,
    evaluate,
    flush_recordings,
    read_traces,
    record,
    record_tool,
    score,
)
from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.errors import CallFailed, Unavailable
from fairtrial.metrics.ask import YesOrNo, ask
from tests.support.provider import Fault, Provider, Raw, Say

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def provider():
    with Provider(retry_after=0) as running:
        yield running


@pytest.fixture
async def client(provider):
    price = {"input": 1e6, "output": 2e6}
    settings = ModelSettings(model="openai/mock", base_url=provider.url, price=price, max_retries=1)
    opened = ModelClient(settings, api_key="x")
    yield opened
    await opened.aclose()


def asking(text):
    return Request([ChatMessage("user", text)])


@record_tool
def add(a, b):
    return a + b


async def test_a_tool_loop_is_one_trial_with_totals_over_all_calls(provider, client):
    provider.script(Say(tools=[("add", {"a": 2, "b": 3})]), "It is five")
    async with record(tool="maths", scenario="sum", setup_context="a quiz") as recording:
        messages = [ChatMessage("user", "Add them up")]
        first = await client.chat(Request(messages))
        (wanted,) = first.tool_requests
        result = ChatMessage("tool", str(add(2, b=3)), answers=wanted)
        second = await client.chat(Request([*messages, first.as_message(), result]))

    trial, trace = recording.trial, recording.trace
    assert (trial.case.id, trial.variant, trial.case.input) == ("maths_sum", "mock", "Add them up")
    assert trial.case.metadata == {"tool": "maths", "scenario": "sum"}
    assert (trace.status, trace.answer, len(trace.model_calls)) == ("ok", "It is five", 2)
    (call,) = trace.tool_calls
    assert (call.name, call.arguments, call.result) == ("add", {"a": 2, "b": 3}, "5")
    given = first.usage.input_tokens + second.usage.input_tokens
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (given, 4)
    assert trace.usage.cost_usd == pytest.approx(given + 2 * 4)


async def test_concurrent_tasks_do_not_mix(client):
    async def one(number):
        async with record(scenario=f"n{number}") as recording:
            await client.chat(asking(f"{number} + 0"))
            await asyncio.sleep(0)
            add(number, 1)
        return recording.trace

    for number, trace in enumerate(await asyncio.gather(*map(one, range(20)))):
        assert [message.text for message in trace.messages] == [f"{number} + 0", str(number)]
        assert [call.result for call in trace.tool_calls] == [str(number + 1)]


def test_threads_that_share_a_decorated_function_do_not_mix():
    all_inside = threading.Barrier(8)

    @record(tool="sums")
    def work(number):
        current_recording().intent = f"add one to {number}"
        all_inside.wait(60)
        return add(number, 1)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(1, 9))
    flush_recordings(60)
    trials = list(read_traces(".fairtrial/recordings.jsonl"))
    assert len({trial.case.id for trial in trials}) == 8
    for trial in trials:
        (call,) = trial.trace.tool_calls
        assert trial.case.input == f"add one to {call.arguments['a']}"
        assert trial.trace.answer == call.arguments["a"] + 1


def test_a_pools_jobs_are_recorded_with_or_without_the_context():
    with record() as recording, ThreadPoolExecutor(1) as pool:
        pool.submit(add, 1, 1).result()
        pool.submit(contextvars.copy_context().run, add, 2, 2).result()
        pool.submit(recording.add_tool_call, "note", {}, "no", is_error=True).result()
    calls = [(call.result, call.is_error) for call in recording.trace.tool_calls]
    assert calls == [("2", False), ("4", False), ("no", True)]


async def test_a_decorated_coroutine_gives_its_answer_and_other_keys():
    seen = []

    @record(intent="Where?")
    async def answer():
        seen.append(current_recording())
        return {"answer": "Paris", "contexts": ["It is in Paris."]}

    assert (await answer())["answer"] == "Paris"
    assert seen[0].trace.output == {"answer": "Paris", "contexts": ["It is in Paris."]}
    assert seen[0].trace.usage.input_tokens is None
    assert current_recording() is None


class APITimeoutError(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("the timeout setting is wrong"), "failed"),
        (TimeoutError(), "timeout"),
        (APITimeoutError("slow"), "timeout"),
        (Unavailable("down"), "unavailable"),
        (KeyboardInterrupt(), "failed"),
        (asyncio.CancelledError(), "failed"),
        (SystemExit(0), "ok"),
    ],
)
def test_an_exception_is_recorded_and_raised_again(error, status):
    with pytest.raises(type(error)) as raised, record() as recording:
        add(1, 2)
        raise error
    assert raised.value is error
    assert (recording.trace.status, len(recording.trace.tool_calls)) == (status, 1)
    assert len(recording.trace.failures) == (status != "ok")


async def test_every_failure_is_kept_once(provider, client):
    provider.script(Fault("server-error"), "fine", Fault("context-length"))
    with pytest.raises(CallFailed), record() as recording:
        await client.chat(asking("one"))
        await client.chat(asking("two"))
    failures = [(one.kind, one.recovered) for one in recording.trace.failures]
    assert failures == [("unavailable", True), ("error", False)]
    assert recording.trace.status == "failed"


async def test_a_failed_call_that_the_application_answers_for_is_recovered(provider, client):
    provider.script(Fault("context-length"))
    with record() as recording:
        try:
            await client.chat(asking("long"))
        except CallFailed:
            recording.set_answer("Please ask less.")
    assert (recording.trace.status, recording.trial.variant) == ("ok", "mock")
    assert [failure.recovered for failure in recording.trace.failures] == [True]


async def test_a_call_that_never_ended_makes_the_totals_unknown(provider, client):
    provider.script("fine", Fault("stall"))
    with pytest.raises(TimeoutError), record() as recording:
        await client.chat(asking("one"))
        await asyncio.wait_for(client.chat(asking("two")), 0.2)
    assert (recording.trace.status, len(recording.trace.model_calls)) == ("timeout", 2)
    assert recording.trace.usage.input_tokens is None


async def test_a_model_called_inside_a_tool_is_a_sub_agent(client):
    @record_tool(name="research")
    async def look_up(topic):
        return (await client.chat(asking(topic))).text

    with record() as recording:
        await look_up("owls")
    (tool,), (model,) = recording.trace.tool_calls, recording.trace.model_calls
    assert (model.agent, model.parent) == ("research", tool.id)


def test_a_tools_error_is_its_result_and_does_not_fail_the_trace():
    with record() as recording, pytest.raises(TypeError):
        add(1, "x")
    (call,) = recording.trace.tool_calls
    assert call.is_error and call.result.startswith("TypeError")
    assert recording.trace.status == "ok"


def test_awkward_values_neither_raise_nor_change_afterwards():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    ring, items = [], [1]
    ring.append(ring)
    with record(intent="\ud800") as recording:
        recording.add_tool_call("odd", ring, Hostile())
        add(items, [float("nan")])
        items.append(2)
        recording.set_answer(b"\xff")
    assert recording.trace.tool_calls[1].arguments["a"] == [1]
    flush_recordings(60)
    (trial,) = read_traces(".fairtrial/recordings.jsonl")
    assert len(trial.trace.tool_calls) == 2


def test_a_recording_inside_another_is_seen_by_both():
    with record() as outer:
        with record() as inner:
            add(1, 1)
        add(2, 2)
    assert (len(outer.trace.tool_calls), len(inner.trace.tool_calls)) == (2, 1)


async def test_judges_calls_made_while_scoring_are_left_out(provider):
    provider.reply = '{"reason": "so it is", "label": "yes"}'

    async def by_hand(item, ctx):
        return (await ctx.client.chat_json("Judge.", "Is it?"))["label"] == "yes"

    async with JudgeClient("openai/judge", base_url=provider.url, api_key="x") as judge:
        with record() as scoring:
            await ask(EvalContext(client=judge, runs=1), "Is {{ a }} so?", YesOrNo, {"a": "it"})
            evaluate([{"input": "q", "answer": "a"}], None, [by_hand], judge=judge)
        with record() as application:
            await judge.chat_json("Extract.", "Some text")
    assert len(provider.requests) == 3
    assert (len(scoring.trace.model_calls), len(application.trace.model_calls)) == (0, 1)


def test_the_log_is_scored_with_scenarios_as_cases_and_their_context(project):
    for variant, answer in [("old", "Lyon"), ("new", "Paris"), ("new", "Paris")]:
        labels = {"tool": "quiz", "scenario": "capital", "setup_context": "France"}
        with record(**labels, variant=variant, intent="Capital?", reference="Paris") as recording:
            recording.set_answer(answer)
    flush_recordings(60)

    def has_context(item):
        return item["setup_context"] == "France"

    run = score(".fairtrial/recordings.jsonl", ["exact", has_context])
    means = {name: one.metrics["exact"].value for name, one in run.variants.items()}
    assert means == {"old": 0, "new": 1}
    assert run.variants["new"].metrics["has_context"].value == 1
    assert [trial.case.id for trial in run.trials()] == ["quiz_capital"] * 3
    assert (project / ".fairtrial/.gitignore").exists()


def test_misuse_is_explained(project):
    with pytest.raises(InputError, match="is a generator"):
        record()(lambda: (yield))
    with pytest.raises(InputError, match="takes no span processor"):
        record(tracer_provider="mine")
    with record(to=False) as recording, pytest.raises(InputError, match="has not ended"):
        _ = recording.trace
    with pytest.raises(InputError, match="already used"), recording:
        pass
    flush_recordings(60)
    assert not (project / ".fairtrial").exists()


def test_an_sdks_rate_limit_is_an_outage_and_not_the_applications_failure(provider):
    openai = pytest.importorskip("openai")
    provider.reply = Raw(429, {"error": {"message": "Slow down"}})
    with (
        openai.OpenAI(base_url=f"{provider.root}/v1", api_key="x", max_retries=0) as sdk,
        pytest.raises(openai.RateLimitError),
        record() as recording,
    ):
        sdk.chat.completions.create(model="m", messages=[])
    assert recording.trace.status == "unavailable"
