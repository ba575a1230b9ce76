"""One conversation, written in each format, gives the same trace and the same scores."""

import json

import pytest

from fairtrial.metrics import agent
from tests.support import logs
from tests.support.logs import FORMATS, QUESTION, REPLIES, trials_in, write_lines

# Worked out by hand from the conversation.
SCORES = [
    (agent.single_tool_call, {}, (2, 3)),
    (agent.tool_errors, {}, (2, 4)),
    (agent.recovery, {}, (1, 2)),
    (agent.loops, {"length": 2, "stuck": False}, (2, 4)),
    (agent.give_up, {}, (1, 2)),
    (agent.grounded_claims, {}, (2, 3)),
    (agent.order, {"first": "get_user", "then": "refund"}, (1, 1)),
    (agent.over_exploration, {"threshold": 0.7}, (1, 1)),
    (agent.clean_success, {}, (0, 1)),
]
WITHOUT_USAGE = {
    "openai chat",
    "a bare array of messages",
    "a message a line",
    "openai responses items",
    "anthropic messages",
    "tau-bench",
}


@pytest.mark.parametrize("name", FORMATS)
async def test_every_format_gives_the_same_scores(name, tmp_path):
    (trial,) = trials_in(write_lines(tmp_path / "log.jsonl", FORMATS[name]()))

    for detector, options, expected in SCORES:
        reading = await detector({"trace": trial.trace}, None, **options)
        needs_outcome = detector in (agent.over_exploration, agent.clean_success)
        needs_replies = detector is agent.single_tool_call
        if (needs_outcome and "tau" not in name) or (needs_replies and name == "codex stream"):
            assert reading is None
        else:
            assert (reading.numerator, reading.denominator) == expected, detector.__name__


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_calls_texts_and_tokens(name, tmp_path):
    (trial,) = trials_in(write_lines(tmp_path / "log.jsonl", FORMATS[name]()))
    trace = trial.trace

    calls = [call[1:] for _, calls in REPLIES for call in calls]
    assert [(call.name, call.arguments, call.result) for call in trace.tool_calls] == calls
    assert (trace.status, trace.answer) == ("ok", REPLIES[-1][0])
    assert trial.case.input == (None if name == "codex stream" else QUESTION)
    assert trial.case.place == f"{tmp_path / 'log.jsonl'}:1"
    tokens = (None, None) if name in WITHOUT_USAGE else (400, 40)
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == tokens


def test_an_exported_line_reads_back_as_the_same_trial(tmp_path):
    (trial,) = trials_in(write_lines(tmp_path / "log.jsonl", FORMATS["genai as otlp"]()))
    trace = {**json.loads(trial.trace.to_json()), "usage": trial.trace.usage.model_dump()}
    line = {"case": "q1", "variant": "new", "repeat": 2, "status": "ok", "input": {"a": 1}}
    line |= {"reference": "yes", "answer": trial.trace.answer, "scores": {}, "trace": trace}

    (again,) = trials_in(write_lines(tmp_path / "export.jsonl", [line]))

    assert again.trace == trial.trace
    assert (again.case.id, again.variant, again.repeat) == ("q1", "new", 2)
    assert (again.case.input, again.case.reference) == ({"a": 1}, "yes")


@pytest.mark.slow
def test_the_written_replies_fit_the_vendors_own_types():
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion
    from openai.types.responses import ResponseOutputItem
    from pydantic import TypeAdapter

    for exchange in logs.openai_exchanges():
        assert ChatCompletion.model_validate(exchange["response"]).usage.prompt_tokens == 100
    for exchange in logs.anthropic_exchanges():
        assert Message.model_validate(exchange["response"]["body"]).content
    for exchange in logs.responses_exchanges():
        assert TypeAdapter(list[ResponseOutputItem]).validate_python(exchange["response"]["output"])
