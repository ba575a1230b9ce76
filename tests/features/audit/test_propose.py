"""The judge here is scripted, which proves the plumbing and nothing of a real judge's drafts."""

import json

import pytest
import yaml

from tests.support.audits import INSIGHTS, LOG
from tests.support.cli import fairtrial, write
from tests.support.provider import Provider

TONE = {"insight": "i2", "reason": "A matter of taste.", "unmeasurable": "qualitative-only"}


def entry(metric="agent.order", name="reads_first", insight="i1", **options):
    return {"insight": insight, "metric": metric, "name": name, "options": json.dumps(options)}


def draft(*entries):
    return json.dumps({"entries": entries})


GOOD = entry(first="get", then="update")


@pytest.fixture
def judge(project, monkeypatch):
    write(project, {"log.jsonl": LOG, "insights.md": INSIGHTS})
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "x")
        yield provider


def propose(*more):
    flags = ["--insights", "insights.md", "--judge", "openai/mock", "--json"]
    return fairtrial("audit", "log.jsonl", *flags, "--propose", *more)


def prompt(judge, index):
    return judge.requests[index].body["messages"][-1]["content"]


def test_a_sound_draft_is_written_once_and_runs_from_its_own_folder(project, judge):
    judge.script(draft(GOOD, TONE))
    (project / "evals").mkdir()
    result = propose("evals/mine.yaml")
    assert (result.code, len(judge.requests)) == (0, 1), result.err
    found = result.json["audit"]
    assert found["metrics"]["reads_first"]["value"] == pytest.approx(2 / 3)
    assert [(one["metric"], one["classification"]) for one in found["insights"]] == [
        ("reads_first", None),
        (None, "qualitative-only"),
    ]
    assert '"update"' in prompt(judge, 0)
    assert str(project) not in (project / "evals/mine.yaml").read_text()
    assert fairtrial("audit", "evals/mine.yaml", "--json").json["audit"] == found


def test_a_draft_is_paid_for_once(project, judge):
    judge.script(draft(GOOD, TONE))
    assert propose("first.yaml").code == propose("second.yaml").code == 0
    assert (project / "first.yaml").read_text() == (project / "second.yaml").read_text()
    assert len(judge.requests) == 1


def test_the_checks_go_back_to_the_judge(judge):
    judge.script(
        draft(entry(first="get", then="upgrade"), TONE),
        draft(entry(first="login", then="update"), TONE),
        draft(
            entry("agent.loops", "one"), entry("agent.loops", "two", "i2", length=2, stuck=False)
        ),
        draft(GOOD, TONE),
    )
    result = propose()
    assert "reads_first found no events" in prompt(judge, 1)
    assert "reads_first is at 0%" in prompt(judge, 2)
    assert "the hits of one are a subset of those of two" in prompt(judge, 3)
    assert (result.code, "Unsettled" in result.err) == (0, False)


def test_it_revises_three_times_at_most_and_says_what_remains(judge):
    judge.script(*(draft(entry(first="get", then=f"tool{n}"), TONE) for n in range(9)))
    result = propose()
    assert len(judge.requests) == 4
    assert "Unsettled: reads_first found no events" in result.err
    assert result.json["audit"]["insights"][0]["classification"] == "insufficient-data"


@pytest.mark.parametrize(
    "hostile",
    [
        entry("file.py:x"),
        entry("file:x"),
        entry("command_succeeds", command="touch ran"),
        entry("agent.over_exploration", notes="insights.md"),
        entry("rubric", file="insights.md"),
        entry("agent.loops", **{"as": "file.py:x"}),
        entry("agent.loops", name="file.py:x"),
        entry("agent.loops", length="many"),
        entry("agent.give_up", phrases=["("]),
        entry("agent.loops") | {"options": "!!python/object/apply:os.system [touch ran]"},
        entry("agent.loops", insight="i9"),
    ],
)
def test_a_hostile_entry_is_refused_and_never_written(project, judge, hostile):
    write(project, {"file.py": "open('ran', 'w').close()\ndef x(item):\n    return 1\n"})
    judge.reply = draft(hostile, entry("agent.tool_errors", "errors", "i2"))
    result = propose()
    assert (result.code, "Unsettled: insight i" in result.err) == (0, True), result.err
    written = yaml.safe_load((project / "audit.yaml").read_text())
    assert written["metrics"] == [{"agent.tool_errors": {"as": "errors", "pass_at": None}}]
    assert not (project / "ran").exists()


def test_a_judges_words_stay_text_in_the_suite_and_the_terminal(project, judge):
    words = "x\x1b[2J\x85\nmetrics: [file.py:x]\n{{ 7 * 7 }}"
    judge.script(draft(GOOD, TONE | {"reason": words}))
    result = propose()
    assert result.json["audit"]["insights"][1]["reason"] == words
    assert (list(result.json["audit"]["metrics"]), "\x1b" in result.err) == (["reads_first"], False)


def test_a_rubric_that_survives_a_revision_is_paid_for_once(judge):
    rubric = entry("rubric", "polite", "i2", criteria="It is polite.")
    drafts = [draft(entry(first="get", then="upgrade"), rubric), draft(GOOD, rubric)]

    def reply(received):
        text = received.body["messages"][-1]["content"]
        if "You are planning" in text:
            return drafts.pop(0)
        return json.dumps({"reason": "so", "label": "fail" if "Do b." in text else "pass"})

    judge.reply = reply
    polite = propose().json["audit"]["metrics"]["polite"]
    assert (polite["numerator"], polite["denominator"], len(judge.requests)) == (2, 3, 2 + 3)


def test_a_suites_own_keys_are_kept(project, judge):
    suite = """
        traces: log.jsonl
        judge: openai/mock
        metrics: [{agent.loops: {pass_at: 0.80}}]
        gates: [{metric: agent.loops, max: 0.9}]
        audit:
          insights: insights.md
          expect: {agent.loops: {fires: [b]}}
          measures: {i2: agent.loops}
    """
    write(project, {"own.yaml": suite})
    judge.script(draft(GOOD))
    report = fairtrial("audit", "own.yaml", "--json", "--propose").json
    assert list(report["audit"]["metrics"]) == ["agent.loops", "reads_first"]
    assert (report["verdict"], len(report["audit"]["expectations"])) == ("pass", 1)


def test_an_existing_file_is_never_written_over(project, judge):
    write(project, {"audit.yaml": "mine"})
    result = propose()
    assert (result.code, len(judge.requests)) == (2, 0)
    assert (project / "audit.yaml").read_text() == "mine"


def test_a_judge_that_gives_no_draft_leaves_no_file(project, judge):
    judge.reply = "I would rather not."
    result = propose()
    assert (result.code, "cannot be used" in result.err) == (2, True)
    assert not (project / "audit.yaml").exists()


def charging(project, judge, *drafts):
    """A suite whose judge charges a dollar a call: a reply has one word, and so one token."""
    judged = {"model": "openai/mock", "price": {"input": 0, "output": 1_000_000}}
    suite = {"traces": "log.jsonl", "judge": judged, "audit": {"insights": "insights.md"}}
    write(project, {"own.yaml": json.dumps(suite)})
    waiting = [json.loads(each) for each in drafts]

    def reply(received):
        is_draft = "You are planning" in received.prompt
        said = waiting.pop(0) if is_draft else {"reason": "so", "label": "pass"}
        return json.dumps(said, separators=(",", ":")).replace(" ", "\\u0020")

    judge.reply = reply


def capped(dollars):
    return fairtrial("audit", "own.yaml", "--json", "--propose", "--max-cost", dollars)


def test_no_revision_is_asked_for_that_would_pass_the_cap(project, judge):
    charging(project, judge, *(draft(entry(first="get", then=f"t{n}"), TONE) for n in range(4)))
    result = capped(2.5)
    assert (result.code, len(judge.requests)) == (3, 2)
    assert "audit.yaml · 2 drafts · 2 calls · $2.00" in result.err
    assert "drafting stopped: it reached --max-cost, $2.50" in result.err


def test_drafting_and_rubrics_share_the_cap_and_the_run_can_be_finished(project, judge):
    charging(project, judge, draft(GOOD, entry("rubric", "polite", "i2", criteria="Polite.")))
    result = capped(3.5)
    assert (result.code, len(judge.requests)) == (3, 1 + 2)
    assert "1 draft · 3 calls · $3.00" in result.err
    assert "fairtrial audit audit.yaml --resume --max-cost" in " ".join(result.err.split())

    finished = fairtrial("audit", "audit.yaml", "--resume", "--max-cost", 10, "--json")
    assert (finished.code, finished.json["run"]) == (0, result.json["run"])
    assert (finished.json["audit"]["metrics"]["polite"]["denominator"], len(judge.requests)) == (
        3,
        4,
    )


def test_a_draft_that_used_up_the_cap_is_kept_and_not_tried(project, judge):
    charging(project, judge, draft(GOOD, entry("rubric", "polite", "i2", criteria="Polite.")))
    result = capped(0.5)
    assert (result.code, len(judge.requests)) == (3, 1)
    assert "this draft was not tried" in result.err
    assert "polite" in (project / "audit.yaml").read_text()


def test_a_cap_stops_drafting_whose_cost_is_not_told(project, judge):
    charging(project, judge, draft(entry(first="get", then="upgrade"), TONE))
    judge.faults = {"no-usage": 1}
    result = capped(100)
    assert (result.code, len(judge.requests)) == (3, 1)
    assert "--max-cost cannot be kept" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-cost", 1], 'the price of "openai/mock" is not known'),
        (["--max-cost", 0], "--max-cost should be greater than 0"),
        (["--resume"], "--propose starts afresh"),
    ],
)
def test_a_flag_that_cannot_hold_is_refused_before_any_call(judge, flags, message):
    result = propose("audit.yaml", *flags)
    assert (result.code, judge.requests) == (2, [])
    assert message in result.err


def test_an_audit_of_bare_logs_keeps_the_cap_and_resumes(judge):
    judge.reply = {"reason": "so", "label": "pass"}
    flags = ["log.jsonl", "--metric", "rubric: {criteria: Polite.}", "--judge", "openai/gpt-4.1"]
    stopped = fairtrial("audit", *flags, "--max-cost", 1e-9, "--json")
    assert (stopped.code, len(judge.requests)) == (3, 1)

    finished = fairtrial("audit", *flags, "--resume", "--max-cost", 10, "--json")
    assert (finished.code, finished.json["run"], len(judge.requests)) == (0, stopped.json["run"], 3)
