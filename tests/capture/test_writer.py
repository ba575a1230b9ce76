import json
import subprocess
import sys
import textwrap
import threading

import pytest

from fairtrial import flush_recordings, read_traces, record
from fairtrial.capture import writer

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture(autouse=True)
def a_writer_of_its_own(monkeypatch):
    monkeypatch.setattr(writer, "_writer", writer._Writer())


def lines_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def python(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_on_overload_it_drops_and_counts_and_never_waits(project, monkeypatch, caplog):
    monkeypatch.setattr(writer, "CAPACITY", 3)
    may_write = threading.Event()

    def slow(text):
        may_write.wait(120)
        return text

    for number in range(10):
        with record(intent=str(number), to="log.jsonl", redact=slow):
            pass
    assert flush_recordings(0) == writer.RecordingCounts(written=0, waiting=3, dropped=7, failed=0)
    may_write.set()
    assert flush_recordings(60).written == 3
    with record(to="log.jsonl"):
        pass
    flush_recordings(60)
    lost = [
        line["trace"]["metadata"].get("lost_before", 0) for line in lines_in(project / "log.jsonl")
    ]
    assert (len(lost), sum(lost)) == (4, 7)
    assert caplog.text.count("are being lost") == 1


def test_a_log_that_cannot_be_written_raises_nothing(project):
    (project / "file").touch()
    with record(to="file/log.jsonl") as recording:
        recording.set_answer("still here")
    assert flush_recordings(60).failed == 1
    assert recording.trace.answer == "still here"


def test_the_hook_and_the_secrets_reach_every_text(project, monkeypatch):
    key = "sk-not-a-real-key-0123456789"
    monkeypatch.setenv("SHOP_API_KEY", key)
    said = f"ada@example.com {key}"
    texts = dict.fromkeys(("intent", "setup_context", "reference"), said)

    def hide(text):
        return text.replace("ada@example.com", "[email]")

    with pytest.raises(ValueError), record(**texts, to="log.jsonl", redact=hide) as recording:
        recording.add_tool_call("mail", {"to": [said], said: 1}, said)
        recording.set_answer(said, contexts=[said])
        raise ValueError(said)
    flush_recordings(60)
    written = (project / "log.jsonl").read_text()
    assert "ada@" not in written and key not in written
    assert next(read_traces("log.jsonl")).trace.answer == "[email] [redacted]"


def test_a_hook_that_hides_everything_leaves_a_readable_log():
    with record(intent="hello", to="log.jsonl", redact=lambda _: "*") as recording:
        recording.add_tool_call("mail", {}, "sent")
    flush_recordings(60)
    (trial,) = read_traces("log.jsonl")
    assert [(call.name, call.result) for call in trial.trace.tool_calls] == [("mail", "*")]


@pytest.mark.parametrize("hook", [int, lambda text: None, sys.exit])
def test_nothing_gets_past_a_broken_hook(project, caplog, hook):
    with record(intent="private words", to="log.jsonl", redact=hook):
        pass
    assert flush_recordings(60).failed == 1
    assert not (project / "log.jsonl").exists()
    assert "private" not in caplog.text


def test_a_line_that_was_cut_short_does_not_spoil_the_next(project):
    (project / "log.jsonl").write_text('{"case": "torn')
    with record(scenario="whole", to="log.jsonl"):
        pass
    flush_recordings(60)
    assert json.loads((project / "log.jsonl").read_text().splitlines()[1])["case"] == "whole"


def test_a_fork_does_not_inherit_a_lock_that_the_writer_holds(project):
    python("""
        import multiprocessing, threading, time
        from fairtrial import record

        lock, holding = threading.Lock(), threading.Event()

        def guarded(text):
            with lock:
                if not holding.is_set():
                    holding.set()
                    time.sleep(0.3)
            return text

        def work(name):
            with record(scenario=name, intent="x", redact=guarded):
                pass

        work("parent")
        holding.wait()
        child = multiprocessing.get_context("fork").Process(target=work, args=["child"])
        child.start()
        child.join()
    """)
    cases = {trial.case.id for trial in read_traces(".fairtrial/recordings.jsonl")}
    assert cases == {"parent", "child"}


def test_processes_share_a_log_and_flush_it_when_they_end(project):
    python("""
        import multiprocessing, sys, time
        from fairtrial import record

        def slow(text):
            time.sleep(0.005)
            return text

        def work(name):
            for number in range(10):
                with record(scenario=f"{name}{number}", intent="x" * 50_000, redact=slow):
                    pass

        work("parent")
        children = [multiprocessing.get_context("fork").Process(target=work, args=c) for c in "ab"]
        for child in children:
            child.start()
        for child in children:
            child.join()
        work("last")
        assert "opentelemetry" not in sys.modules
    """)
    cases = [trial.case.id for trial in read_traces(".fairtrial/recordings.jsonl")]
    assert len(cases) == len(set(cases)) == 40
