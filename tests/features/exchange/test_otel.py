import base64
import json
import re

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fairtrial import evaluate
from fairtrial.core.case import Case, Trial
from fairtrial.core.trace import Failure, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.reader import read_logs
from fairtrial.logs.settings import LogSource
from fairtrial.runner.external import Results, import_results
from fairtrial.store.store import Store
from tests.support.cli import fairtrial
from tests.support.provider import Provider
from tests.support.trackers import played, serving, trials_in

TIMES = {"start_ms", "duration_ms"}


def read_back(project, trace=None):
    """The trace that our span reader makes of the export of the latest run, or of this trace."""
    if trace:
        with Store(create=True) as store:
            import_results(store, Results("test", "s", [Trial(case=Case(id="c"), trace=trace)]))
    exported = fairtrial("export", "--format", "otel", "-o", "spans.jsonl")
    assert (exported.code, " to spans.jsonl.\n" in exported.err) == (0, True)
    (trial,) = read_logs(LogSource(path="spans.jsonl"), project, pytest.fail)
    return trial.trace


def steps(trace, without=TIMES):
    return [step.model_dump(exclude=without) for step in trace.steps]


def reply(builder, text, stop="done", times=None, **fields):
    usage = Usage(input_tokens=9, output_tokens=4, cache_read_tokens=2, cost_usd=0.1 + 0.2)
    builder.model_call(model="m", usage=usage, stop=stop, **(times or {}), **fields)
    return builder.message("assistant", text, **fields)


def test_an_agents_trace_reads_back_to_the_same_steps_and_times(project):
    def at(start, duration=5):
        return {"start_ms": start, "duration_ms": duration}

    b = TraceBuilder()
    b.message("system", "Be brief.")
    b.message("user", "né 😀")
    asked = reply(b, "", "tool_calls", at(1))
    b.tool_call("find", {"q": 1}, parent=asked, result="one", is_error=False, **at(11))
    b.tool_call("find", {"q": 2}, parent=asked, result="down", is_error=True, **at(10))
    asked = reply(b, "Asking.", "tool_calls", at(20))
    task = b.tool_call("delegate", {}, parent=asked, result="done", is_error=False, **at(30, 40))
    b.message("user", "Look.", parent=task, agent="scout")
    inner = reply(b, "", "tool_calls", at(31), parent=task, agent="scout")
    b.tool_call("ls", {}, parent=inner, agent="scout", result="a", is_error=False, **at(40))
    reply(b, "done", "done", at(50), parent=task, agent="scout")
    reply(b, "It is one.", "cut_off", at(80))
    trace = b.build(started_at=1.7e9, duration_ms=90)

    back = read_back(project, trace)
    assert steps(back, without=None) == steps(trace, without=None)
    assert (back.status, back.started_at, back.duration_ms) == ("ok", 1.7e9, 90)


def test_examples_and_repeated_turns_with_no_times_read_back_in_order(project):
    b = TraceBuilder()
    for role, text in [("user", "1 + 1"), ("assistant", "2")]:
        b.message(role, text)
    for _ in range(5):
        b.message("user", "again")
        reply(b, "no")
    assert steps(read_back(project, b.build())) == steps(b.build())


def test_a_log_that_lacks_the_prompt_repeats_no_reply(project):
    b = TraceBuilder()
    b.tool_call("ls", {}, parent=reply(b, "Looking.", "tool_calls"), result="a", is_error=False)
    reply(b, "One file.")
    b.message("user", "Which?")
    reply(b, "a")
    assert steps(read_back(project, b.build())) == steps(b.build())


def test_a_models_run_reads_back_to_the_same_steps(project):
    with Provider() as provider:
        evaluate(["What is 2 + 3?"], {"model": "openai/mock", "base_url": provider.url})
    (trial,) = trials_in().values()
    assert [step.kind for step in trial.trace.steps] == ["message", "model_call", "message"]
    assert steps(read_back(project), TIMES | {"turn"}) == steps(trial.trace, TIMES | {"turn"})


def test_a_functions_reply_reads_back_with_nothing_said_to_be_spent(project):
    evaluate(["ping"], lambda question: "pong")
    back = read_back(project)
    assert [(one.role, one.text) for one in back.messages] == [
        ("user", "ping"),
        ("assistant", "pong"),
    ]
    assert back.usage == Usage()


@pytest.mark.parametrize(("status", "kind"), [("failed", "error"), ("timeout", "timeout")])
def test_a_trial_that_got_no_reply_keeps_its_question_and_its_status(project, status, kind):
    b = TraceBuilder()
    b.message("user", "hello")
    b.failures.append(Failure(kind=kind, message="nothing came"))
    back = read_back(project, b.build(status))
    assert (back.status, steps(back)) == (status, steps(b.build()))


def test_steps_that_the_conventions_lack_are_in_spans_of_their_own(project):
    b = TraceBuilder()
    b.message("user", "half \ud83d")
    reply(b, "hi")
    b.file_change("a.py", change="created", diff="+new line")
    b.message("user", "goodbye")
    read_back(project, b.build())
    text = (project / "spans.jsonl").read_text()
    assert "+new line" in text and "goodbye" in text


def as_protobuf(request, message):
    """Parsed strictly by the protocol's own classes, which want base64 where OTLP has hex."""

    def recoded(found):
        return f'{found[1]}"{base64.b64encode(bytes.fromhex(found[2])).decode()}"'

    text = re.sub(r'("(?:traceId|spanId|parentSpanId)": )"(\w+)"', recoded, json.dumps(request))
    return ParseDict(json.loads(text), message())


def test_an_endpoint_gets_spans_and_each_score_as_a_log_record(project, monkeypatch):
    played(project, cases=60)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20abc")
    spans, records = [], []

    def receive(_method, path, _query, body, headers):
        assert headers["authorization"] == "Bearer abc"
        if path == "/v1/traces":
            request = as_protobuf(body, ExportTraceServiceRequest)
            spans.extend(request.resource_spans[0].scope_spans[0].spans)
        elif path == "/v1/logs":
            request = as_protobuf(body, ExportLogsServiceRequest)
            records.extend(request.resource_logs[0].scope_logs[0].log_records)
        return 200, {}

    with serving(receive) as url:
        assert fairtrial("export", "--format", "otel", "--endpoint", url).code == 0

    def attributes(one):
        return {pair.key: pair.value.ListFields()[0][1] for pair in one.attributes}

    roots = {(s.trace_id, s.span_id): attributes(s) for s in spans if not s.parent_span_id}
    assert (len(roots), len(records)) == (120, 360)
    assert {record.event_name for record in records} == {"gen_ai.evaluation.result"}
    thirds = {}
    for record in records:
        root, score = roots[record.trace_id, record.span_id], attributes(record)
        if (root["fairtrial.variant"], score["gen_ai.evaluation.name"]) == ("new", "third@3"):
            keys = ("gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label", "error.type")
            thirds[root["fairtrial.case"]] = [score.get(key) for key in keys]
    assert [thirds[case] for case in ("c0", "c1", "c2")] == [
        [1 / 3, "fail", None],
        [None, "error", "_OTHER"],
        [None, "not_applicable", None],
    ]


@pytest.mark.parametrize(
    "reply",
    [
        (200, {"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}),
        (400, {"message": "too old"}),
    ],
)
def test_a_request_that_is_rejected_in_whole_or_in_part_is_an_error(project, reply):
    played(project)
    with serving(lambda *_: reply) as url:
        result = fairtrial("export", "--format", "otel", "--endpoint", url)
    assert result.code == 2 and "too old" in result.err


def test_a_second_export_has_the_same_ids(project):
    played(project)
    first = fairtrial("export", "--format", "otel")
    assert len(first.lines) == 10
    assert fairtrial("export", "--format", "otel").out == first.out


def test_the_export_says_what_the_conventions_cannot_hold(project):
    image = {"type": "image", "url": "https://example.com/cat.png"}
    evaluate([{"input": "plain"}], str, [])
    assert "jsonl" not in fairtrial("export", "--format", "otel").err

    evaluate([{"input": [{"role": "user", "content": [image]}]}], lambda chat: "a cat", [])
    assert "lack this run's images." in fairtrial("export", "--format", "otel").err

    scenario = {"files": {"a.txt": "a"}, "turns": [{"say": "hello"}]}
    evaluate([scenario], {"command": ["sh", "-c", "cat > b.txt"]}, [])
    said = fairtrial("export", "--format", "otel").err
    assert "contents of files are left out" in said and "file changes, turn numbers" in said
