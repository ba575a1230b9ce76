import asyncio
import base64
import dataclasses
import datetime
import sys
import threading
from pathlib import Path

import anthropic
import numpy
import ollama
import openai
import pydantic
import pytest
from google import genai

from fairtrial.core.case import Case
from fairtrial.core.errors import AccessDenied, InputError, Unavailable
from fairtrial.core.trace import Trace
from fairtrial.core.usage import Usage
from fairtrial.targets.play import play
from tests.support.agents.playing import PNG, opened, played, scenario, with_image
from tests.support.provider_replies import Say


async def returning(value):
    return await played({"function": lambda _: value})


async def test_a_text_answer_gives_two_messages_and_claims_nothing_else():
    trace = await played({"function": str.upper}, "hello")
    assert [(m.role, m.text) for m in trace.messages] == [("user", "hello"), ("assistant", "HELLO")]
    assert (trace.status, trace.captured, trace.usage) == ("ok", ("message",), Usage())
    assert trace.started_at > 1e9
    assert trace.turns_completed is None


async def test_plain_functions_run_side_by_side_in_threads():
    together = threading.Barrier(3, timeout=60)
    target = opened({"function": lambda _: together.wait()})
    traces = await asyncio.gather(*(play(target, Case(input="x")) for _ in range(3)))
    assert sorted(trace.answer for trace in traces) == [0, 1, 2]


async def test_an_async_function_is_awaited_and_timed():
    async def slow(text):
        await asyncio.sleep(0.05)
        return text

    trace = await played({"function": slow}, "hi")
    assert trace.answer == "hi"
    assert trace.duration_ms >= 45


async def test_streamed_text_is_joined():
    async def chunks(text):
        for word in text.split():
            yield word

    assert (await played({"function": chunks}, "a b")).answer == "ab"
    assert (await played({"function": lambda text: (c for c in text)}, "a b")).answer == "a b"


async def test_params_let_two_variants_share_a_function():
    def repeat(text, times=1):
        return text * times

    twice, thrice = ({"function": repeat, "params": {"times": n}} for n in (2, 3))
    assert [(await played(each, "a")).answer for each in (twice, thrice)] == ["aa", "aaa"]
    assert opened(twice).fingerprint != opened(thrice).fingerprint


@pytest.mark.parametrize(
    ("function", "params"), [(lambda: 1, {}), (lambda a, b, /: 1, {}), (lambda a: 1, {"k": 3})]
)
def test_a_function_that_cannot_be_called_is_refused_before_the_run(function, params):
    with pytest.raises(InputError, match="cannot be called with a case's input"):
        opened({"function": function, "params": params})


async def test_images_arrive_as_data_urls_and_are_traced_by_hash():
    trace = await played({"function": lambda chat: chat[0]["content"][1]}, with_image("What?"))
    url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert trace.answer == {"type": "image_url", "image_url": {"url": url}}
    assert trace.blobs[trace.messages[0].images[0].blob] == PNG


async def test_a_function_cannot_change_the_case_for_the_next_trial():
    case = Case(input={"items": [1, 2]})
    answers = [(await played({"function": lambda o: o["items"].pop()}, case)).answer for _ in "ab"]
    assert answers == [2, 2]


class Found(pydantic.BaseModel):
    answer: str
    contexts: list[str]


@dataclasses.dataclass
class FoundToo:
    answer: str
    contexts: tuple


@pytest.mark.parametrize(
    "result",
    [{"answer": "a", "contexts": ["c"]}, Found(answer="a", contexts=["c"]), FoundToo("a", ("c",))],
)
async def test_an_object_adds_its_keys(result):
    assert (await returning(result)).output == {"answer": "a", "contexts": ["c"]}


async def test_an_object_without_an_answer_is_the_answer():
    trace = await returning({"city": "Zürich"})
    assert (trace.answer, trace.output["city"]) == ({"city": "Zürich"}, "Zürich")
    assert trace.messages[-1].text == '{"city": "Zürich"}'


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 900, "output_tokens": 5, "cache_read_tokens": 800},
        {"input_tokens": 100, "output_tokens": 5, "cache_read_input_tokens": 800},
        {"input_tokens": 900, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 800}},
        {
            "prompt_tokens": 900,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 800},
        },
    ],
)
async def test_usage_in_any_vendors_words_becomes_a_model_call(usage):
    trace = await returning({"answer": "a", "usage": usage})
    assert trace.usage == Usage(input_tokens=900, output_tokens=5, cache_read_tokens=800)
    assert trace.output == {"answer": "a"}


async def test_a_usage_key_that_counts_no_tokens_is_ordinary_output():
    trace = await returning({"drug": "x", "usage": "twice a day"})
    assert trace.answer == {"drug": "x", "usage": "twice a day"}
    assert "model_call" not in trace.captured


async def test_a_function_may_report_its_tool_calls():
    trace = await returning(
        {"answer": "a", "tool_calls": [{"name": "find", "arguments": {"q": 1}}]}
    )
    assert [(call.name, call.arguments) for call in trace.tool_calls] == [("find", {"q": 1})]
    assert "tool_call" in (await returning({"answer": "a", "tool_calls": []})).captured


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ((1, {2}), [1, [2]]),
        ({"answer": {1: datetime.date(2020, 1, 2)}}, {"1": "2020-01-02"}),
        ({"answer": numpy.array([0.5, 2])}, [0.5, 2.0]),
        (numpy.int64(3), 3),
        (Path("a"), "a"),
        (b"\xff", "b'\\xff'"),
        ({"answer": "\ud83d"}, "\ud83d"),
        (10**30, 10**30),
        (float("inf"), float("inf")),
        (None, None),
    ],
    ids=lambda value: ascii(value),
)
async def test_what_is_scored_equals_what_is_stored(value, stored):
    trace = await returning(value)
    assert trace.status == "ok"
    assert trace.answer == Trace.from_json(trace.to_json()).answer == stored


async def test_a_result_that_holds_itself_fails_the_trial():
    circle = []
    circle.append(circle)
    assert (await returning(circle)).status == "failed"


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("statement", "said"),
    [
        ("json.loads('x')", "JSONDecodeError"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("raise asyncio.CancelledError", "CancelledError"),
        ("raise TimeoutError('of its own')", "TimeoutError: of its own"),
    ],
)
async def test_any_exception_fails_the_trial_and_names_the_users_line(
    tmp_path, kind, statement, said
):
    (tmp_path / "app.py").write_text(f"import asyncio, json, sys\n{kind} run(x):\n  {statement}\n")
    trace = await played({"function": "app.py:run"}, folder=tmp_path)
    assert trace.status == "failed"
    assert trace.failures[0].message.startswith(f"run raised {said}")
    assert trace.failures[0].message.endswith("(app.py:3)")


async def test_a_function_that_cancels_its_own_task_fails_only_its_trial():
    async def quits(_):
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    assert (await played({"function": quits})).status == "failed"


async def test_a_hung_function_times_out_even_if_it_ignores_cancellation():
    release = threading.Event()

    async def stubborn(_):
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            await asyncio.to_thread(release.wait)

    for function in (lambda _: release.wait(), stubborn):
        trace = await played({"function": function, "timeout": "50ms"})
        assert (trace.status, trace.failures[0].kind) == ("timeout", "timeout")
    release.set()


async def test_cancelling_the_trial_cancels_the_function_and_gives_no_trace():
    started, ended = asyncio.Event(), asyncio.Event()

    async def waits(_):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            ended.set()

    trial = asyncio.create_task(played({"function": waits}))
    await started.wait()
    trial.cancel()
    with pytest.raises(asyncio.CancelledError):
        await trial
    await ended.wait()


async def test_a_function_can_say_that_its_provider_is_away():
    def raising(_, error):
        raise error

    away = await played({"function": raising, "params": {"error": Unavailable("down")}})
    assert away.status == "unavailable"
    with pytest.raises(AccessDenied):
        await played({"function": raising, "params": {"error": AccessDenied("bad key")}})


def test_the_fingerprint_follows_the_whole_file_and_not_the_timeout(tmp_path):
    def fingerprint(greeting, **more):
        (tmp_path / "bot.py").write_text(f"WORD = {greeting!r}\ndef run(x):\n  return WORD\n")
        return opened({"function": "bot.py:run", **more}, tmp_path).fingerprint

    assert fingerprint("hi") == fingerprint("hi", timeout=5) != fingerprint("hello")


def test_two_functions_from_one_factory_have_different_fingerprints():
    def saying(word):
        return opened({"function": lambda _: word}).fingerprint

    assert saying("a") == saying("a") != saying("b")


def test_a_case_without_input_is_refused_with_its_place():
    with pytest.raises(InputError, match=r"q\.csv:4: this case has no input"):
        opened({"function": str}).check(Case(place="q.csv:4"))


async def test_in_a_scenario_it_is_given_the_history():
    trace = await played(
        {"function": lambda chat: "+".join(m["content"] for m in chat)}, scenario("a", "b")
    )
    assert [m.text for m in trace.messages] == ["a", "a", "b", "a+a+b"]
    assert (trace.turns_completed, trace.captured) == (2, ("message",))


async def test_it_gets_the_workspace_and_session_if_it_asks():
    def agent(chat, workspace, session):
        (workspace / chat[-1]["content"]).write_text(session)
        return "done"

    trace = await played({"function": agent}, scenario("a", "b"))
    session = trace.metadata["session"].encode()
    assert trace.workspace() == {"a": session, "b": session}


def test_files_that_it_could_not_see_are_refused():
    with pytest.raises(InputError, match="parameter named `workspace`"):
        opened({"function": str}).check(scenario("a", files={"a": ""}))


async def test_usage_told_in_only_some_turns_makes_the_total_unknown():
    def agent(chat):
        return {"answer": "a", "usage": {"input_tokens": 5}} if len(chat) == 1 else sys.exit()

    trace = await played({"function": agent}, scenario("a", "b"))
    assert (trace.through_turn(1).usage.input_tokens, trace.usage.input_tokens) == (5, None)


async def test_each_call_gets_its_own_params_but_shares_a_client():
    client, clients = threading.Lock(), []

    def appends(text, stop, options, client):
        stop.append(text)
        options["seen"].append(text)
        clients.append(client)
        return [stop, options["seen"]]

    params = {"stop": [], "options": {"seen": []}, "client": client}
    target = opened({"function": appends, "params": params})
    answers = [(await play(target, Case(input=text))).answer for text in "ab"]
    assert answers == [[["a"], ["a"]], [["b"], ["b"]]]
    assert clients == [client, client]


@pytest.mark.parametrize("wrap", [str, lambda text: {"answer": text, "contexts": []}])
async def test_reasoning_is_kept_beside_the_answer(wrap):
    trace = await returning(wrap("<think>Could be Nice. No.</think>Lyon"))
    assert (trace.answer, trace.output.get("answer", "Lyon")) == ("Lyon", "Lyon")
    assert (trace.messages[-1].text, trace.messages[-1].reasoning) == ("Lyon", "Could be Nice. No.")


async def test_each_turn_keeps_its_own_keys_even_if_a_later_one_fails():
    def search(chat):
        said = chat[-1]["content"]
        return {"a": {"answer": "1", "contexts": ["A"]}, "b": "2", "c": {"answer": "3", "k": 1}}[
            said
        ]

    trace = Trace.from_json((await played({"function": search}, scenario(*"abcd"))).to_json())
    assert [trace.through_turn(turn).output for turn in (1, 2, 3, 4)] == [
        {"answer": "1", "contexts": ["A"]},
        {},
        {"answer": "3", "k": 1},
        {},
    ]


def whole_reply(sdk, root):
    hello = [{"role": "user", "content": "Hello"}]
    if sdk == "anthropic":
        with anthropic.Anthropic(base_url=root, api_key="k") as client:
            return client.messages.create(model="m", max_tokens=9, messages=hello)
    if sdk == "gemini":
        with genai.Client(api_key="k", http_options={"base_url": root}) as client:
            return client.models.generate_content(model="m", contents="Hello")
    if sdk == "ollama":
        with ollama.Client(root) as client:
            return client.chat("m", hello)
    with openai.OpenAI(base_url=f"{root}/v1", api_key="k") as client:
        if sdk == "responses":
            return client.responses.create(model="m", input="Hello")
        return client.chat.completions.create(model="m", messages=hello)


@pytest.mark.parametrize("sdk", ["chat", "responses", "anthropic", "gemini", "ollama"])
async def test_of_an_sdks_whole_reply_the_text_is_the_answer(provider, sdk):
    provider.script("Lyon", Say("On it.", tools=[("refund", {"all": True})]))
    settings = {"function": whole_reply, "params": {"root": provider.root}, "capture": False}
    answered, called = await played(settings, sdk), await played(settings, sdk)
    assert (answered.answer, called.answer) == ("Lyon", "On it.")
    assert "tool_call" not in answered.captured
    assert [(call.name, call.arguments) for call in called.tool_calls] == [
        ("refund", {"all": True})
    ]


async def test_thinking_blocks_are_no_part_of_a_replys_answer():
    content = [{"type": "thinking", "thinking": "Nice?"}, {"type": "text", "text": "Lyon"}]
    assert (await returning({"role": "assistant", "content": content})).answer == "Lyon"


async def test_an_object_with_no_text_fails_and_is_named():
    trace = await returning(threading.local())
    assert trace.status == "failed"
    assert "no text to score (_thread._local)" in trace.failures[0].message
