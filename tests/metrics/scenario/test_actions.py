import pytest

from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.trace import Failure, Trace, TraceBuilder
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.metrics.scenario import mentions, tool_calls, turns_completed

CTX = EvalContext()


def worked():
    trace = TraceBuilder()
    trace.tool_call("read", {"path": "a", "options": {"raw": True, "n": 1}}, turn=1)
    trace.tool_call("write", {"path": "a"}, turn=1, is_error=True)
    trace.tool_call("write", "not json", turn=2, agent="coder", is_error=False)
    trace.tool_call("test", None, turn=2)
    return {"trace": trace.build()}


@pytest.mark.parametrize(
    ("status", "done", "planned", "value"),
    [
        ("ok", 9, 9, 1),
        ("failed", 3, 9, 3 / 9),
        ("timeout", 0, 2, 0),
        ("failed", 3, 0, 3 / 4),
        ("ok", 4, 1, 1),
    ],
)
async def test_turns_completed_is_out_of_those_planned_or_begun(status, done, planned, value):
    item = {"trace": Trace(status=status, turns_completed=done), "turns": planned}
    assert await turns_completed(item, CTX) == value


async def test_a_trace_without_turns_gives_no_number():
    assert await turns_completed({"trace": Trace(), "turns": 0}, CTX) is None


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({}, 1),
        ({"min": 4, "max": 4}, 1),
        ({"min": 5}, 0),
        ({"max": 3}, 0),
        ({"tool": "delete"}, 0),
        ({"tool": "delete", "max": 0}, 1),
        ({"tool": "writ"}, 0),
        ({"tool": ["read", "test"], "min": 2, "max": 2}, 1),
        ({"names": ["test", "read"]}, 1),
        ({"names": ["read", "delete"]}, 0),
        ({"names": ["write", "write"]}, 1),
        ({"names": ["read", "read"]}, 0),
        ({"order": ["read", "write", "write", "test"]}, 1),
        ({"order": ["test", "read"]}, 0),
        ({"order": ["read", "read"]}, 0),
        ({"arguments": {"path": "a"}, "min": 2, "max": 2}, 1),
        ({"arguments": {"options": {"raw": True}}}, 1),
        ({"arguments": {"options": {"raw": 1}}}, 0),
        ({"arguments": {"missing": None}}, 0),
        ({"by": "coder", "tool": "write"}, 1),
        ({"by": "coder", "tool": "read"}, 0),
        ({"by": "main", "tool": "write", "succeeded": True}, 0),
        ({"succeeded": True, "min": 3, "max": 3}, 1),
        ({"turn": 2, "tool": "read"}, 0),
    ],
)
async def test_tool_calls_checks_the_chosen_calls(options, value):
    assert await tool_calls(worked(), CTX, **options) == value


async def test_tool_calls_names_its_evidence_and_what_was_wrong():
    reading = await tool_calls(worked(), CTX, tool="write", min=3)
    assert (reading.reason, reading.steps) == (
        "2 calls of write, and at least 3 expected",
        ("s2", "s3"),
    )


async def test_no_calls_is_zero_only_where_calls_were_captured():
    assert await tool_calls({"trace": Trace(captured=("message", "tool_call"))}, CTX) == 0
    assert await tool_calls({"trace": Trace()}, CTX) is None
    assert await tool_calls({"trace": Trace()}, CTX, max=0) is None


@pytest.mark.parametrize(
    ("answer", "options", "value"),
    [
        ("Use Read_File, then\n grep it.", {"text": ["read_file", "then grep"]}, 1),
        ("Use ast_grep.", {"text": "grep"}, 0),
        ("I write C++ and .NET code", {"text": ["c++", ".net"]}, 1),
        ("可以使用grep工具", {"text": ["grep", "工具"]}, 1),
        ("a b", {"text": ["a", "b", "c"]}, 0),
        ("a b", {"text": ["a", "b", "c"], "min": 2}, 1),
        ("a b", {"text": ["b", "c"], "max": 0}, 0),
        ("a b", {"text": ["c"], "max": 0}, 1),
        ({"city": "Zürich"}, {"text": "zürich"}, 1),
    ],
)
async def test_mentions_finds_whole_words(answer, options, value):
    assert await mentions({"answer": answer}, CTX, **options) == value


async def test_mentions_can_read_all_that_the_main_agent_said():
    trace = TraceBuilder()
    trace.message("user", "asked")
    trace.message("assistant", "earlier")
    trace.message("assistant", "aside", agent="coder")
    item = {"answer": "last", "trace": trace.build()}
    assert await mentions(item, CTX, text="earlier") == 0
    assert await mentions(item, CTX, text="earlier", whole_trace=True) == 1
    assert await mentions(item, CTX, text=["asked", "aside"], min=1, whole_trace=True) == 0


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (tool_calls, {"min": 2, "max": 1}),
        (mentions, {"text": [" "]}),
        (mentions, {"text": "a", "min": 2}),
    ],
)
def test_options_that_nothing_could_meet_are_refused(metric, options):
    with pytest.raises(InputError):
        definition_of(metric).check(**options)


async def test_with_an_unread_event_only_the_calls_that_were_read_can_settle_a_check():
    gap = Failure(kind="error", message="line 2", unread=True)
    item = {"trace": worked()["trace"].model_copy(update={"failures": (gap,)})}
    assert await tool_calls(item, CTX, tool="read") == 1
    assert await tool_calls(item, CTX, tool="read", max=0) == 0
    for options in ({"tool": "delete", "max": 0}, {"tool": "delete"}, {"succeeded": True}):
        with pytest.raises(CallFailed, match="not fully known: line 2"):
            await tool_calls(item, CTX, **options)


async def test_a_repeated_name_says_how_many_calls_are_missing():
    reading = await tool_calls(worked(), CTX, names=["read", "read", "delete"])
    assert reading.reason == "never called: delete; 1 of 2 calls of read"


async def test_arguments_that_were_stored_as_json_text_are_read():
    trace = TraceBuilder()
    trace.tool_call("refund", '{"all": true}')
    assert await tool_calls({"trace": trace.build()}, CTX, arguments={"all": True}, max=0) == 0
