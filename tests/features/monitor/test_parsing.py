import json
import re
from contextlib import closing

import pytest

from fairtrial.capture.redaction import Redactor
from fairtrial.core.case import Case
from fairtrial.core.trace import Trace
from fairtrial.features.monitor.intake import Parsed, Parser
from fairtrial.features.monitor.tail import Line
from fairtrial.logs.settings import LogSource
from tests.support.following import chat


def parsed(*records, hook=None, **source):
    """With any spans gathered into one trace."""
    texts = (each if isinstance(each, str) else json.dumps(each) for each in records)
    lines = [Line("log", number, text.encode()) for number, text in enumerate(texts, 1)]
    with closing(Parser(LogSource(path="log", **source), hook and Redactor(hook))) as parser:
        batch: Parsed = parser.lines(lines)
        if batch.spans:
            parser.whole_trace(batch, [span.body for span in batch.spans])
    return batch


def answers(batch):
    return [Trace.from_json(arrival.trace).answer for arrival in batch.arrivals]


def span(**attributes):
    said = [{"role": "assistant", "parts": [{"type": "text", "content": "Call 5551234567"}]}]
    attributes |= {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(said)}
    return {"context": {"trace_id": "a1", "span_id": "b2"}, "attributes": attributes}


def test_a_proxys_exchange_is_a_trace_and_its_model_is_metadata():
    request = {"model": "small", "messages": [{"role": "user", "content": "Hi"}]}
    response = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}]}
    batch = parsed({"request": request, "response": response})
    assert answers(batch) == ["Hello"]
    assert Case.from_json(batch.arrivals[0].case).metadata == {"variant": "small"}


def test_fields_name_the_parts_of_a_record_after_a_byte_order_mark():
    batch = parsed('\ufeff{"q": "Hi", "a": "Hello"}\r\n', fields={"input": "q", "answer": "a"})
    assert answers(batch) == ["Hello"]


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ("{oops", "not JSON"),
        ({"weather": "fine"}, "not a known log format"),
        ({"role": "user", "content": "Hi"}, "one part of a session"),
        (chat(1, usage={"input_tokens": 10**30, "output_tokens": 1}), "impossibly large"),
    ],
)
def test_a_bad_line_is_counted_and_located_and_the_next_is_read(record, problem):
    batch = parsed(record, chat(2))
    assert (answers(batch), batch.counts["", "unreadable"]) == (["good"], 1)
    assert batch.problems[0].startswith("log:1:") and problem in batch.problems[0]


@pytest.mark.parametrize("record", [span(), chat(1, "Call 5551234567")])
def test_a_hook_that_hides_everything_leaves_the_structure(record):
    assert answers(parsed(record, hook=lambda _: "hidden")) == ["hidden"]


def test_a_hook_sees_long_numbers_and_conversations_stay_apart():
    def hook(text):
        return re.sub(r"\d+", "#", text)

    one, other = (
        parsed(span(**{"session.id": name, "phone": 5551234567}), hook=hook)
        for name in ("user-1", "user-2")
    )
    assert answers(one) == ["Call #"]
    assert "5551234567" not in one.spans[0].body and "user-1" not in one.spans[0].body
    assert len({None, one.arrivals[0].group, other.arrivals[0].group}) == 3
