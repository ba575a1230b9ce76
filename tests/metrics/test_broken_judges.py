"""No judged metric, present or future, turns a broken reply into a number."""

import contextlib

import pytest

from fairtrial.core.errors import AccessDenied, InputError, JudgeError
from fairtrial.metrics.ask import prompt_fingerprint
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.metrics.judging.inputs import unmet_need
from tests.support.judges import SAMPLE_ITEMS, FakeEmbedder, judged_metrics, judging, trace_saying

METRICS = judged_metrics()
every_metric = pytest.mark.parametrize("name", METRICS)


def valid(call):
    return call.valid_reply() | ({"claims": ["It is so."]} if "claims" in call.keys else {})


def wrong_count(call):
    """One verdict too many where they are counted; anywhere else, one too few."""
    reply = valid(call)
    if entries := reply.get("verdicts"):
        return {"verdicts": [*entries, entries[0] | {"item": len(entries) + 1}]}
    reply.popitem()
    return reply


def labelled(label):
    def reply(call):
        broken = call.valid_reply(lambda labels: label)
        return {key: [{"label": label}] if part == [] else part for key, part in broken.items()}

    return reply


BROKEN = {
    "garbage": "Looks fine to me \x00 }{",
    "an empty reply": "",
    "an empty object": {},
    "a wrong count": wrong_count,
    "an unknown label": labelled("splendid"),
    "a number out of range": labelled(7),
    "an outage": ConnectionError("down"),
}


def context(*replies):
    return judging(*replies, embedder=FakeEmbedder(default=[1.0, 0.0]))


async def judged_items(function):
    """Each sample item that the metric asks about, with how many calls a sound judge gets."""
    found = []
    for item in SAMPLE_ITEMS:
        ctx = context(valid)
        with contextlib.suppress(InputError):  # The item is of another kind.
            await function(item, ctx)
        if ctx.client.calls:
            found.append((item, len(ctx.client.calls)))
    assert found, "add an item to SAMPLE_ITEMS that this metric asks its judge about"
    return found


def test_the_metrics_of_every_family_are_discovered():
    assert {"safety", "fields", "rag.faithfulness", "findings.faithfulness"} < METRICS.keys()


@every_metric
@pytest.mark.parametrize("fault", BROKEN)
async def test_a_judge_that_breaks_at_any_call_gives_no_number(name, fault):
    for item, calls in await judged_items(METRICS[name]):
        for sound_calls in range(calls):
            with pytest.raises(JudgeError):
                await METRICS[name](item, context(*[valid] * sound_calls, BROKEN[fault]))


@every_metric
async def test_access_denied_passes_through_and_a_missing_judge_is_named(name):
    for item, _ in await judged_items(METRICS[name]):
        with pytest.raises(AccessDenied):
            await METRICS[name](item, context(AccessDenied("bad key")))
        with pytest.raises(InputError, match="a judge"):
            await METRICS[name](item, EvalContext())


@every_metric
def test_its_prompts_are_declared_and_exist(name):
    assert prompt_fingerprint(METRICS[name], EvalContext())


# The two that grade the retriever never see the answer.
@pytest.mark.parametrize("name", [name for name in METRICS if not name.startswith("rag.context_")])
@pytest.mark.parametrize("pick", [0, -1])
@pytest.mark.parametrize("answer", ["", " \n", None])
async def test_an_empty_answer_never_earns_a_perfect_score(name, pick, answer):
    definition = definition_of(METRICS[name])
    items = [SAMPLE_ITEMS[0] | SAMPLE_ITEMS[1], *SAMPLE_ITEMS]
    item = next(item for item in items if not unmet_need(item, definition.needs))
    item = item | {"answer": answer, "trace": trace_saying(answer)}
    ctx = context(lambda call: call.valid_reply(lambda labels: labels[pick]))
    assert await METRICS[name](item, ctx) in (None, definition.scale.worst)
