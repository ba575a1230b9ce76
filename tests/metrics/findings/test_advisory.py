import json

import pytest

from fairtrial.core.errors import AccessDenied
from fairtrial.metrics.definition import EvalContext
from fairtrial.metrics.findings import run_judge
from tests.support.judges import SAMPLE_ITEMS, FakeJudge, judging

FLAT, _, REPORT = SAMPLE_ITEMS[:3]


def sound(call):
    return call.valid_reply() | ({"claims": ["x"]} if "claims" in call.keys else {})


async def test_one_metrics_failure_leaves_the_rest():
    ctx = judging(lambda call: "?" if "mismatches" in call.keys else sound(call), runs=3)
    report = await run_judge(REPORT, ctx)
    assert [error.split(":")[0] for error in report.errors] == ["numeric_temporal_fidelity"]
    assert "semantic_recovery" not in report.metrics
    assert (len(report.metrics), report.metrics["faithfulness"]) == (13, 0.5)
    assert report.details["faithfulness"]["unsupported_ids"] == ["f2"]
    assert (report.judge_model, report.runs, report.calibrated) == ("fake", 3, False)
    assert json.loads(report.to_json())["metrics"] == report.metrics


@pytest.mark.parametrize("ctx", [judging(AccessDenied("bad key")), EvalContext()])
async def test_with_no_working_judge_only_the_unjudged_metrics_have_values(ctx):
    report = await run_judge(REPORT, ctx)
    assert (report.metrics, len(report.errors)) == (
        {"excerpt_fill_rate": 1, "source_coverage": 1},
        12,
    )


async def test_the_two_kinds_of_faithfulness_keep_their_own_names():
    async def names(selection):
        return set((await run_judge(FLAT, judging(sound), metrics=selection)).metrics)

    basic, own = await names("basic"), await names("process_mining")
    assert {"contains_answer", "rag.faithfulness"} < basic - own
    assert "faithfulness" in own - basic
    assert await names("all") == basic | own


@pytest.mark.parametrize(
    ("judge", "system", "caveat"),
    [
        ("anthropic:claude-haiku-4-5", "claude-sonnet-4-6", True),
        ("openai/gpt-5", "openai-responses/gpt-5", True),
        ("openai/gpt-5", "anthropic/claude-sonnet-4-6", False),
        ("mystery", "mystery", False),
        ("openai/gpt-5", "", False),
    ],
)
async def test_it_warns_when_judge_and_system_share_a_known_provider(judge, system, caveat):
    report = await run_judge({}, EvalContext(client=FakeJudge(name=judge)), pipeline_model=system)
    assert report.same_provider_caveat is caveat
