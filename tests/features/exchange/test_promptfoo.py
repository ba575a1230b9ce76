import json
import os
import subprocess
from pathlib import Path

import pytest

from fairtrial import load_run
from tests.support.cli import fairtrial, write
from tests.support.peers import CACHE
from tests.support.skipping import lacking

VERSION = "0.121.20"


def result(word, passes=True, column=0, check=None, **keys):
    assertion = {"type": "contains", "value": word, "metric": "has"}
    checked = {"pass": passes, "score": int(passes), "reason": "Looked", "assertion": assertion}
    return {
        "promptIdx": column,
        "provider": {"id": "echo"},
        "prompt": {"raw": f"Say {word}"},
        "testCase": {"vars": {"word": word}, "assert": [assertion]},
        "response": {"output": word},
        "cost": 0,
        "success": passes,
        "score": int(passes),
        "namedScores": {"has": int(passes)},
        "gradingResult": {"componentResults": [checked | (check or {})]},
        "failureReason": int(not passes),
    } | keys


def imported(rows, prompts=("Say {{word}}",), name="out.json"):
    columns = [{"raw": raw, "label": raw, "provider": "echo"} for raw in prompts]
    results = {"version": 3, "results": rows, "prompts": columns}
    Path(name).write_text(json.dumps({"evalId": name, "results": results}), encoding="utf-8")
    return load_run(fairtrial("import", name, "--json").json["run"])


def test_a_variant_is_a_provider_with_a_prompt(project):
    rows = [result("a", False, 1), result("a"), result("b", True, 1), result("b")]
    variants = imported(rows, ["Say {{word}}", "Shout {{word}}"]).variants

    values = [(name, each.metrics["pass"].value) for name, each in variants.items()]
    assert values == [("echo/prompt1", 1), ("echo/prompt2", 0.5)]


@pytest.mark.parametrize(
    "broken",
    [
        {"failureReason": 2, "error": "HTTP 500", "response": {}, "namedScores": {}},
        {"check": {"metadata": {"graderError": True}}},
        {"check": {"reason": "Custom function threw error: oops"}},
    ],
)
def test_an_error_is_not_a_failed_assertion(broken, project):
    metrics = imported([result("a"), result("b", False, **broken)]).metrics

    assert list(metrics) == ["pass", "score", "has"]
    assert {(each.value, each.errors) for each in metrics.values()} == {(1, 1)}


def test_a_score_that_is_no_number_is_not_zero_and_an_unknown_cost_is_not_free(project):
    (trial,) = imported([result("a", score=None, namedScores={"has": "high"})]).trials()

    assert (trial.scores["score"].status, trial.scores["has"].status) == ("error", "error")
    assert trial.trace.usage.cost_usd is None


def test_the_same_vars_are_repeats_unless_their_assertions_differ(project):
    other = result("a", testCase={"vars": {"word": "a"}, "assert": [{"type": "is-json"}]})
    trials = list(imported([result("a"), result("a", False), other]).trials())

    assert [trial.repeat for trial in trials] == [0, 1, 0]
    assert len({trial.case.id for trial in trials}) == 2


def test_two_files_pair_by_their_vars_in_any_order(project):
    before = imported([result("a", False), result("b"), result("c")])
    after = imported([result("b"), result("a")], name="after.json")

    comparison = fairtrial("compare", before.id, after.id, "--json").json["comparisons"][0]
    assert (comparison["pairs"], comparison["difference"]) == (2, 0.5)


def promptfoo(*arguments):
    """The real one, with no network: even with telemetry off, it reports that it is off."""
    folder = CACHE / "peers" / f"promptfoo-{VERSION}"
    program = folder / "node_modules" / ".bin" / "promptfoo"
    if subprocess.run("unshare -rn true", shell=True, capture_output=True).returncode:
        lacking("promptfoo is run only where unshare can take its network away")
    if not program.exists():
        install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run([*install, "--prefix", folder, f"promptfoo@{VERSION}"], check=True)
    off = {f"PROMPTFOO_DISABLE_{what}": "1" for what in ("TELEMETRY", "UPDATE", "SHARING")}
    env = os.environ | off | {"PROMPTFOO_CONFIG_DIR": str(Path("promptfoo").absolute())}
    return subprocess.run(
        ["unshare", "-rn", program, *arguments], env=env, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_results_that_promptfoo_itself_writes(project):
    files = {
        "down.js": """
            module.exports = class {
              id() { return "down"; }
              async callApi() { return { error: "out of order" }; }
            };""",
        "promptfooconfig.yaml": """
            description: greetings
            prompts: ["Say {{word}}", "Shout {{word}}"]
            providers: [echo, "file://down.js"]
            tests:
              - {vars: {word: hi}, assert: [{type: starts-with, value: Say, metric: calm}]}
              - {vars: {word: ho}, assert: [{type: contains, value: ho}]}
              - {vars: {word: broken}, assert: [{type: javascript, value: output.no.such}]}
              - {vars: {word: lost}, assert: [{type: javascript, value: "NaN"}]}
              - {vars: {word: unchecked}}
            """,
    }
    write(project, files)
    finished = promptfoo("eval", "--output", "out.json", "--repeat", "2", "--no-cache")
    assert Path("out.json").exists(), finished.stderr

    assert "counted 4 results that the file lacks" in fairtrial("import", "out.json").out
    run = load_run()
    passes = {name: variant.metrics["pass"] for name, variant in run.variants.items()}
    assert {name: (each.value, each.scored, each.errors) for name, each in passes.items()} == {
        "echo/prompt1": (1, 4, 2),
        "echo/prompt2": (0.5, 4, 2),
        "down/prompt1": (None, 0, 10),
        "down/prompt2": (None, 0, 10),
    }
    assert run.variants["echo/prompt2"].metrics["calm"].value == 0
    assert run.report.suite == "greetings"
