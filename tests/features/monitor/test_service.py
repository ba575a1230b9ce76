"""Real processes that follow real files. The judge is scripted, and proves only the plumbing."""

import json
import os
import shutil
import signal
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fairtrial import flush_recordings, record
from fairtrial.features.monitor.scorer import draw
from fairtrial.store.store import Store
from tests.support.browser import viewer
from tests.support.cli import fairtrial, write
from tests.support.following import CHECKS, Follower, append, chat, post, status, until
from tests.support.provider import Provider, Raw


def suite(project, monitor="{}", metrics='["checks.py:good"]', more="", checks=CHECKS):
    text = f"name: live\ntraces: app.jsonl\nmetrics: {metrics}\nmonitor: {monitor}\n{more}"
    write(project, {"suite.yaml": text, "checks.py": checks})


def chats(numbers, answer="good"):
    return "".join(chat(number, answer) for number in numbers)


def exported(run="latest"):
    return fairtrial("export", run, "--format", "jsonl").lines


def run_ids():
    with Store() as store:
        return [run.id for run in store.runs()]


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    with Provider(reply=json.dumps({"reason": "fine", "label": "pass"})) as running:
        yield running


def judged_suite(project, provider, monitor):
    """Each judgement costs a dollar for each word of the reply, which is $4."""
    price = "{input: 0, output: 1000000}"
    judge = f"judge: {{model: openai/mock, base_url: '{provider.url}', price: {price}}}"
    metrics = '["checks.py:good", {rubric: {criteria: It helps., as: helps}}]'
    suite(project, monitor, metrics, judge)


def test_killed_restarted_and_rotated_mid_line_it_loses_and_repeats_nothing(project):
    slow = """
        import time

        def good(item):
            time.sleep(0.03)
            return "good" in item["answer"]
    """
    suite(project, "{baseline: 1000}", checks=slow)
    log = project / "app.jsonl"
    append(log, chats(range(600)) + chat(600)[:30])
    with Follower() as first:
        first.until(lambda: (now := status()).backlog < now.traces)
        first.process.kill()

    log.rename(project / "app.jsonl.2")
    append(log, chat(600)[30:] + chats(range(601, 700)) + chat(700)[:30])
    with Follower() as second:
        second.until(lambda: status().traces == 700)
        shutil.copy(log, project / "app.jsonl.1")
        os.truncate(log, 0)
        append(log, chat(700)[30:] + chats(range(701, 800), "bad"))
        second.until(lambda: status().traces == 800)
        second.process.kill()

    with Follower() as third:
        append(log, chat(800, "bad"))
        now = third.scored(801)
        ended = third.stop(signal.SIGINT)

    assert [line["case"] for line in exported()] == [f"t{number}" for number in range(801)]
    assert now.metrics["good"].learned == now.metrics["good"].outcomes["scored"] == 801
    assert not any(now.events.values())
    assert len(run_ids()) == 1
    assert (ended.code, "Traceback" in third.whole_log) == (0, False)
    assert "live · 801 cases" in ended.out
    shown = fairtrial("show", "--json").json
    assert shown["variants"]["default"]["metrics"]["good"]["value"] == pytest.approx(701 / 801)


def test_an_incident_is_told_once_through_kills_and_a_failing_webhook(project, monkeypatch):
    monitor = "{baseline: 100, window: 50, webhook: {url_env: HOOK, token_env: HOOK_AUTH}}"
    suite(project, monitor)
    with Provider() as webhook:
        webhook.script(Raw(500, "/hidden-path-of-the-hook"), *[Raw(200, "ok")] * 9)
        monkeypatch.setenv("HOOK", f"{webhook.root}/hidden-path-of-the-hook")
        monkeypatch.setenv("HOOK_AUTH", "a-secret-bearer-token")
        # With a line at 0.963, the third failure in a row is not yet enough, and the sixth is.
        append("app.jsonl", chats(range(100)) + chats(range(100, 103), "bad"))
        with Follower() as first:
            before = first.scored(103)
        assert before.alerts == () and before.metrics["good"].evidence > 0

        append("app.jsonl", chats(range(103, 106), "bad"))
        with Follower() as second:
            second.until(lambda: len(webhook.requests) == 2)
            with Store() as store:
                until(lambda: store.db.execute("SELECT posted FROM alerts").fetchone() == (1,))

        append("app.jsonl", chats(range(106, 200), "bad") + chats(range(200, 300)))
        with Follower() as third:
            third.until(lambda: len(webhook.requests) == 3 and "RESOLVED" in third.log)
            (alert,) = third.scored(300).alerts
            third.stop()

    refused, firing, resolved = webhook.requests
    assert refused.body == firing.body
    assert (firing.body["status"], resolved.body["status"]) == ("firing", "resolved")
    assert firing.body["id"] == resolved.body["id"] == alert.id
    assert firing.headers["authorization"] == "Bearer a-secret-bearer-token"
    assert (alert.metric, alert.baseline, alert.ending) == ("good", 1, "recovered")
    log = third.whole_log
    assert (log.count("ALERT"), log.count("RESOLVED"), log.count("status 500")) == (1, 1, 1)
    assert "hidden-path" not in log and "secret-bearer" not in log


def test_a_judge_sees_its_share_and_prometheus_reads_the_coverage(project, provider):
    judged_suite(project, provider, "{sample: {helps: 0.25}, metrics_port: 0}")
    odd = 'a "b"\\n\nc'
    text = (project / "suite.yaml").read_text()
    (project / "suite.yaml").write_text(text.replace("live", json.dumps(odd)))
    append("app.jsonl", chats(range(400)))
    with Follower() as follower:
        follower.scored(400)
        code, body = post(follower.url("/metrics"), None)
        assert follower.stop().code == 0

    judged = [line["case"] for line in exported() if "helps" in line["scores"]]
    assert judged == [f"t{number}" for number in range(400) if draw(f"t{number}") < 0.25]
    assert 70 < len(judged) == len(provider.requests) < 130
    helps = fairtrial("show", "--json").json["variants"]["default"]["metrics"]["helps"]
    assert (helps["scored"], helps["missing"], helps["value"]) == (len(judged), 0, 1)

    samples = [
        s for family in text_string_to_metric_families(body.decode()) for s in family.samples
    ]
    assert code == 200 and {sample.labels["suite"] for sample in samples} == {odd}
    values = {(s.name, *sorted({**s.labels, "suite": ""}.values())[1:]): s.value for s in samples}
    assert values["fairtrial_traces_total",] == 400
    assert values["fairtrial_coverage_ratio", "good"] == 1
    assert values["fairtrial_coverage_ratio", "helps"] == len(judged) / 400
    assert values["fairtrial_scores_total", "helps", "sampled_out"] == 400 - len(judged)
    assert ("fairtrial_baseline_line", "good") not in values


def test_the_daily_cap_holds_across_a_restart_and_reports_say_so(project, provider):
    judged_suite(project, provider, "{daily_cost: 22}")
    for numbers in (range(40), range(40, 50)):
        append("app.jsonl", chats(numbers))
        with Follower() as follower:
            now = follower.scored(numbers.stop)
    assert (len(provider.requests), now.cost_today_usd) == (5, 20)
    assert (now.metrics["helps"].outcomes["capped"], now.metrics["helps"].covered) == (45, 0.1)
    assert now.metrics["good"].covered == 1
    (notice,) = fairtrial("show", "--json").json["notices"]
    assert "daily cap cut helps off" in notice


def test_a_stop_keeps_the_judgements_in_flight(project, provider):
    judged_suite(project, provider, "{}")
    provider.latency_s = 1
    append("app.jsonl", chats(range(40)))
    with Follower("--concurrency", "4") as first:
        first.until(lambda: provider.in_flight == 4)
        assert first.stop().code == 0
    assert status().metrics["helps"].outcomes["scored"] == len(provider.requests) < 40
    provider.latency_s = 0
    with Follower() as second:
        second.scored(40)
    assert len(provider.requests) == 40


def test_a_changed_judge_starts_a_run_that_takes_over_what_was_waiting(project, provider):
    judged_suite(project, provider, "{}")
    append("app.jsonl", chats(range(3)))
    with Follower() as first:
        first.scored(3)
        provider.faults = {"unauthorized": 1}
        append("app.jsonl", chats(range(3, 6)))
        assert first.process.wait(timeout=90) == 3
    assert "No trace is lost" in first.log

    provider.faults = {}
    path = project / "suite.yaml"
    path.write_text(path.read_text().replace("openai/mock", "openai/other"))
    append("app.jsonl", chat(6))
    with Follower() as second:
        second.scored(4)
        refused = fairtrial("run", "--follow")
    assert (refused.code, "another process is following" in refused.err) == (2, True)
    new, old = run_ids()
    assert f"metrics or judge changed since run {old}" in second.log
    assert [line["case"] for line in exported(old)] == ["t0", "t1", "t2"]
    assert [line["case"] for line in exported(new)] == ["t3", "t4", "t5", "t6"]
    assert [fairtrial("show", run, "--json").json["cases"] for run in (old, new)] == [3, 4]


@pytest.mark.parametrize("named", [True, False])
def test_an_earlier_run_is_the_baseline_and_a_conversation_counts_once(project, named):
    suite(project)
    append("app.jsonl", chats(range(90)) + chats(range(90, 100), "bad"))
    run = fairtrial("run", "--json").json["run"]
    fairtrial("compare", run, "--promote", "prod")
    suite(project, f"{{baseline: '{'prod' if named else run}'}}")
    turns = "".join(chat(number, "bad", session_id="one") for number in range(50))
    (project / "app.jsonl").write_text(turns)
    with Follower() as follower:
        good = follower.scored(50).metrics["good"]
        assert (good.baseline, good.window, good.firing) == (0.9, 1, False)
        assert good.line == pytest.approx(0.8256, abs=1e-4)
        append("app.jsonl", chats(range(50, 70), "bad"))
        follower.until(lambda: "ALERT live: good" in follower.log)


def test_the_hook_sees_all_before_the_store_and_the_judge_do(project, provider):
    judged_suite(project, provider, "{redact: 'hooks.py:hide'}")
    hooks = """
        def hide(text):
            if "poison" in text:
                raise ValueError(text)
            return text.replace("ann@example.com", "[email]")
    """
    write(project, {"hooks.py": hooks})
    append("app.jsonl", chat(0, "good, ann@example.com", metadata={"ann@example.com": 1}))
    append("app.jsonl", chat(1, "poison") + '"ann@example.com"\n')
    with Follower() as follower:
        for _ in range(2):
            with record(to="app.jsonl") as recording:
                recording.set_answer("good for ann@example.com")
        flush_recordings()
        now = follower.scored(3)
        stored = b"".join(path.read_bytes() for path in (project / ".fairtrial").iterdir())
    assert (now.events["redaction_failed"], now.events["unreadable"]) == (1, 1)
    assert [line["answer"] for line in exported()] == ["good, [email]", *["good for [email]"] * 2]
    seen = stored + follower.log.encode() + repr(provider.requests).encode()
    assert b"[email]" in stored and b"ann@" not in seen and b"poison" not in seen


@pytest.mark.slow
def test_memory_does_not_grow_with_the_traffic(project):
    import psutil

    suite(project, metrics="[{regex: {pattern: good}}]")
    with Follower() as follower:
        sizes = []
        for numbers in (range(3000), range(3000, 18_000)):
            append("app.jsonl", chats(numbers, "good " * 200))
            follower.scored(numbers.stop)
            sizes.append(psutil.Process(follower.process.pid).memory_info().rss)
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize(
    ("text", "flags", "problem"),
    [
        ("cases: [a]", [], "this suite plays cases"),
        ("", [], "nothing to follow"),
        ("traces: {path: a, format: codex}", [], "no whole trace on a line"),
        ("traces: {path: a, encoding: utf-16}", [], "Write it in UTF-8"),
        ("traces: a\nmonitor: {sample: {god: 0.1}}", [], 'yaml:3: the suite has no metric "god"'),
        ("traces: a\nmonitor: {sample: {good: 10}}", [], "less than or equal to 1"),
        ("traces: a\nmonitor: {windw: 10}", [], 'Did you mean "window"'),
        ("traces: a\nmonitor: {baseline: prod}", [], 'yaml:3: "prod" is neither'),
        ("traces: a\nmonitor: {baseline: 0}", [], "Give a number from 10"),
        ("traces: a\nmonitor: {redact: 'checks.py:god'}", [], 'Did you mean "good"'),
        ("traces: a\nmonitor: {webhook: {url_env: UNSET_HOOK}}", [], "needs UNSET_HOOK"),
        ("traces: a\nmonitor: {webhook: nowhere}", [], "URL is not one"),
        ("traces: a", ["--max-cost", "1"], "daily_cost"),
        ("traces: a", ["--resume"], "--resume does not go with --follow"),
    ],
)
def test_bad_settings_are_refused_with_their_fix(project, text, flags, problem):
    write(project, {"suite.yaml": f"metrics: ['checks.py:good']\n{text}", "checks.py": CHECKS})
    result = fairtrial("run", "--follow", *flags)
    assert result.code == 2 and problem in result.err


def test_the_viewer_shows_the_share_of_traffic_that_a_metric_covers(project):
    suite(project, "{sample: {good: 0.5}}")
    append("app.jsonl", chats(range(40)))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with Follower() as follower, viewer(project / ".fairtrial/runs.db") as address:
        follower.until(lambda: status().traces == 40 and not status().backlog)
        page = direct.open(f"{address}/runs/{run_ids()[0]}").read().decode()

    scored = sum("good" in line["scores"] for line in exported())
    assert 0 < scored < 40
    assert f'data-label="Traffic covered">{scored / 40:.1%}<' in page


def test_the_viewer_puts_an_open_incident_first_and_quotes_no_lagging_mean(project):
    suite(project, "{baseline: 100}")
    append("app.jsonl", chats(range(90)) + chats(range(90, 100), "bad") + chats(range(100, 900)))
    append("app.jsonl", chats(range(900, 930), "bad"))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with Follower() as follower, viewer(project / ".fairtrial/runs.db") as address:
        (alert,) = follower.scored(930).alerts
        follower.until(lambda: "ALERT" in follower.log)
        listed = direct.open(address).read().decode()
        page = direct.open(f"{address}/runs/{run_ids()[0]}").read().decode()

    assert alert.window_mean > alert.baseline == 0.9
    assert f"{alert.window_mean:.3f}" not in follower.log
    assert "Following" in listed and "Firing" in listed
    first = page.partition('id="traffic"')[0]
    assert "verdict bad" in first and "<b>good</b> has been worse than its baseline" in first


def test_the_report_cannot_take_the_place_of_the_log(project):
    write(project, {"suite.yaml": "traces: app.json\nmetrics: [exact]", "app.json": chat(1)})
    result = fairtrial("run", "--follow", "--output", "app.json")
    assert result.code == 2 and "for --output" in result.err
