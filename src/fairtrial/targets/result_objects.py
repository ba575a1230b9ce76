"""Find the answer in what a framework returns, which also holds the prompt and much else.

Classes are known by their package and name, so that no framework is imported.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import plain

_TEXT_ATTRIBUTES = (
    "answer",
    "final_output",
    "output_text",
    "output",
    "response",
    "text",
    "content",
)


class Repr(str):
    """The `repr` of an object in which no answer was found."""

    __slots__ = ()

    def shows(self, asked: Any) -> bool:
        """Return whether this is a dump of fields, one of which holds the text that was asked."""
        is_dump = re.match(r"<|[\w.]+\(", self) and isinstance(asked, str)
        return bool(is_dump) and any(form in self for form in (asked, repr(asked)[1:-1]))


def _first_of(*names: str) -> Callable[[Any], Any]:
    def read(result: Any) -> Any:
        found = (getattr(result, name, None) for name in names)
        return next((value for value in found if value is not None), "")

    return read


def _unread_stream(result: Any) -> Any:
    raise CallFailed(
        f"the function returned a stream that it has not read ({type(result).__name__}). "
        "Return the answer's text, or a generator of its pieces"
    )


def _streamed_run(result: Any) -> Any:
    return result.final_output if result.is_complete else _unread_stream(result)


def _with_documents(answer: Any, documents: Any) -> dict[str, Any]:
    from fairtrial.targets.documents import documents_in, keys_for_metrics

    return {"answer": answer, **(keys_for_metrics(documents_in(documents)) if documents else {})}


def _query_response(result: Any) -> Any:
    text = getattr(result, "response_txt", None) or getattr(result, "response", None)
    if not text and "Streaming" in type(result).__name__:
        _unread_stream(result)
    return _with_documents(text or "", result.source_nodes)


def _prediction(result: Any) -> Any:
    """Return a DSPy prediction's one output field, or all of them but for its working."""
    fields = {key: value for key, value in result.items() if key not in ("reasoning", "trajectory")}
    return next(iter(fields.values())) if len(fields) == 1 else fields


def _last_spoken(result: Any) -> Any:
    spoken = [message for message in result.messages if message.source != "user"]
    return spoken[-1].content if spoken else ""


# For each package and class, how to get the answer, which may be another of these objects.
_READERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("pydantic_ai", "AgentRunResult"): _first_of("output"),
    ("pydantic_ai", "ModelResponse"): _first_of("text"),
    ("pydantic_ai", "StreamedRunResult"): lambda result: (
        result.result if result.is_complete else _unread_stream(result)
    ),
    ("agents", "RunResultStreaming"): _streamed_run,
    ("agents", "RunResultBase"): _first_of("final_output"),
    ("langgraph", "GraphOutput"): _first_of("value"),
    ("langchain_core", "LLMResult"): lambda result: result.generations[0][0].text,
    ("langchain_core", "AgentFinish"): _first_of("return_values"),
    ("llama_index", "Response"): _query_response,
    ("llama_index", "PydanticResponse"): _query_response,
    ("llama_index", "StreamingResponse"): _query_response,
    ("llama_index", "AsyncStreamingResponse"): _query_response,
    ("llama_index", "AgentChatResponse"): _query_response,
    ("llama_index", "StreamingAgentChatResponse"): _query_response,
    ("llama_index", "AgentOutput"): _first_of("structured_response", "response"),
    ("llama_index", "ChatResponse"): _first_of("message"),
    ("llama_index", "ChatMessage"): _first_of("content"),
    ("llama_index", "CompletionResponse"): _first_of("text"),
    ("google", "Interaction"): _first_of("output_text"),
    ("haystack", "GeneratedAnswer"): lambda result: _with_documents(result.data, result.documents),
    ("haystack", "ChatMessage"): _first_of("text"),
    ("crewai", "CrewOutput"): _first_of("pydantic", "json_dict", "raw"),
    ("crewai", "TaskOutput"): _first_of("pydantic", "json_dict", "raw"),
    ("crewai", "LiteAgentOutput"): _first_of("pydantic", "raw"),
    ("dspy", "Prediction"): _prediction,
    ("smolagents", "RunResult"): _first_of("output"),
    ("autogen_agentchat", "TaskResult"): _last_spoken,
    ("strands", "AgentResult"): _first_of("structured_output", "message"),
    ("agno", "RunOutput"): _first_of("content"),
    ("agno", "TeamRunOutput"): _first_of("content"),
    ("claude_agent_sdk", "ResultMessage"): _first_of("structured_output", "result"),
    ("semantic_kernel", "FunctionResult"): str,
    ("semantic_kernel", "AgentResponseItem"): str,
    ("semantic_kernel", "ChatMessageContent"): str,
}


def _reader_of(result: object) -> Callable[[Any], Any] | None:
    if type(result).__module__ == "builtins":
        return None
    keys = ((each.__module__.partition(".")[0], each.__name__) for each in type(result).__mro__)
    return next((_READERS[key] for key in keys if key in _READERS), None)


def plain_result(result: Any) -> Any:
    """Return a function's result as plain JSON, with each framework's object as its answer."""
    result = _unwrapped(result)
    if _is_text_with_details(result):
        result = {"answer": result[0], "details": result[1] if len(result) == 2 else result[1:]}
    if isinstance(result, dict):
        given = result.get("answer")
        result = {key: _unwrapped(value) for key, value in result.items()} | _pipeline(result)
        if _reader_of(given) and isinstance(inner := result["answer"], dict) and "answer" in inner:
            result = inner | result | {"answer": inner["answer"]}
    elif isinstance(result, list) and result and _ends_a_stream(result[-1]):
        return plain_result(result[-1])
    dump = plain(result)
    if not isinstance(dump, str) or isinstance(result, str | bytes) or dump != repr(result):
        return dump
    for name in _TEXT_ATTRIBUTES:
        if _is_answer(value := getattr(result, name, None)):
            return plain_result(value)
    return Repr(dump)


def _unwrapped(result: Any) -> Any:
    while reader := _reader_of(result):
        result = reader(result)
    return result


def _is_text_with_details(result: Any) -> bool:
    """Return whether a result has the form of `return answer, sources`."""
    is_pair = type(result) is tuple and len(result) > 1
    return is_pair and isinstance(result[0], str) and isinstance(result[1], list | dict)


def _is_answer(value: Any) -> bool:
    is_model = hasattr(value, "model_dump") or dataclasses.is_dataclass(value)
    return isinstance(value, str | dict | list | int | float) or is_model


def _ends_a_stream(last: Any) -> bool:
    """Return whether the last thing that a generator yielded holds the whole answer."""
    names = ("ResultMessage", "TaskResult", "ChatResponse", "CompletionResponse")
    return type(last).__name__ in names and _reader_of(last) is not None


def _pipeline(result: dict[Any, Any]) -> dict[str, Any]:
    """Return the answer in a Haystack pipeline's result, which has a dict for each component."""
    for key in () if "answer" in result else ("answers", "replies", "messages"):
        for outputs in (result, *reversed(result.values())):
            given = outputs.get(key) if isinstance(outputs, dict) else None
            if isinstance(given, list) and given:
                one = given[-1 if key == "messages" else 0]
                if type(one).__module__.startswith("haystack.") and _reader_of(one):
                    answer = _unwrapped(one)
                    return answer if isinstance(answer, dict) else {"answer": answer}
    return {}
