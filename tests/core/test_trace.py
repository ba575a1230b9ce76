import pytest

from fairtrial.core.trace import TraceBuilder


def trace_of(said, status="ok"):
    builder = TraceBuilder()
    for role, text in said:
        builder.tool_call(text, {}) if role == "tool" else builder.message(role, text)
    return builder.build(status)


ASKED_TWICE = [("user", "a"), ("assistant", "first"), ("user", "b")]


@pytest.mark.parametrize(
    ("said", "status", "answer"),
    [
        ([*ASKED_TWICE, ("assistant", "on it"), ("tool", "ls"), ("assistant", "")], "ok", "on it"),
        ([*ASKED_TWICE, ("assistant", "an example"), ("assistant", "")], "ok", ""),
        ([("assistant", "an example"), ("system", "a"), ("assistant", "")], "ok", ""),
        ([*ASKED_TWICE, ("assistant", "")], "ok", ""),
        (ASKED_TWICE, "failed", None),
        (ASKED_TWICE, "ok", "first"),
        ([("user", "a")], "ok", None),
    ],
)
def test_the_answer_is_the_last_reply_and_never_an_earlier_turns(said, status, answer):
    assert trace_of(said, status).answer == answer
