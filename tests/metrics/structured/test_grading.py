import json
import sys

import pytest

from fairtrial import run_suite
from fairtrial.clients.judges import CommandJudge
from fairtrial.core.errors import CallFailed, InputError, JudgeError
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.metrics.structured import fields
from tests.support.judges import judging
from tests.support.scored import notes_of_unscored

NO_JUDGE = EvalContext()
SAME = {"match": True, "reason": "the same"}


def grade(answer, reference, ctx=NO_JUDGE, own=None, **options):
    return fields({"answer": answer, "reference": reference, **(own or {})}, ctx, **options)


def from_command(printed="", exit_code=0, stderr=""):
    return {"raw_output": printed, "stderr": stderr, "exit_code": exit_code}


@pytest.mark.parametrize(
    ("given", "expected", "value"),
    [
        (" NEEDS\n info", "needs info", 1),
        ("Zu\u0308rich", "Zürich", 1),
        (1.0, 1, 1),
        (True, 1, 0),
        (0, False, 0),
        ("1", 1, 0),
        (None, None, 1),
        ("", None, 0),
        ((1, 2), [1, 2], 1),
        ([2, 1], [1, 2], 0),
        ([1], [], 0),
        ([], {}, 0),
        ([{"id": 1, "extra": 2}], [{"id": 1}], 1),
    ],
)
async def test_decisions_are_compared_by_code(given, expected, value):
    assert await grade({"key": given, "extra": 1}, {"key": expected}) == value


async def test_the_reason_lists_each_differing_path():
    reading = await grade(
        {"items": [{"id": 2}], "a.b": 1}, {"items": [{"id": 1}], "a.b": 2, "c": 3}
    )
    assert reading.reason == (
        '$.items[0].id: expected 1, got 2; $["a.b"]: expected 2, got 1; $.c: missing, expected 3'
    )


@pytest.mark.parametrize(
    "answer",
    [
        '{"a": 1}',
        'Like {"a": 2, "longer": true}:\n```json\n{"a": 1}\n```',
        'As [1] says, it is {"a": 1}.',
        '<think>{"a": 2, "draft": true}</think>{"a": 1}',
        from_command('{"a": 1}', stderr="a warning"),
    ],
)
async def test_the_json_is_found_in_the_answer(answer):
    assert await grade(answer, '{"a": 1}') == 1


async def test_missing_keys_can_be_ignored():
    assert await grade({"a": 1}, {"a": 1, "b": 2}) == 0
    assert await grade({"a": 1}, {"a": 1, "b": 2}, missing="ignore") == 1


async def test_missing_prose_fails_unless_none_was_expected():
    assert await grade({"a": 1}, {"a": 1, "blockers": []}) == 1
    assert await grade({"a": 1}, {"a": 1, "blockers": ["no tag"]}) == 0


@pytest.mark.parametrize("answer", ["{}", "I cannot help.", "", None, {"a": {}}, {"other": 1}])
async def test_an_answer_of_which_nothing_was_compared_cannot_pass(answer):
    assert await grade(answer, {"a": {"b": 1}, "notes": []}, missing="ignore") == 0


async def test_text_that_is_not_json_is_raw_output():
    assert await grade("No  way", {"raw_output": "no way"}) == 1
    assert (await grade("No way", {"a": 1})).parts == {"output": {"raw_output": "No way"}}


async def test_a_failed_command_passes_only_where_that_is_expected():
    failed = from_command('{"a": 1}', 2, "boom")
    assert (await grade(failed, {"a": 1})).reason == 'the command exited with 2: "boom"'
    assert await grade(failed, {"exit_code": 2, "stderr": "boom"}) == 1
    assert await grade(from_command("{}"), {"exit_code": 2}) == 0
    assert await grade(from_command('{"a": 1}'), {"a": 1, "exit_code": 0}) == 1


async def test_all_differing_prose_goes_into_one_call():
    ctx = judging({"$.reason": SAME, "$.items[0].notes": {"match": False, "reason": "opposite"}})
    reading = await grade(
        {"reason": "too old", "summary": "Same", "items": [{"notes": None}]},
        {"reason": "stale", "summary": "same", "items": [{"notes": ["keep"]}]},
        ctx,
    )
    assert (reading, reading.reason) == (0, "$.items[0].notes: opposite")
    [call] = ctx.client.calls
    assert call.material == {
        "expected_1": "stale",
        "given_1": "too old",
        "expected_2": '["keep"]',
        "given_2": "null",
    }


async def test_a_grader_command_answers_by_path():
    grader = (
        "import json, re, sys; paths = re.findall('(?m)^Field: (.*)', sys.stdin.read());"
        "print(json.dumps({path: {'match': 'why' in path, 'reason': 'no'} for path in paths}))"
    )
    ctx = EvalContext(client=CommandJudge([sys.executable, "-c", grader]), runs=1)
    reading = await grade({"why": 1, "how": 1}, {"why": 2, "how": 2}, ctx, prose=["why", "how"])
    assert (reading, reading.reason) == (0, "$.how: no")


async def test_the_judge_is_not_called_once_a_decision_has_failed():
    ctx = judging({"$.reason": SAME})
    assert await grade({"a": 1, "reason": "x"}, {"a": 2, "reason": "y"}, ctx) == 0
    assert not ctx.client.calls


async def test_samples_are_settled_by_their_median():
    ctx = judging({"$.reason": {"match": False}}, {"$.reason": SAME}, runs=3)
    reading = await grade({"reason": "x"}, {"reason": "y"}, ctx)
    assert (reading, len(ctx.client.calls)) == (1, 3)
    assert reading.confidence < 1


@pytest.mark.parametrize(
    "reply",
    [
        "Looks fine to me",
        "",
        {},
        {"$.reason": {"match": "false"}},
        {"$.reason": {"match": 1}},
        {"$.reason": {"reason": "hard to say"}},
        {"$.other": SAME},
        {"$.reason": SAME, "$.other": SAME},
    ],
)
async def test_an_unusable_verdict_is_retried_once_and_gives_no_number(reply):
    ctx = judging(reply)
    with pytest.raises(JudgeError):
        await grade({"reason": "x"}, {"reason": "y"}, ctx)
    assert len(ctx.client.calls) == 2


async def test_differing_prose_with_no_judge_names_the_fix():
    with pytest.raises(InputError, match=r'\$\.reason differs.*Give the suite a "judge"'):
        await grade({"reason": "x"}, {"reason": "y"})


async def test_the_prose_keys_can_be_replaced(tmp_path):
    schema_file = tmp_path / "grading-schema.json"
    schema_file.write_text('{"prose_fields": ["why"]}')
    ctx = judging({"$.why": SAME})
    for how in ({"prose": ["why"]}, {"schema_file": schema_file}):
        assert await grade({"why": "x"}, {"why": "y"}, ctx, **how) == 1
        assert await grade({"reason": "x"}, {"reason": "y"}, ctx, **how) == 0
        assert await grade({"why": "x"}, {"why": "y"}, ctx, {"prose_fields": []}, **how) == 0


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ({"reason": "Old", "in": [{"a": 1.0}]}, 1),
        ({"reason": "old", "in": [{"a": 1}]}, 0),
        ({"reason": "Old", "in": [{"a": 1, "b": 2}]}, 0),
        ({"reason": "Old"}, 0),
        ("Old", 0),
    ],
)
async def test_exact_compares_whole_values_with_no_judge(answer, value):
    expected = {"reason": "Old", "in": [{"a": 1}]}
    assert await grade(answer, expected, exact=True, missing="ignore") == value


@pytest.mark.parametrize("answer", [from_command("words"), from_command("{}", 1)])
async def test_under_exact_a_command_that_gives_no_json_is_an_error(answer):
    with pytest.raises(CallFailed):
        await grade(answer, {"a": 1}, exact=True)


@pytest.mark.parametrize(
    ("assertion", "held"),
    [
        ({"type": "regex", "field": "mail.body", "pattern": "^HTTPS:", "flags": "im"}, True),
        ({"type": "regex", "field": "mail.body", "pattern": "^https:"}, False),
        ({"type": "contains", "field": "mail.to", "substring": '"b"]'}, True),
        ({"type": "contains", "field": "mail.to.1", "substring": "a", "negate": True}, True),
        ({"type": "contains", "field": "absent", "substring": "a", "negate": True}, False),
        ({"type": "contains_all", "field": "mail.body", "substrings": ["Hi", "bye"]}, False),
        ({"type": "empty", "field": "absent"}, True),
        ({"type": "empty", "field": "count"}, False),
        ({"type": "non_empty", "field": "mail.to"}, True),
        ({"type": "field_true", "field": "id"}, False),
    ],
)
async def test_an_assertion_must_give_the_expected_truth(assertion, held):
    answer = {"id": 1, "count": 0, "mail": {"body": "Hi\nhttps:", "to": ["a", "b"]}}
    for wanted in (True, False):
        value = await grade(answer, {"id": 1, "it": wanted}, assertions={"it": assertion})
        assert value == (held == wanted)


@pytest.mark.parametrize("answer", ["{}", "I refuse.", from_command("", 1)])
async def test_assertions_that_hold_of_nothing_do_not_pass_nothing(answer):
    own = {"assertions": {"has_none": {"type": "empty", "field": "errors"}}}
    assert await grade(answer, {"has_none": True}, own=own) == 0


async def test_a_structural_key_with_no_assertion_fails():
    own = {"assertions": {"has_a": {"type": "non_empty", "field": "a"}}}
    reading = await grade({"a": 1, "has_b": True}, {"has_a": True, "has_b": True}, own=own)
    assert reading.reason == "$.has_b: no assertion has this name"


async def test_assertions_that_would_never_run_are_an_error():
    with pytest.raises(InputError, match="names none"):
        await grade({"a": 1}, {"a": 1}, assertions={"it": {"type": "empty", "field": "a"}})


async def test_judged_assertions_share_one_call(tmp_path):
    path = tmp_path / "assertions.json"
    kind = {"type": "judge", "field": "body", "rubric": "It is kind."}
    path.write_text(json.dumps({"kind": kind, "leaks": {"type": "judge", "rubric": "It leaks."}}))
    ctx = judging({"kind": {"holds": True}, "leaks": {"holds": True, "reason": "it names a key"}})
    reading = await grade({"body": "Hi"}, {"kind": True, "leaks": False}, ctx, assertions=path)
    assert (reading, reading.reason) == (0, "$.leaks: should not hold, but it names a key")
    [call] = ctx.client.calls
    assert call.material == {"given_1": "Hi", "given_2": '{"body": "Hi"}'}
    assert "It is kind." in call.user


@pytest.mark.parametrize(
    ("assertion", "problem"),
    [
        ({"type": "regexp", "field": "a"}, "it.type"),
        ({"type": "regex", "field": "a"}, 'needs "pattern"'),
        ({"type": "regex", "field": "a", "pattern": "("}, "not a regular expression"),
        ({"type": "empty"}, 'needs "field"'),
        ({"type": "empty", "field": "a", "negated": True}, "it.negated"),
        ({"type": "judge", "rubric": "Kind.", "negate": True}, "cannot be negated"),
    ],
)
def test_a_bad_assertion_is_refused_before_the_run(assertion, problem):
    with pytest.raises(InputError, match=problem):
        definition_of(fields).check(assertions={"it": assertion})


async def test_no_reference_does_not_apply_and_a_manual_case_waits():
    assert not (await notes_of_unscored(fields, {"answer": "{}"})).pending
    assert (await notes_of_unscored(fields, {"reference": {"has_a": True}, "manual": True})).pending


async def test_a_reference_that_is_not_structured_is_an_error():
    with pytest.raises(InputError, match="not a JSON object or list"):
        await grade("Paris", "Paris")


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("[1, 2.50, true]", 1),
        ('["1", "2.5", "true"]', 1),
        ("[1, 2.6, true]", 0),
        ("[1, 2.5, 1]", 0),
    ],
)
async def test_a_case_files_list_of_numbers_meets_the_same_numbers(answer, value):
    assert await grade(answer, ["1", "2.5", "true"]) == value


SPELLINGS = [
    ("{price: 9.90}", '{"price": 9.9}', 1),
    ("{price: 9.90}", '{"price": "9.90"}', 1),
    ("{version: 3.10}", '{"version": "3.10"}', 1),
    ("{version: 3.10}", '{"version": 3.1}', 1),
    ("{version: 3.10}", '{"version": "3.1"}', 0),
    ("{a: [{zip: 12345}, 1e3]}", '{"a": [{"zip": "12345"}, 1000]}', 1),
    ("[{v: 3.10}, 2.50]", '[{"v": "3.10"}, 2.5]', 1),
    ('{version: "3.10"}', '{"version": 3.1}', 0),
    ("'{\"count\": 3}'", '{"count": "3"}', 0),
]


@pytest.mark.parametrize("inline", [True, False])
def test_an_unquoted_number_in_yaml_matches_its_value_and_its_spelling(project, inline):
    cases = "".join(
        f"- {{input: case {number}, reference: {reference}, answer: '{answer}'}}\n"
        for number, (reference, answer, _) in enumerate(SPELLINGS)
    )
    (project / "cases.yaml").write_text(cases)
    source = f"\n{cases}" if inline else "cases.yaml"
    (project / "suite.yaml").write_text(f"metrics: [fields]\ncases: {source}")
    scores = [trial.scores["fields"].value for trial in run_suite().trials()]
    assert scores == [value for *_, value in SPELLINGS]
