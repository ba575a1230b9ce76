"""The OTLP receiver in a real process, fed by OpenTelemetry's own SDK and exporter."""

import gzip
import json
import socket

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.cli import fairtrial, write
from tests.support.following import CHECKS, Follower, append, post, status

JSON = "application/json"
HOOKS = """
    def hide(text):
        if "poison" in text:
            return None
        return text.replace("Zoë Ng", "[name]")
"""


def suite(project, monitor, more=""):
    text = f"metrics: ['checks.py:good']\nmonitor: {monitor}\n{more}"
    write(project, {"suite.yaml": text, "checks.py": CHECKS, "hooks.py": HOOKS})


def spans_of(answer):
    """A model's span and then its root, as the SDK finishes them."""
    provider, finished = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    tracer = provider.get_tracer("shop")

    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.input.messages": said("user", "Hello"),
        "gen_ai.output.messages": said("assistant", answer),
    }
    with tracer.start_as_current_span("request"):
        tracer.start_span("chat small", attributes=attributes).end()
    return finished.get_finished_spans()


def send(follower, *spans, compression=Compression.NoCompression):
    exporter = OTLPSpanExporter(follower.url("/v1/traces"), compression=compression, timeout=60)
    assert exporter.export(spans) == SpanExportResult.SUCCESS
    exporter.shutdown()


def trace_id(span):
    return f"{span.context.trace_id:032x}"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_spans_of_the_real_sdk_are_scored_once_through_a_kill(project):
    suite(project, "{quiet: 300ms}")
    whole, (child, root) = spans_of("good"), spans_of("bad")
    with Follower("--otlp-port", "0") as first:
        send(first, *whole, compression=Compression.Gzip)
        send(first, child)
        assert (first.scored(1).traces, status().waiting) == (1, 1)
        last = spans_of("good too")
        send(first, *last)
        first.process.kill()  # Whatever was acknowledged must be in the store.

    with Follower("--otlp-port", "0") as second:
        send(second, *whole, child, root, compression=Compression.Deflate)
        now = second.scored(3)
        assert second.stop().code == 0

    lines = fairtrial("export", "latest", "--format", "jsonl").lines
    assert {line["case"]: (line["answer"], line["scores"]["good"]["value"]) for line in lines} == {
        trace_id(whole[0]): ("good", 1),
        trace_id(root): ("bad", 0),
        trace_id(last[0]): ("good too", 1),
    }
    assert [line["trace"]["usage"]["input_tokens"] for line in lines] == [7, 7, 7]
    assert (now.traces, now.waiting, now.events["repeated_spans"]) == (3, 0, 3)


def test_a_span_is_redacted_while_it_waits_and_a_failure_drops_its_trace(project):
    suite(project, "{otlp_port: 0, quiet: 100ms, redact: 'hooks.py:hide'}")
    (child, root), poisoned = spans_of("good, Zoë Ng"), spans_of("poison")
    with Follower() as follower:
        send(follower, child, poisoned[0])
        stored = b"".join(path.read_bytes() for path in (project / ".fairtrial").iterdir())
        send(follower, poisoned[1], root)
        now = follower.scored(1)
    assert b"good, [name]" in stored and b"good, Zo" not in stored and b"poison" not in stored
    assert (now.traces, now.waiting, now.events["redaction_failed"]) == (1, 0, 1)
    assert fairtrial("export", "latest", "--format", "jsonl").lines[0]["answer"] == "good, [name]"


def test_spans_in_a_log_with_no_root_are_closed_at_last_and_marked(project):
    suite(project, "{quiet: 100ms, max_wait: 500ms}", "traces: spans.jsonl")
    child, root = spans_of("good")
    append("spans.jsonl", child.to_json(indent=None) + "\n")
    with Follower() as follower:
        assert follower.scored(1).events["rootless"] == 1
        append("spans.jsonl", root.to_json(indent=None) + "\n")
        follower.until(lambda: status().events["late_spans"] == 1)
    (line,) = fairtrial("export", "latest", "--format", "jsonl").lines
    assert line["trace"]["metadata"]["rootless"] is True


def test_json_is_taken_and_each_bad_request_gets_its_status(project):
    suite(project, "{otlp_port: 0, quiet: 100ms}")
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.completion.0.content": "good"}
    span = {
        "traceId": "AB" * 16,
        "spanId": "CD" * 8,
        "startTimeUnixNano": "1700000000000000000",
        "endTimeUnixNano": 1700000001000000000,
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        "newerKey": 1,
    }
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span, {}]}]}]}).encode()
    with Follower() as follower:
        url = follower.url("/v1/traces")
        code, reply = post(url, gzip.compress(body), content_type=JSON, content_encoding="gzip")
        assert (code, json.loads(reply)["partialSuccess"]["rejectedSpans"]) == (200, "1")
        assert post(url, b"{}", content_type=JSON) == (200, b"{}")
        assert post(url, b"{", content_type=JSON)[0] == 400
        assert post(url, b'{"resourceSpans": [1]}', content_type=JSON)[0] == 400
        assert post(url, b"{}", content_type=JSON, content_encoding="gzip")[0] == 400
        assert post(url, body, content_type="text/plain")[0] == 415
        assert post(url, body, content_type=JSON, host="shop.example")[0] == 403
        code, reply = post(url, b"\xff\xff", content_type="application/x-protobuf")
        assert code == 400 and "not an OTLP request" in Status.FromString(reply).message
        huge = b" " * ((64 << 20) + 1)
        assert post(url, huge, content_type=JSON)[0] == 413
        assert (
            post(url, gzip.compress(huge, 1), content_type=JSON, content_encoding="gzip")[0] == 413
        )
        assert follower.scored(1).metrics["good"].mean == 1
    assert fairtrial("export", "latest", "--format", "jsonl").lines[0]["case"] == "ab" * 16


def test_a_port_that_is_taken_is_named(project):
    suite(project, "{}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = fairtrial("run", "--follow", "--otlp-port", taken.getsockname()[1])
    assert result.code == 2 and "Give another as otlp_port" in result.err
