import json
import shlex
import sys
from collections import Counter

import pytest

from fairtrial.formats.fixtures import read_fixtures
from tests.support.cli import fairtrial, write
from tests.support.data import real_data

OUTCOMES = ("PASS", "FAIL", "ERROR", "MANUAL")


@pytest.fixture(autouse=True)
def no_grader_installed(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project / "no programs"))


def python(code):
    return shlex.join([sys.executable, "-S", "-c", f"import sys, json\n{code}"])


def printing(value):
    return python(f"print({json.dumps(value)!r})")


def noting(name):
    return f"open({name!r}, 'a').write('called\\n')\n"


def calls(project, name):
    return len((project / name).read_text().split()) if (project / name).exists() else 0


def outcomes(result):
    words = (line.partition(" ")[0] for line in result.out.splitlines())
    return Counter(word for word in words if word in OUTCOMES)


def fixtures(project, *expected):
    files = {"evals/step/fixtures/system-prompt.md": "Decide."}
    for number, value in enumerate(expected, start=1):
        case = f"evals/step/fixtures/case-{number}"
        files |= {
            f"{case}/report.md": f"report {number}",
            f"{case}/expected.json": json.dumps(value),
        }
    write(project, files)
    return "evals"


def test_an_echo_of_the_real_fixtures_passes_15_with_no_grader_call(project):
    evals = real_data("skills/evals")
    replies = {case.input: case.reference for case in read_fixtures(evals)}
    (project / "replies.json").write_text(json.dumps(replies))
    echo = "print(json.dumps(json.load(open('replies.json'))[sys.stdin.buffer.read().decode()]))"
    result = fairtrial(
        "run",
        evals,
        "--cli",
        python(noting("cli") + echo),
        "--grader-cli",
        python(noting("grader")),
    )
    assert (result.code, outcomes(result)) == (1, {"PASS": 15, "FAIL": 3, "MANUAL": 3})
    assert result.banner == "21 cases: 15 PASS, 3 FAIL, 0 ERROR, 3 MANUAL"
    assert (calls(project, "cli"), calls(project, "grader")) == (18, 0)
    assert fairtrial("show", "--json").json["variants"]["default"]["trials"]["passed"] == 15


@pytest.mark.parametrize("code", ["print('{}')", "print('I cannot help.')", "sys.exit(1)"])
def test_nothing_a_refusal_and_a_crash_pass_no_real_fixture(code):
    result = fairtrial("run", real_data("skills/evals"), "--cli", python(code))
    assert (result.code, outcomes(result)) == (1, {"FAIL": 18, "MANUAL": 3})


def test_an_empty_object_passes_nothing_even_when_missing_keys_are_ignored():
    evals = real_data("skills/evals")
    result = fairtrial("run", evals, "--cli", printing({}), "--missing", "ignore")
    assert outcomes(result) == {"FAIL": 18, "MANUAL": 3}


def test_tags_are_listed_and_all_must_match():
    evals = real_data("skills/evals")
    assert fairtrial("run", evals, "--list-tags").out == "local-smoke 9\nsmoke 6\n"
    assert len(fairtrial("run", evals, "--tag", "smoke", "--json").json) == 6
    result = fairtrial("run", evals, "--tag", "smoke", "--tag", "smok", "--cli", printing({}))
    assert (result.code, 'Did you mean "smoke"' in result.err) == (1, True)


def test_with_no_command_prompts_are_printed_and_nothing_is_stored(project):
    evals = fixtures(project, {"ok": True})
    result = fairtrial("run", evals)
    assert (result.code, "Decide.\n\nreport 1" in result.out) == (0, True)
    assert '"ok": true' in result.out
    assert "Decide." not in fairtrial("run", evals, "--quiet").out
    assert not (project / ".fairtrial").exists()


def test_manual_cases_do_not_affect_the_exit_code(project):
    arguments = ["run", fixtures(project, {"ok": True}, {"has_link": True})]
    arguments += ["--cli", printing({"ok": True})]
    result = fairtrial(*arguments)
    assert (result.code, outcomes(result)) == (0, {"PASS": 1, "MANUAL": 1})
    assert outcomes(fairtrial(*arguments, "--quiet")) == {"MANUAL": 1}
    assert '--- raw_output ---\n{"ok": true}' in fairtrial(*arguments, "--verbose").out


def test_a_fixture_may_expect_a_failed_command_but_not_with_exact(project):
    arguments = ["run", fixtures(project, {"exit_code": 2, "stderr": "no"})]
    arguments += ["--cli", python("sys.stderr.write('no'); sys.exit(2)")]
    assert outcomes(fairtrial(*arguments)) == {"PASS": 1}
    assert outcomes(fairtrial(*arguments, "--exact")) == {"ERROR": 1}


def test_missing_and_exact_change_what_is_compared(project):
    arguments = ["run", fixtures(project, {"a": 1, "b": 2}, {"a": 1})]
    arguments += ["--cli", printing({"a": 1, "extra": 0})]
    assert outcomes(fairtrial(*arguments)) == {"FAIL": 1, "PASS": 1}
    assert outcomes(fairtrial(*arguments, "--missing", "ignore")) == {"PASS": 2}
    assert outcomes(fairtrial(*arguments, "--exact")) == {"FAIL": 2}


def test_prose_with_no_grader_is_an_error_and_a_resume_does_not_repeat_the_command(project):
    command = python(noting("cli") + """print('{"reason": "it is too old"}')""")
    arguments = ["run", fixtures(project, {"reason": "stale"}), "--cli", command]
    result = fairtrial(*arguments)
    assert (result.code, outcomes(result)) == (1, {"ERROR": 1})
    assert "--grader-cli" in result.out

    grader = printing({"$.reason": {"match": True, "reason": "the same"}})
    result = fairtrial(*arguments, "--resume", "--grader-cli", grader)
    assert (result.code, outcomes(result), calls(project, "cli")) == (0, {"PASS": 1}, 1)


def test_a_slow_command_or_grader_is_an_error(project):
    evals, slow = fixtures(project, {"reason": "stale"}), python("import time; time.sleep(60)")
    result = fairtrial("run", evals, "--cli", slow, "--timeout", 0.2)
    assert (outcomes(result), "after 0.2s" in result.out) == ({"ERROR": 1}, True)
    quick = printing({"reason": "old"})
    result = fairtrial("run", evals, "--cli", quick, "--grader-cli", slow, "--grader-timeout", 0.2)
    assert (outcomes(result), "after 0.2s" in result.out) == ({"ERROR": 1}, True)


def test_fail_fast_leaves_cases_unrun(project):
    evals = fixtures(project, *[{"ok": True}] * 12)
    result = fairtrial("run", evals, "--cli", printing({"ok": False}), "--fail-fast")
    assert (result.code, result.banner.endswith("not run")) == (1, True)


def test_no_case_is_exit_1_and_a_bad_command_exit_2(project):
    assert fairtrial("run", ".", "--cli", printing({})).code == 1
    evals = fixtures(project, {"ok": True})
    for flags in (["--cli", "no-such-program"], ["--cli", "'open"], ["--cli", ""]):
        assert fairtrial("run", evals, *flags).code == 2
    assert fairtrial("run", evals, "--cli", printing({}), "--grader-cli", "no-such").code == 2


def test_a_suite_refuses_the_fixture_flags_and_takes_missing(project):
    cases = [{"input": "q", "answer": '{"a": 1}', "reference": {"a": 1, "b": 2}}]
    suite = "cases: c.jsonl\nmetrics: [{fields: {as: same}}]\ngates: [all_pass]"
    write(project, {"c.jsonl": cases, "suite.yaml": suite, "other.yaml": "cases: c.jsonl"})
    refused = fairtrial("run", "--timeout", 5)
    assert (refused.code, "--timeout is for a folder of fixtures" in refused.err) == (2, True)
    assert (fairtrial("run").code, fairtrial("run", "--missing", "ignore").code) == (1, 0)
    assert fairtrial("run", "other.yaml", "--missing", "ignore").code == 2
