import json
import re
from contextlib import closing

import pytest

from fairtrial import flush_recordings, read_traces, record
from fairtrial.capture.redaction import Redactor
from fairtrial.core.trace import Trace
from fairtrial.features.monitor.intake import Parser
from fairtrial.features.monitor.tail import Line
from fairtrial.logs.settings import LogSource


def hide(text):
    return re.sub(r"\d{16}|ada\.lovelace", "[private]", text)


@pytest.mark.parametrize(
    ("arguments", "hidden"),
    [
        ({"card": 4111111111111111, "count": 2}, {"card": "[private]", "count": 2}),
        ({"cards": [4111111111111111.0]}, {"cards": ["[private]"]}),
        ({"ada.lovelace": 12345678}, {"[private]": 12345678}),
    ],
)
def test_the_hook_hides_the_same_when_recording_and_when_following(project, arguments, hidden):
    for log, hook in (("hidden.jsonl", hide), ("plain.jsonl", None)):
        with record(intent="pay", to=log, redact=hook) as recording:
            recording.add_tool_call("charge", arguments, "done")
    flush_recordings(60)
    with closing(Parser(LogSource(path="log"), Redactor(hide))) as parser:
        (followed,) = parser.lines(
            [Line("log", 1, (project / "plain.jsonl").read_bytes())]
        ).arrivals

    assert next(read_traces("hidden.jsonl")).trace.tool_calls[0].arguments == hidden
    assert Trace.from_json(followed.trace).tool_calls[0].arguments == hidden


def test_a_secret_that_is_a_number_leaves_the_log_readable(project, monkeypatch, forget_secrets):
    monkeypatch.setenv("ACCOUNT_KEY", "123456789012")
    with record(intent="pay", to="log.jsonl") as recording:
        recording.set_answer({"account": 123456789012})
    flush_recordings(60)

    assert json.loads((project / "log.jsonl").read_text())["answer"] == {"account": "[redacted]"}
