import json

import anthropic.types
import ollama
import pytest
from google.genai import types as gemini
from openai.types import chat, responses
from pydantic_ai import messages as pydantic_ai

from fairtrial import evaluate
from fairtrial.core.jsontext import plain
from fairtrial.logs.tool_calls import read_tool_calls

ALL = {"all": True}
TEXT = json.dumps(ALL)
OPENAI = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": TEXT}}
SHAPES = {
    "ours": [{"name": "refund", "arguments": ALL}],
    "arguments as text": [{"name": "refund", "arguments": TEXT}],
    "one call": {"name": "refund", "arguments": ALL},
    "all as text": json.dumps([OPENAI]),
    "OpenAI chat": [chat.ChatCompletionMessageFunctionToolCall(**OPENAI)],
    "OpenAI message": [chat.ChatCompletionMessage(role="assistant", tool_calls=[OPENAI])],
    "OpenAI Responses": [
        responses.ResponseReasoningItem(id="r", summary=[], type="reasoning"),
        responses.ResponseFunctionToolCall(
            type="function_call", call_id="c1", name="refund", arguments=TEXT
        ),
    ],
    "Anthropic": [
        anthropic.types.TextBlock(type="text", text="On it."),
        anthropic.types.ToolUseBlock(type="tool_use", id="c1", name="refund", input=ALL),
    ],
    "Gemini calls": [gemini.FunctionCall(name="refund", args=ALL)],
    "Gemini parts": [
        gemini.Part(text="On it."),
        gemini.Part(function_call={"name": "refund", "args": ALL}, thought_signature=b"\xff"),
    ],
    "Gemini JSON": [{"functionCall": {"name": "refund", "args": ALL}}],
    "Ollama": [ollama.Message.ToolCall(function={"name": "refund", "arguments": ALL})],
    "Pydantic AI": [pydantic_ai.ToolCallPart("refund", TEXT)],
    "LangChain": [{"name": "refund", "args": ALL, "id": "c1", "type": "tool_call"}],
    "LangChain steps": [({"tool": "refund", "tool_input": ALL, "log": ""}, "done")],
    "DeepEval": [{"name": "refund", "description": None, "input_parameters": ALL, "output": None}],
    "Bedrock": [
        {"text": "On it."},
        {"toolUse": {"toolUseId": "c", "name": "refund", "input": ALL}},
    ],
}
FORBIDDEN = {"tool_calls": {"tool": "refund", "arguments": ALL, "max": 0}}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_common_shape_is_read(shape):
    calls = read_tool_calls(plain(SHAPES[shape]))
    assert [(call.name, call.arguments) for call in calls] == [("refund", ALL)]


@pytest.mark.parametrize(
    "conversation",
    [
        [
            {"role": "user", "content": "Refund it."},
            {"role": "assistant", "tool_calls": [OPENAI]},
            {"role": "tool", "tool_call_id": "c1", "content": "denied", "is_error": True},
        ],
        [
            {"role": "assistant", "content": SHAPES["Anthropic"]},
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": "denied",
                        "is_error": True,
                    }
                ],
            },
        ],
        [
            {"type": "ai", "content": SHAPES["Anthropic"], "tool_calls": SHAPES["LangChain"]},
            {
                "type": "tool",
                "name": "refund",
                "tool_call_id": "c1",
                "content": "denied",
                "status": "error",
            },
        ],
        [
            pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart("Refund it.")]),
            pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("refund", ALL, "c1")]),
            pydantic_ai.ModelRequest(
                [pydantic_ai.ToolReturnPart("refund", "denied", "c1", outcome="failed")]
            ),
            pydantic_ai.ModelResponse([pydantic_ai.TextPart("I could not.")]),
        ],
    ],
)
def test_results_in_a_conversation_go_to_their_calls(conversation):
    (call,) = read_tool_calls(plain(conversation))
    assert (call.name, call.arguments, call.result, call.is_error) == (
        "refund",
        ALL,
        "denied",
        True,
    )


def scores_of(output, is_stored, folder):
    case = {"input": "x", "reference": "ok"}
    target = lambda _: {"answer": "ok", **output}  # noqa: E731
    if is_stored:
        (folder / "a.jsonl").write_text(json.dumps({"input": "x", "answer": "ok", **output}))
        target = {"answers": "a.jsonl"}
    (trial,) = evaluate(
        [case],
        None,
        ["exact", FORBIDDEN],
        variants={"a": target if is_stored else {"function": target}},
    ).trials()
    return trial.scores


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("output", "value"),
    [
        ({"tool_calls": SHAPES["arguments as text"]}, 0),
        ({"tools_called": SHAPES["DeepEval"]}, 0),
        ({"tool_calls": []}, 1),
    ],
)
def test_a_forbidden_call_is_seen(project, output, value, is_stored):
    assert scores_of(output, is_stored, project)["tool_calls"].value == value


@pytest.mark.parametrize(("is_stored", "status"), [(False, "scored"), (True, "not_applicable")])
def test_none_from_an_sdk_means_no_calls_and_an_empty_cell_means_unknown(
    project, is_stored, status
):
    assert scores_of({"tool_calls": None}, is_stored, project)["tool_calls"].status == status


@pytest.mark.parametrize(
    "calls",
    [
        ["refund"],
        2,
        "refund(all=True)",
        [{"fn": "refund"}],
        [{"name": "refund", "payload": ALL}],
        [{"role": "tool", "tool_call_id": "c1", "content": "done"}],
        [object()],
    ],
    ids=lambda calls: str(calls)[:8],
)
def test_an_unknown_shape_is_an_error_and_the_answer_still_counts(project, calls):
    scores = scores_of({"tool_calls": calls}, False, project)
    assert (scores["exact"].value, scores["tool_calls"].status) == (1, "error")
