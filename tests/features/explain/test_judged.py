"""`explain` with a judge, which is a provider on loopback."""

import csv
import json
import shutil
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from fairtrial import InputError, compare, evaluate, explain, load_run
from fairtrial.features.explain.categories import read_categories
from fairtrial.features.explain.result import current_explanation
from fairtrial.store.store import Store
from tests.support import cli
from tests.support.failing import block, bot, cases, judge, stage_of
from tests.support.provider import Provider

pytestmark = pytest.mark.usefixtures("project")

FILE = Path("categories.yaml")


@pytest.fixture
def provider(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-loopback-provider")
    with Provider(reply=judge) as provider:
        yield provider


def run_with(provider, answer, **settings):
    """Run a suite's file over these answers. Its metric needs no judge."""
    model = {"model": "openai/mock", "base_url": provider.url, "max_retries": 0}
    keys = {"cases": "cases.jsonl", "metrics": ["exact"], "concurrency": 4} | settings
    keys["judge"] = keys.get("judge") or model | {"price": {"input": 1, "output": 0}}
    rows = [case | {"answer": answer(case["input"])} for case in cases(30)]
    cli.write(Path(), {"cases.jsonl": rows, "suite.yaml": json.dumps(keys)})
    cli.fairtrial("run")
    return load_run()


@pytest.fixture
def run(provider):
    return run_with(provider, bot(range(12), range(12, 17), [17, 18]))


def stages(provider):
    counts = Counter(map(stage_of, provider.requests))
    provider.requests.clear()
    return counts


def counts(explanation):
    return {each.name: each.count for each in explanation.categories}


def test_the_suites_judge_notes_drafts_and_assigns_once(provider, run):
    result = cli.fairtrial("explain", "--json", "-o", "report.md")
    found = [(each["name"], each["count"]) for each in result.json["categories"]]
    assert found == [("ignored the date", 12), ("gave up", 5), ("other", 2)]
    first = result.json["assignments"][0]
    assert (first["case"], first["fault"], first["step"]) == ("q0", "It used the year 2019.", "s2")
    assert stages(provider) == {"note": 19, "draft": 1, "assign": 19}
    assert "assigning failures · 19/19" in result.err
    assert "ignored the date" in Path("report.md").read_text()
    assert [each.name for each in read_categories(FILE)] == ["ignored the date", "gave up"]

    again = explain()
    assert again.to_dict()["categories"] == result.json["categories"]
    assert (again.spent.calls, again.spent.cached, stages(provider)) == (0, 38, {})
    assert explain(judge=False).judge is None
    with Store() as store:
        assert current_explanation(store.find()).categories == again.categories


def test_a_moved_project_keeps_its_judge_and_another_suite_lends_none(project, run, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, project.with_name(f"{project.name}-moved")))
    assert explain(dry_run=True).judge == "openai/mock"
    Path("suite.yaml").write_text("name: another\ncases: [a]\njudge: openai/elsewhere")
    assert explain(dry_run=True).judge is None


def test_a_resumed_run_no_longer_shows_its_old_explanation(provider, run):
    explain()
    with Store() as store:
        assert current_explanation(store.find()).judge == "openai/mock"
        store.end(store.find(), "finished", None, run.verdict)
        assert current_explanation(store.find()).judge is None


def test_an_edited_file_is_used_and_kept_and_no_trace_is_read_again(provider, run):
    explain()
    stages(provider)
    FILE.write_text(edited := FILE.read_text().replace("Give the date.", "Say what day it is."))
    assert explain().categories[0].fix == "Say what day it is."
    assert stages(provider) == {}
    FILE.write_text(edited := edited + "- name: wrong language\n- name: rude\n")
    expected = {"ignored the date": 12, "gave up": 5, "wrong language": 2, "rude": 0, "other": 0}
    assert counts(explain()) == expected
    assert (stages(provider), FILE.read_text()) == ({"assign": 19}, edited)


def test_a_later_run_uses_the_categories_and_shows_what_fell(provider, run):
    explain()
    stages(provider)
    run_with(provider, bot(range(2), range(12, 17), [17, 18]))
    result = cli.fairtrial("explain", "--against", run.id)
    assert "ignored the date fell from 12 to 2" in result.out
    assert stages(provider) == {}

    (compared,) = compare(run, load_run()).report.categories
    assert compared == explain(against=run).comparisons[0]
    assert "ignored the date" in cli.fairtrial("compare", run.id, "latest").out
    FILE.write_text("- ignored the date\n")
    explain()
    assert compare(run, load_run()).report.categories == ()


def test_a_dry_run_counts_what_is_not_cached_and_writes_nothing(provider, run):
    assert cli.fairtrial("explain", "--dry-run", "--json").json["calls"] == 39
    assert (stages(provider), FILE.exists()) == ({}, False)
    explain()
    assert explain(dry_run=True).calls == 0
    FILE.write_text("- gave up\n")
    assert explain(dry_run=True).calls == 19


@pytest.mark.parametrize("has_file", [False, True])
def test_a_cap_holds_and_the_next_call_pays_only_for_the_rest(provider, run, has_file):
    if has_file:
        FILE.write_text("- ignored the date\n- gave up\n")
    result = cli.fairtrial("explain", "--max-cost", 0.004, "--json")
    assert (result.code, "same command again" in result.err) == (3, True)
    assert 0 < result.json["spent"]["cost_usd"] <= 0.004
    if has_file:
        placed = sum(each["count"] for each in result.json["categories"])
        assert 0 < placed == 19 - result.json["unassigned"] < 19
    else:
        assert (result.json["judge"], FILE.exists()) == (None, False)
    assert counts(explain())["ignored the date"] == 12
    assert len(provider.requests) == 38 + (not has_file)


@pytest.mark.slow
def test_after_a_kill_only_the_calls_in_flight_are_paid_again(provider, run):
    tenth, killed = threading.Event(), threading.Event()

    def reply(request):
        if len(provider.requests) >= 10:
            tenth.set()
            killed.wait(60)
        return judge(request)

    provider.reply = reply
    process = cli.spawn("explain")
    assert tenth.wait(120)
    process.send_signal(signal.SIGKILL)
    cli.finished(process)
    killed.set()
    assert counts(explain())["gave up"] == 5
    assert len(provider.requests) <= 39 + 4


@pytest.mark.parametrize("bad", ["I refuse", '{"reason": "", "step": "s99", "fault": "It erred."}'])
def test_a_bad_reply_costs_one_failure_which_is_not_called_other(provider, run, bad):
    provider.reply = lambda request: bad if "order 3 is" in request.prompt else judge(request)
    result = explain()
    assert (counts(result), result.unassigned) == (
        {"ignored the date": 11, "gave up": 5, "other": 2},
        1,
    )
    assert result.categories[0].share == 11 / 18
    assert cli.fairtrial("explain").code == 3


def test_a_judge_that_is_down_stops_the_work_and_code_groups_the_failures(provider, run):
    provider.faults = {"server-error": 1}
    result = explain()
    assert "could not be reached" in result.stopped
    assert (result.judge, result.categories[0].count, FILE.exists()) == (None, 12, False)
    assert len(provider.requests) <= 4


def test_peoples_labels_measure_the_assignment(provider, run):
    explain()
    assert cli.fairtrial("explain", "--sample", 50, "-o", "sheet.csv").code == 0
    text = Path("sheet.csv").read_text("utf-8-sig")
    assert "ignored the date" not in text
    rows = list(csv.DictReader(text.splitlines(keepends=True)))
    for row in rows:
        number = int(row["case"][1:])
        row["label"] = "Ignored the date" if number < 10 else "gave up" if number < 17 else ""
    with Path("sheet.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    check = explain(labels="sheet.csv").labels
    assert (check.agreement.agreed.count, check.agreement.compared) == (15, 17)
    chance = (10 * 12 + 7 * 5) / 17**2
    assert check.agreement.kappa.value == pytest.approx((15 / 17 - chance) / (1 - chance))
    assert {each.case for each in check.disagreements} == {"q10", "q11"}
    assert "agreed 15/17" in cli.fairtrial("explain", "--labels", "sheet.csv").out
    assert "may hold labels" in cli.fairtrial("explain", "--sample", 5, "-o", "sheet.csv").err
    run_with(provider, bot(range(19)))
    assert f"is for run {run.id}" in cli.fairtrial("explain", "--labels", "sheet.csv").err


@pytest.mark.parametrize(
    ("categories", "labels", "problem"),
    [
        ("", None, "categories.yaml:1: this is no list"),
        ("categories: []", None, "there are no categories"),
        ("- a\n- A\n", None, 'categories.yaml:2: two categories are named "A"'),
        ("- name: a\n  descripton: b\n", None, 'categories.yaml:2: .* Did you mean "description"'),
        ("- description: b\n", None, "needs a name"),
        ("- name: [a]\n", None, "not text"),
        ("gave up: It did.", "case,label\nq1,gave upp", 'l.csv:2: .* Did you mean "gave up"'),
        ("- a", "case,label\nq29,a", 'l.csv:2: case "q29" is no failure'),
        ("- a", "case,label\nq1,a\nq1,other", "l.csv:3: .* two labels"),
        ("- a", "case,variant,label\nq1,new,a", 'l.csv:2: .* no variant "new"'),
        ("- année\n- anne\u0301e", None, "two categories are named"),
        ("- a", "case,label\nq1,", "no row has a label"),
    ],
)
def test_a_bad_file_ends_before_any_call(provider, run, categories, labels, problem):
    cli.write(Path(), {FILE: categories, "l.csv": labels or ""})
    with pytest.raises(InputError, match=problem):
        explain(labels=labels and "l.csv")
    assert provider.requests == []


def test_a_long_trace_is_cut_in_its_longest_steps_and_says_so(provider):
    run_with(provider, lambda asked: bot([0])(asked) + " and on" * 40_000 * ("r 0?" in asked))
    explain()
    transcript = block(provider.requests[0], "transcript")
    assert len(transcript) < 121_000
    assert "in order 0?" in transcript and "characters left out" in transcript


def test_a_secret_in_a_reply_reaches_no_file_or_report(provider, run, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-shop-0123456789abcdef0123")
    provider.reply = lambda request: judge(request).replace("year", f"year {secret}")
    shown = cli.fairtrial("explain", "--json")
    stored = b"".join(path.read_bytes() for path in Path(".fairtrial").iterdir())
    assert secret not in shown.out + shown.err + FILE.read_text()
    assert secret.encode() not in stored


def test_a_command_as_judge_goes_on_where_it_stopped_but_takes_no_cap(provider):
    script = """
        import json, sys
        open("calls", "a").write(".")
        sys.stdin.read()
        print(json.dumps({"reason": "r", "fault": "f", "category": "a"}))
    """
    cli.write(Path(), {"judge.py": script, FILE: "- a"})
    run_with(provider, bot([0]), judge={"command": [sys.executable, "judge.py"]})
    with pytest.raises(InputError, match="--max-cost cannot hold"):
        explain(max_cost=1)
    assert counts(explain()) == counts(explain()) == {"a": 1, "other": 0}
    assert Path("calls").read_text() == ".."


def test_a_judge_of_the_users_own_is_asked_and_a_dry_run_is_not():
    class Own:
        calls = 0

        async def chat_json(self, system, user, max_tokens):
            self.calls += 1
            drafted = [{"name": "stale", "description": "Old facts."}]
            return {"reason": "r", "fault": "f", "category": "stale", "categories": drafted}

    run, own = evaluate(cases(3), bot([0]), ["exact"], name="shop bot"), Own()
    assert (explain(run, judge=own, dry_run=True).calls, own.calls) == (3, 0)
    assert counts(explain(run, judge=own)) == {"stale": 1, "other": 0}
    assert Path("shop-bot.categories.yaml").exists()


def test_a_question_is_put_to_every_trace_of_a_run(provider, run):
    assert explain(ask="Did it apologise?", dry_run=True).calls == 30
    result = cli.fairtrial("explain", "--ask", "Did it apologise?", "--json")
    found = result.json
    assert [found[key] for key in ("yes", "no", "unclear", "share")] == [5, 23, 2, 5 / 28]
    cited = {"step": "s2", "text": "assistant: Sorry, I cannot help with order 12."}
    assert found["answers"][12]["steps"] == [cited]
    assert "yes in 5 of 28 traces" in result.err
    assert explain(ask="Did it apologise?").spent.cached == 30
    assert stages(provider) == {"ask": 30}


def test_a_question_is_put_to_a_folder_of_logs(provider):
    chats = [
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": said}]}
        for said in ("Sorry", "Hello", "Good day")
    ]
    cli.write(Path("logs"), {"a.jsonl": chats, "b.jsonl": json.dumps(chats[0]) + "\n{broken\n"})
    model = {"model": "openai/mock", "base_url": provider.url}
    result = explain("logs", ask="Did it apologise?", judge=model)
    assert (result.traces, result.yes, result.no) == (4, 2, 2)
    assert "1 record could not be read" in str(result)
    with pytest.raises(InputError, match="lgos"):
        explain("lgos/", ask="Did it?", judge=model)


def test_a_teammate_with_no_suite_gets_the_explanation_that_came_with_the_run(provider, run):
    judged = explain()
    cli.fairtrial("export", "-o", "run.fairtrial")
    Path("suite.yaml").unlink()
    cli.fairtrial("import", "run.fairtrial", "--store", "theirs.db")
    stages(provider)

    theirs = explain(store="theirs.db")

    assert (theirs.categories, theirs.spent.calls, stages(provider)) == (judged.categories, 0, {})
    assert explain(store="theirs.db", judge=False).judge is None
    assert explain(store="theirs.db", metric="exact").judge is None
