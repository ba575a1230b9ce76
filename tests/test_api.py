import asyncio
import sys

import pytest

import fairtrial
from fairtrial import InputError, Suite, evaluate, load_run, read_traces, run_suite, score
from tests.support.cli import fairtrial as command
from tests.support.cli import write

CASES = [{"input": "a", "reference": "A"}, {"input": "b", "reference": "c"}]


def test_every_exported_name_resolves():
    assert all(getattr(fairtrial, name) is not None for name in fairtrial.__all__)


async def test_blocking_calls_work_inside_a_running_loop(project):
    loop = asyncio.get_running_loop()

    runs = [evaluate(CASES, str.upper, ["exact"]) for _ in range(2)]

    assert [run.metrics["exact"].value for run in runs] == [0.5, 0.5]
    assert asyncio.get_running_loop() is loop
    assert "uvloop" not in type(asyncio.get_event_loop_policy()).__module__


async def test_the_async_call_keeps_targets_on_the_callers_loop(project):
    loop = asyncio.get_running_loop()

    async def target(asked):
        return asked.upper() if asyncio.get_running_loop() is loop else "elsewhere"

    run = await fairtrial.run_suite_async(Suite(cases=CASES, target=target, metrics=["exact"]))

    assert run.metrics["exact"].value == 0.5


def test_a_run_can_be_loaded_again_and_printed(project):
    run = evaluate(iter(CASES), str.upper, ["exact"], gates=["all_pass"], store="my.db")

    assert load_run(run.id[:5], store="my.db").to_dict() == run.to_dict()
    assert [trial.trace.answer for trial in run.trials(failures=True)] == ["B"]
    assert str(run).endswith("FAIL: all_pass (1 of 2 trials did not pass)")


def test_a_misspelt_setting_is_an_error(project):
    with pytest.raises(InputError, match='Did you mean "repeats"'):
        evaluate(CASES, str, repeat=3)
    with pytest.raises(InputError, match='Did you mean "format"'):
        read_traces("logs", formt="auto")


def test_a_scenario_is_scored_turn_by_turn_and_can_be_rescored(project):
    agent = """
        import pathlib, sys
        verb, name = sys.stdin.read().split()
        {"create": pathlib.Path.touch, "delete": pathlib.Path.unlink}[verb](pathlib.Path(name))
    """
    suite = f"""
        target: {{command: ['{sys.executable}', '{{suite_dir}}/agent.py']}}
        cases:
          - id: tidy
            files: {{README.md: "# demo"}}
            turns:
              - {{say: create a.txt, metrics: [{{file_exists: {{path: a.txt}}}}]}}
              - {{say: delete a.txt, metrics: [{{file_exists: {{path: README.md}}}}]}}
        gates: [all_pass]
    """
    write(project, {"agent.py": agent, "suite.yaml": suite})
    assert command("run", "--transcript").banner == "PASS: 1 scenario passed"

    write(project, {"suite.yaml": suite.replace("path: README.md", "path: a.txt")})
    rescored = run_suite(rescore="latest")
    assert {name: own.value for name, own in rescored.metrics.items()} == {
        "turn1.file_exists": 1,
        "turn2.file_exists": 0,
    }

    write(project, {"suite.yaml": suite.replace("create a.txt", "crash now")})
    (trial,) = run_suite().trials()
    assert [score.value for score in trial.scores.values()] == [0, 0]
    assert "not reached" in trial.scores["turn2.file_exists"].reason


def test_logged_messages_are_audited_from_a_suite_or_from_python(project):
    def asks_for(*tools):
        calls = [
            {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
            for name in tools
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    hello = {"role": "user", "content": "hello"}
    logs = [
        {"task_id": 1, "messages": [hello, asks_for("a"), asks_for("a", "b"), asks_for("c")]},
        {"task_id": 1, "messages": [hello | {"content": "hi"}, asks_for("a")]},
    ]
    suite = "traces: {path: logs/}\nmetrics: [agent.single_tool_call]"
    write(project, {"logs/chat.jsonl": logs, "suite.yaml": suite})
    metrics = ["agent.single_tool_call"]

    for run in (run_suite(), score("logs", metrics), score(read_traces("logs"), metrics)):
        summary = run.metrics["agent.single_tool_call"]
        assert (summary.value, summary.numerator, summary.denominator) == (0.75, 3, 4)
    assert [(line["repeat"], line["input"]) for line in command("export").lines] == [
        (0, "hello"),
        (1, "hi"),
    ]


def test_logged_trials_of_one_case_are_each_scored_against_their_own_reference(project):
    trials = []
    for country, capital in [("Atlantis", None), ("France", "Paris"), ("Italy", "Rome")]:
        with fairtrial.record(scenario="capital", intent=country, reference=capital, to=False) as r:
            r.set_answer("Paris")
        trials.append(r.trial)

    run = score(trials, ["exact"])

    assert [(t.case.reference, t.scores["exact"].value) for t in run.trials()] == [
        (None, None),
        ("Paris", 1),
        ("Rome", 0),
    ]
