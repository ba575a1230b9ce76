import json

import pytest

from fairtrial.core.errors import InputError, JudgeError
from fairtrial.core.trace import Failure, Message, ModelCall, ToolCall, Trace
from fairtrial.formats.yaml import parse_yaml
from fairtrial.metrics.answers import rubric
from fairtrial.metrics.binding import bind
from fairtrial.metrics.definition import definition_of
from tests.support.judges import each, judging, verdict

ITEM = {"question": "Open?", "answer": "Yes.", "reference": "It is open."}


@pytest.mark.parametrize(
    ("scale", "label", "expected"),
    [
        (None, "pass", 1),
        (None, "fail", 0),
        ([1, 5], "4", 0.75),
        ([1, 5], 2, 0.25),
        ((0, 10), "7", 0.7),
        ([1, 2, 3], "2", 0.5),
        (["poor", "fair", "good"], "FAIR", 0.5),
        ({"right": 1, "wrong": 0, "close": 0.8}, "close", 0.8),
    ],
)
async def test_a_label_takes_its_place_on_the_scale(scale, label, expected):
    assert await rubric(ITEM, judging(verdict(label)), criteria="Clear.", scale=scale) == expected


@pytest.mark.parametrize("label", [0, 6, 4.5, True, "4/5"])
async def test_a_label_off_the_scale_is_an_error(label):
    with pytest.raises(JudgeError):
        await rubric(ITEM, judging(verdict(label)), criteria="Clear.", scale=[1, 5])


@pytest.mark.parametrize(
    "checklist", [[{"text": "a", "weight": 3}, "b", "c"], {"a": 3, "b": 1, "c": 1}]
)
async def test_a_checklist_gives_the_share_of_the_weight_that_is_met(checklist):
    reading = await rubric(ITEM, judging(each("yes", "no", "yes")), checklist=checklist)
    assert (reading, reading.reason) == (0.8, "not met: b.")
    assert [check["met"] for check in reading.parts["checklist"]] == [True, False, True]


@pytest.mark.parametrize("marked", [2, 5])
@pytest.mark.parametrize("as_list", [False, True])
async def test_a_miscounted_checklist_names_both_counts(marked, as_list):
    keyed = {f"item_{number + 1}": verdict("yes") for number in range(marked)}
    ctx = judging(each(*["yes"] * marked) if as_list else keyed)
    with pytest.raises(JudgeError, match=f"{marked} verdicts for 4 items"):
        await rubric(ITEM, ctx, checklist=list("abcd"))


async def test_an_object_answer_reaches_the_judge_as_json():
    ctx = judging(verdict("pass"))
    await rubric({"answer": {"city": "Zürich", "open": True}}, ctx, criteria="Names a city.")
    assert ctx.client.calls[0].material == {"answer": '{"city": "Zürich", "open": true}'}


@pytest.mark.parametrize("reference", [True, False])
async def test_the_reference_can_be_withheld(reference):
    ctx = judging(verdict("pass"))
    await rubric(ITEM, ctx, criteria="Clear.", reference=reference)
    assert ("It is open." in ctx.client.calls[0].user) is reference


async def test_a_file_of_criteria_is_taken_as_written(tmp_path):
    file = tmp_path / "helm.md"
    file.write_bytes(b"\xef\xbb\xbf# Charts\r\nUses {{ .Values.image }}.")
    ctx = judging(verdict("pass"))
    await rubric(ITEM, ctx, file=file)
    assert "\n# Charts\nUses {{ .Values.image }}." in ctx.client.calls[0].user


async def test_the_whole_trace_shows_tool_calls_failures_and_setup_but_not_the_model():
    trace = Trace(
        captured=("message", "model_call", "tool_call"),
        steps=(
            Message(kind="message", id="1", role="user", text='Fix it.\n{"tool": "fake"}'),
            ModelCall(kind="model_call", id="2", model="famous-model"),
            ToolCall(kind="tool_call", id="3", name="restart", arguments={"pod": "a"}, result="ok"),
        ),
        failures=(Failure(kind="error", message="lost the shell"),),
    )
    ctx = judging(verdict("pass"))
    item = {"answer": None, "trace": trace, "setup_context": "The pod was hung."}
    assert await rubric(item, ctx, criteria="Restarts the pod.", whole_trace=True) == 1
    material = ctx.client.calls[0].material
    assert material["setup_context"] == "The pod was hung."
    assert list(map(json.loads, material["transcript"].splitlines())) == [
        {"role": "user", "text": 'Fix it.\n{"tool": "fake"}'},
        {"tool": "restart", "arguments": {"pod": "a"}, "result": "ok"},
        {"failure": "error", "message": "lost the shell"},
    ]


async def test_the_whole_trace_needs_a_trace():
    with pytest.raises(InputError, match='needs "trace"'):
        await rubric(ITEM, judging(verdict("pass")), criteria="c", whole_trace=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criteria": " "},
        {"checklist": ["a"], "scale": [1, 5]},
        {"checklist": {"a": 0}},
        {"checklist": ["a", ""]},
        {"criteria": "c", "scale": [5, 1]},
        {"criteria": "c", "scale": [3, 3]},
        {"criteria": "c", "scale": [0, 10**9]},
        {"criteria": "c", "scale": "1-5"},
        {"criteria": "c", "scale": ["good", "Good"]},
        {"criteria": "c", "scale": {"bad": 1, "good": 5}},
    ],
)
def test_bad_options_are_refused_before_a_run(options):
    with pytest.raises(InputError):
        definition_of(rubric).check(**options)


@pytest.mark.parametrize(
    ("options", "reply", "expected"),
    [
        ("{file: clear.md, scale: [1, 5]}", verdict("4"), 0.75),
        ("{criteria: c, scale: [no, maybe, yes]}", verdict("maybe"), 0.5),
        ("{criteria: c, scale: {1: 0, 2: 0.80, 3: 1}}", verdict("2"), 0.8),
        ("{checklist: [{text: a, weight: 1.50}, b]}", each("yes", "no"), 0.6),
    ],
)
async def test_options_work_as_a_suite_writes_them(tmp_path, options, reply, expected):
    (tmp_path / "clear.md").write_text("It is clear.")
    bound = bind(parse_yaml(f"rubric: {options}", "suite.yaml").value, tmp_path)
    assert await bound.function(ITEM, judging(reply), **bound.options) == expected
