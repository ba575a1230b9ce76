"""Streams are split into events, and joined into the reply that would have come whole."""

import importlib
import json
import re

import pytest

from fairtrial.clients.streams.events import is_stream
from fairtrial.clients.streams.stream import Stream
from fairtrial.clients.wire import gemini, openai_chat
from tests.support.provider import Say
from tests.support.provider_replies import format_at
from tests.support.provider_streams import sse, streamed

PATHS = {
    "openai_chat": "/chat/completions",
    "openai_responses": "/responses",
    "anthropic": "/v1/messages",
    "gemini": ":streamGenerateContent",
    "ollama": "/api/chat",
}
SAID = Say("Zürich is\n\nnear 湖.", tools=[("add", {"a": 1, "b": "é"}), ("now", {})])


def join(*chunks):
    stream = Stream()
    for chunk in chunks:
        stream.feed(chunk.encode() if isinstance(chunk, str) else chunk)
    return stream.join()


def sample(shape, fault=None):
    """A whole reply, and the bytes of its stream."""
    request = {"messages": ["a b c"], "stream_options": {"include_usage": True}}
    whole = format_at(PATHS[shape])(request, SAID, None)
    return whole, "".join(streamed(PATHS[shape], request, whole, fault).chunks).encode()


@pytest.mark.parametrize("shape", PATHS)
def test_a_stream_joins_to_the_whole_reply_however_its_bytes_are_split(shape):
    whole, body = sample(shape)
    wire = importlib.import_module(f"fairtrial.clients.wire.{shape}")
    if shape == "openai_chat":
        del whole["choices"][0]["message"]["refusal"]
    for chunks in ([body], [body[at : at + 1] for at in range(len(body))]):
        joined = join(*chunks)
        assert (joined.shape, joined.closed, joined.error) == (shape, True, None)
        assert wire.read(joined.body) == wire.read(whole)


@pytest.mark.parametrize("shape", PATHS)
@pytest.mark.parametrize("fault", ["stream-cut", "stream-error", "truncated-json"])
def test_a_broken_stream_is_not_closed_or_has_an_error(shape, fault):
    joined = join(sample(shape, fault)[1])
    assert joined.error if fault == "stream-error" else not joined.closed


def chat(*deltas, reason="stop", **last):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], **last})
    return [sse(event) for event in events]


def call(name=None, arguments="", **rest):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **rest}]}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_server_sent_events_are_read_as_the_standard_says(newline):
    body = (
        "\ufeff: hello\nid: 1\nevent: note\ndata:a\ndata\ndata:  b\u2028\n\nretry: 9\n\ndata: 1\n\n"
    )
    events = join(body.replace("\n", newline)).events
    assert [(e.name, e.text, e.data) for e in events] == [
        ("note", "a\n\n b\u2028", None),
        ("", "1", 1),
    ]


@pytest.mark.parametrize(
    "deltas",
    [
        # By index, and interleaved.
        [
            call("f", index=0, id="a"),
            call("f", index=1, id="b"),
            call(None, "{}", index=0),
            call(None, "[]", index=1),
        ],
        # With no index, or always the same one.
        [call("f", "{", id="a"), call(None, "}"), call("f", "[]", id="b")],
        [call("f", "{}", index=0, id="a"), call("f", "[]", index=0, id="b")],
        # With the id and the name on every fragment.
        [
            call("f", "{", index=0, id="a"),
            call("f", "}", index=0, id="a"),
            call("f", "[]", index=1, id="b"),
        ],
    ],
)
def test_fragments_of_tool_calls_are_told_apart(deltas):
    calls = join(*chat(*deltas)).body["choices"][0]["message"]["tool_calls"]
    assert [(c["id"], *c["function"].values()) for c in calls] == [
        ("a", "f", "{}"),
        ("b", "f", "[]"),
    ]


def test_thinking_is_kept_apart_from_the_answer():
    def detail(**piece):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **piece}]}

    thought = {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]}
    deltas = detail(text="a"), detail(text="b"), detail(signature="s"), thought
    body = join(*chat(*deltas, {"content": "1"}, {"content": "2"})).body
    message = body["choices"][0]["message"]
    assert message["reasoning_details"] == detail(text="ab", signature="s")["reasoning_details"]
    assert openai_chat.read(body).text == "12"


def test_usage_outlives_a_later_chunk_and_is_found_in_groqs_place():
    usage = {"prompt_tokens": 3}
    later = sse({"choices": [], "usage": None})
    assert join(*chat({"content": "a"}, usage=usage), later).body["usage"] == usage
    assert join(*chat({"content": "a"}, x_groq={"usage": usage})).body["usage"] == usage


def test_the_output_of_a_message_that_broke_off_is_not_counted():
    assert "output_tokens" not in join(sample("anthropic", "stream-cut")[1]).body["usage"]


@pytest.mark.parametrize(
    "error",
    [
        'error: {"message": "No"}\n\n',
        sse({"message": "No"}, "error"),
        '{\n  "error": {\n    "message": "No"\n  }\n}\n',
    ],
)
def test_an_error_is_seen_however_it_is_framed(error):
    assert join(chat({"content": "a"})[0], error, "\n", sse("[DONE]")).error == {"message": "No"}


def test_geminis_array_is_a_stream_too():
    whole, body = sample("gemini")
    listed = json.dumps([event.data for event in join(body).events], indent=1)
    assert is_stream("application/json", listed.encode())
    assert gemini.read(join(listed).body) == gemini.read(whole)


@pytest.mark.parametrize("shape", PATHS)
def test_a_stream_cut_at_any_byte_is_closed_only_if_the_reply_is_whole(shape):
    whole, body = sample(shape)
    wire = importlib.import_module(f"fairtrial.clients.wire.{shape}")
    for end in range(0, len(body), 7):
        if (joined := join(body[:end])).closed:
            reply = wire.read(joined.body)
            assert (reply.text, reply.tool_requests) == (SAID.text, wire.read(whole).tool_requests)


@pytest.mark.parametrize("shape", PATHS)
def test_no_damage_to_an_event_makes_joining_raise(shape):
    body = sample(shape)[1]
    for value in re.finditer(rb'(?<=": )("[^"]*"|\d+|\{\}|\[\]|null)', body):
        join(body[: value.start()], b'[1, {"a": null}]', body[value.end() :])
