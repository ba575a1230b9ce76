"""An endpoint that streams is scored on what its events say, and never on how they are framed."""

import json

import pytest

from fairtrial.core.errors import AccessDenied
from tests.support.agents.playing import played, scenario
from tests.support.provider import BAD_STREAMS, Fault, Raw, Say
from tests.support.provider_streams import JSON_LINES, SSE, Streamed, sse

VENDORS = [
    "/chat/completions",
    "/responses",
    "/v1/messages",
    "/m:streamGenerateContent",
    "/api/chat",
]
LABELS = [SSE, JSON_LINES, "application/json", "text/plain", "application/octet-stream"]


@pytest.fixture
def ask(provider):
    async def play(*chunks, label=SSE, ending="close", case="hi", **settings):
        provider.reply = Streamed(chunks, label, ending)
        return await played({"http": f"{provider.root}/ask", "max_retries": 0, **settings}, case)

    return play


def vendor(provider, path, **settings):
    body = {"messages": "{messages}", "stream": True, "stream_options": {"include_usage": True}}
    return {"http": provider.root + path, "body": body, **settings}


def lines(*objects):
    return [json.dumps(each) + "\n" for each in objects]


def delta(text, reason=None, id="a", **more):
    choice = {"delta": {"role": "assistant", "content": text, **more}, "finish_reason": reason}
    return sse({"id": id, "choices": [choice]})


@pytest.mark.parametrize("path", VENDORS)
async def test_a_vendors_shape_needs_no_setting(provider, path):
    provider.reply = Say("It is sunny.", tools=[("weather", {"city": "Oslo"})])
    trace = await played(vendor(provider, path), "How is it?")
    assert (trace.answer, trace.usage.input_tokens, trace.usage.output_tokens) == (
        "It is sunny.", 3, 4,
    )  # fmt: skip
    assert [(c.name, c.arguments) for c in trace.tool_calls] == [("weather", {"city": "Oslo"})]
    assert 0 < trace.first_token_ms <= trace.duration_ms


@pytest.mark.parametrize("path", ["choices[0].delta.content", "choices.0.message.content"])
async def test_a_path_into_the_events_or_into_the_whole_reply_finds_the_answer(provider, path):
    settings = vendor(provider, VENDORS[0], answer=path, outputs={"usage": "usage"})
    trace = await played(settings, "no no no")
    assert (trace.answer, trace.usage.output_tokens) == ("no no no", 3)


@pytest.mark.parametrize("fault", [*BAD_STREAMS[:3], "truncated-json"])
@pytest.mark.parametrize("path", VENDORS)
async def test_a_vendors_broken_stream_is_no_answer(provider, path, fault):
    provider.script(Fault(fault))
    trace = await played(vendor(provider, path, max_retries=0), "one two three four")
    is_overloaded = fault == "stream-error" and path in VENDORS[2:4]
    assert (trace.status, trace.answer) == ("unavailable" if is_overloaded else "failed", None)


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize(
    "frame", [sse, lambda e: json.dumps(e) + "\r\n", json.dumps, lambda e: json.dumps(e, indent=1)]
)
async def test_events_are_known_whatever_the_content_type_says(ask, frame, label):
    chunks = [frame({"type": "token", "bit": text}) for text in ("Ja", ", ", "süß")]
    assert (await ask(*chunks, label=label, answer="bit")).answer == "Ja, süß"
    with pytest.raises(AccessDenied, match="`answer: bit`"):
        await ask(*chunks, label=label)


async def test_outputs_are_gathered_from_the_events(ask):
    trace = await ask(
        ": ping\n\n",
        sse({"text": "Searching"}, "status"),
        sse([{"text": "a"}], "sources"),
        sse({"text": "Yes", "chat": "c1", "cites": [1], "usage": {"input_tokens": 5}}, "token"),
        sse([{"text": "b"}], "sources"),
        sse({"text": ".", "chat": "c1", "cites": [1], "usage": {"output_tokens": 2}}, "token"),
        sse({"escalated": False}, "end"),
        answer="token.text",
        outputs={"contexts": "sources[].text", "missing": "other"}
        | {key: key for key in ("chat", "cites", "usage", "escalated")},
    )
    assert trace.output == {
        "answer": "Yes.", "contexts": ["a", "b"], "chat": "c1", "cites": [1], "escalated": False,
    }  # fmt: skip
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (5, 2)


async def test_a_condition_chooses_events_by_their_type(ask):
    events = [("thought", "Hm"), ("docs", ["d"]), ("text", "No"), ("thought", "Done")]
    trace = await ask(
        *(sse({"type": kind, "value": value}) for kind, value in events),
        answer="type == 'text' && value",
        outputs={"contexts": "type == 'docs' && value", "none": "type == 'other' && value"},
    )
    assert trace.output == {"answer": "No", "contexts": ["d"]}


@pytest.mark.parametrize(
    ("chunks", "answer"),
    [
        (
            [sse(t) for t in ("It", " is ", "4", "2", " ", "[1]", '"a"', "[DONE]")],
            'It is 42 [1]"a"',
        ),
        ([sse("4"), sse("2")], "42"),
        ([sse("a\nb"), sse("over", "end")], "a\nb"),
        ([sse({"run": 1}, "metadata"), sse('"a\\n"', "data"), sse('"b"', "data")], "a\nb"),
        (
            ['f:{"messageId":"m"}\n', '0:"Hel"\n', '0:"lo"\n', 'd:{"finishReason":"stop"}\n'],
            "Hello",
        ),
        (lines({"context": ["c"]}, {"answer": "Hel"}, {"answer": "lo"}), "Hello"),
        (lines({"answer": "1"}, {"answer": "1"}), "11"),
        (lines({"answer": "He"}, {"answer": "He is"}, {"answer": "He is"}), "He is"),
        (lines({"answer": "He"}, {"answer": " is"}, {"answer": "He is"}), "He is"),
        (lines({"answer": "1", "type": "delta"}, {"answer": "1", "type": "final"}), "1"),
        (lines({"answer": {"a": 1}}, {"answer": {"a": 1, "b": 2}}), {"a": 1, "b": 2}),
        (lines({"type": "tool", "error": "not found"}, {"answer": "No"}), "No"),
        ([delta("Looking."), delta("", "tool_calls"), delta("Found.", "stop", id="b")], "Found."),
        ([delta("a", "stop"), delta("b", "stop", id="b")], "ab"),
    ],
)
@pytest.mark.parametrize("label", [SSE, "text/plain"])
async def test_text_and_answer_keys_need_no_setting(ask, chunks, answer, label):
    assert (await ask(*chunks, label=label)).answer == answer


@pytest.mark.parametrize(
    "chunks",
    [
        ["Unframed ", "tokens"],
        [sse("Searching", "status"), sse("Yes", "token")],
        [sse("connected"), sse({"text": "Yes"})],
        [sse({"choices": ["a", "b"], "candidates": [{"name": "Ann"}]})],
    ],
)
async def test_a_stream_that_cannot_be_joined_stops_the_run(ask, chunks):
    with pytest.raises(AccessDenied, match="a stream of events"):
        await ask(*chunks)


@pytest.mark.parametrize(
    ("chunks", "ending", "said"),
    [
        ([sse({"t": "Yes"})], "reset", "connection was closed"),
        ([sse({"t": "Yes"}), 'data: {"t": "'], "close", "cut short"),
        ([*lines({"t": "Yes"}), '{"t": "'], "close", "cut short"),
        ([sse({"t": "Yes"}), sse('{"t": '), sse({"t": "."})], "close", "not valid JSON"),
        (lines({"t": "Yes", "done": False}), "close", "not done"),
        ([sse({"t": "Yes"}), sse("It crashed", "error")], "close", "It crashed"),
        ([sse({"t": "Yes"}), sse({"type": "error", "errorText": "Boom"})], "close", "Boom"),
        ([sse({"t": "Yes"}), sse({"type": "done", "error": "Boom"})], "close", "Boom"),
        (["data: It is\n\n", "data: \n\nParis\n\n", "data: .\n\n"], "close", "outside any event"),
        ([sse({"t": "Yes"}), "dat"], "close", "cut short"),
        ([sse({"other": "Yes"})], "close", 'nothing at "t"'),
        ([], "close", 'nothing at "t"'),
    ],
)
async def test_a_broken_stream_fails_the_trial_at_once(provider, ask, chunks, ending, said):
    trace = await ask(*chunks, ending=ending, answer="t", max_retries=2)
    assert (trace.status, trace.answer, len(provider.requests)) == ("failed", None, 1)
    assert said in trace.failures[0].message


async def test_a_stream_that_stalls_times_out(ask):
    assert (await ask(sse("Yes"), ending="stall", timeout=0.2)).status == "timeout"


@pytest.mark.parametrize("text", ["data: 5 rows", "event: Opera\ndate: May", "{a} {b}", "1:[a] b"])
async def test_plain_text_that_looks_a_little_like_events_stays_text(provider, text):
    provider.reply = Raw(200, text, {"Content-Type": "text/plain"})
    trace = await played({"http": provider.root})
    assert (trace.answer, trace.first_token_ms) == (text, None)


async def test_plain_text_can_stream_and_break_too(ask):
    trace = await ask(" ", 0.05, "Hel", "lo", label="text/plain")
    assert (trace.answer, trace.first_token_ms >= 45) == ("Hello", True)
    assert (await ask("Hel", label="text/plain", ending="reset")).status == "failed"
    assert (await ask('{"a', label="application/json", ending="reset")).status == "unavailable"


async def test_the_first_token_is_the_answers_and_the_first_turns(ask):
    chunks = sse({"status": "busy", "t": ""}), 0.05, sse({"t": "a"}), 0.05, sse({"t": "b"})
    trace = await ask(*chunks, answer="t", case=scenario("one", "two"))
    assert 45 <= trace.first_token_ms <= trace.duration_ms - 90


@pytest.mark.parametrize("after", [[], [": ping\n\n", 0.01, ": ping\n\n"]])
async def test_a_stream_that_stays_open_after_its_closing_mark_is_whole(ask, monkeypatch, after):
    monkeypatch.setattr("fairtrial.clients.connections._AFTER_DONE_SECONDS", 0.2)
    trace = await ask(delta("Lyon", "stop"), sse("[DONE]"), *after, ending="stall")
    assert (trace.status, trace.answer) == ("ok", "Lyon")


async def test_a_reply_that_follows_a_closing_mark_is_waited_for(ask, monkeypatch):
    monkeypatch.setattr("fairtrial.clients.connections._AFTER_DONE_SECONDS", 0.01)
    first = [delta("Let me look.", "tool_calls"), sse("[DONE]")]
    trace = await ask(*first, 0.1, delta("Lyon", "stop", id="b"), sse("[DONE]"))
    assert trace.answer == "Lyon"
