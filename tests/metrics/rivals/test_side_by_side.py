import asyncio
import itertools

import pytest

from fairtrial.core.case import Case, own_case, with_own_case
from fairtrial.core.errors import InputError, JudgeError
from fairtrial.core.trace import Failure, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.metrics import comparative, pairwise
from fairtrial.metrics.rivals.attempts import blinder
from tests.support.judges import MemoryCache, judging
from tests.support.rivals import for_fake, prefers_first, scripted, takes_their_word

both = pytest.mark.parametrize("metric", [comparative, pairwise])


def trace(answer, *, tokens=100, calls=1, ms=1000, failures=(), model=None, **fields):
    builder = TraceBuilder()
    builder.message("system", "A prompt that only this variant has.")
    builder.message("user", "Why is the pod down?")
    usage = Usage(input_tokens=tokens, output_tokens=None if tokens is None else 0)
    builder.model_call(model=model, usage=usage, calls=calls)
    builder.message("assistant", answer)
    builder.failures += [Failure(kind="error", message=message) for message in failures]
    return builder.build("failed" if failures else "ok", duration_ms=ms, **fields)


async def score_all(metric, traces, ctx, **options):
    def item(name):
        rivals = {other: each for other, each in traces.items() if other != name}
        own = traces[name]
        asked = own_case(Case(input="Why is the pod down?"), own).input
        shared = {"setup_context": "Its memory limit was halved.", "rivals": rivals}
        return shared | {"input": asked, "question": asked, "answer": own.answer, "trace": own}

    values = await asyncio.gather(*(metric(item(name), ctx, **options) for name in traces))
    return dict(zip(traces, values, strict=True))


def honest(**settings):
    return judging(for_fake(takes_their_word), **settings)


async def test_code_measures_against_the_best_and_does_the_arithmetic():
    traces = {"a": trace("good"), "b": trace("excellent", tokens=400, calls=2, ms=5000)}
    scores = await score_all(comparative, traces, honest())
    assert scores["a"] == pytest.approx(0.4 * 0.75 + 0.3 * 2.75 / 3 + 0.2 * 1.75 / 2 + 0.1 * 0.75)
    assert scores["b"] == pytest.approx(0.4 + 0.3 * (0.25 + 1 + 0.5) / 3 + 0.2 * 1.2 / 2 + 0.1)
    assert scores["b"].parts["criteria"]["efficiency"] == {
        "token_usage": 0.25,
        "diagnostic": 1.0,
        "iterations": 0.5,
    }


@pytest.mark.parametrize("unknown", [{"tokens": None}, {"tokens": 0}])
async def test_an_unknown_amount_is_left_out_for_every_variant(unknown):
    traces = {"a": trace("good", ms=None, **unknown), "b": trace("good too", tokens=900, ms=9000)}
    scores = await score_all(comparative, traces, honest())
    assert scores["a"] == scores["b"] == pytest.approx(0.7 * 0.75 + 0.3 * 1.75 / 2)
    for score in scores.values():
        assert score.parts["criteria"]["efficiency"]["token_usage"] is None
        assert score.parts["criteria"]["performance"]["response_time"] is None


async def test_a_failed_variant_is_judged_but_neither_wins_nor_sets_the_pace():
    traces = {"quit": trace("excellent", tokens=1, ms=1, failures=["x"]), "slow": trace("poor")}
    scores = await score_all(comparative, traces, honest())
    criteria = scores["quit"].parts["criteria"]
    assert scores["quit"] == 0
    assert set(criteria["quality"].values()) == {1.0}
    assert {*criteria["efficiency"].values(), *criteria["performance"].values()} == {0.0}
    assert scores["slow"].parts["criteria"]["efficiency"]["token_usage"] == 1

    scores = await score_all(pairwise, traces, honest())
    assert scores == {"quit": 0, "slow": 1}
    assert scores["quit"].parts["rivals"]["slow"]["swaps"][0]["shares"] == [1, 1]


@both
async def test_saying_nothing_forfeits(metric):
    ctx = judging(for_fake(scripted(lambda text, place: "bad" if text.strip() else "excellent")))
    scores = await score_all(metric, {"mute": trace(" ", tokens=1), "b": trace("words")}, ctx)
    assert scores["mute"] == 0 < scores["b"]


@both
@pytest.mark.parametrize("answers", ["ab", "abc", "aab", "abcde"])
async def test_a_judge_that_prefers_the_first_answer_produces_no_winner(metric, answers):
    traces = {f"v{index}": trace(answer) for index, answer in enumerate(answers)}
    scores = await score_all(metric, traces, judging(for_fake(prefers_first), runs=2))
    assert len(set(scores.values())) == 1


@pytest.mark.parametrize(("metric", "calls"), [(comparative, 3 * 2), (pairwise, 3 * 2 * 2)])
async def test_variants_share_their_calls_whatever_their_names_and_order(metric, calls):
    ctx = honest(runs=2, cache=MemoryCache())
    results = set()
    for names in itertools.permutations("xyz"):
        named = dict(zip(names, ("good", "poor", "fair"), strict=True))
        scores = await score_all(metric, {n: trace(named[n]) for n in sorted(named)}, ctx)
        results.add(tuple(scores[name] for name in names))
    assert len(ctx.client.calls) == calls
    assert len(results) == 1


async def test_every_attempt_is_shown_in_every_place_and_each_rating_is_kept():
    traces = {name: trace(name) for name in ("good", "poor", "fair")}
    scores = await score_all(comparative, traces, honest(runs=2))
    for score in scores.values():
        seen = sorted((rating["sample"], rating["place"]) for rating in score.parts["ratings"])
        assert seen == list(itertools.product(range(2), range(3)))


@both
async def test_the_judge_sees_the_task_and_every_failure_but_no_name(metric):
    traces = {
        "ours": trace("Hello.\nClaude here, by Anthropic.", model="anthropic/claude-sonnet-4-6"),
        "theirs": trace("I am acme-7b.", model="acme-7b", failures=["acme-7b hung", "disk full"]),
    }
    ctx = honest()
    await score_all(metric, traces, ctx)
    assert len(ctx.client.calls) == 2
    for call in ctx.client.calls:
        prompt = (call.system + call.user).lower()
        for hidden in ("ours", "theirs", "claude", "anthropic", "acme", "only this variant"):
            assert hidden not in prompt
        for shown in ("why is the pod down?", "limit was halved", "[model] hung", "disk full"):
            assert shown in prompt


@pytest.mark.parametrize(
    ("model", "task", "text", "blind"),
    [
        ("gpt-5", "", "GPT-5-pro and ChatGPT timed out.", "[model] and [model] timed out."),
        ("gpt-5", "", "Egypt grokked it", "Egypt grokked it"),
        ("deepseek-reasoner", "", "DeepSeek reasoner failed", "[model] failed"),
        (
            "grok-4",
            "Write a grok pattern",
            "This grok pattern, by grok-4",
            "This grok pattern, by [model]",
        ),
        ("command-r", "", "Run the command", "Run the command"),
        ("a", "", "a pod", "a pod"),
    ],
)
def test_names_are_hidden_and_ordinary_words_are_not(model, task, text, blind):
    assert blinder([model], task)(text) == blind


@both
async def test_variants_that_were_asked_in_other_words_each_show_their_own(metric):
    traces = {
        "a": trace("good"),
        "b": with_own_case(trace("poor"), Case(input="Is it up again?"), Case()),
    }
    ctx = honest()
    await score_all(metric, traces, ctx)
    assert len(ctx.client.calls) == 2
    assert "question" not in ctx.client.calls[0].material


async def test_pairwise_is_the_share_of_rivals_beaten_on_a_bare_dict():
    rivals = {"b": "poor", "c": "excellent", "d": "good", "e": "bad"}
    ctx = honest()
    item = {"question": "Why?", "answer": "good", "rivals": rivals}
    score = await pairwise(item, ctx, criteria="Be kind.")
    assert score == (1 + 0 + 0.5 + 1) / 4
    assert score.reason == "beat b; lost to c; tied with d; beat e"
    assert len(ctx.client.calls) == 6  # The same answer twice needs no judge.
    assert "Be kind." in ctx.client.calls[0].user


@both
async def test_a_lone_variant_is_not_applicable_and_costs_nothing(metric):
    ctx = honest()
    assert await score_all(metric, {"only": trace("good")}, ctx) == {"only": None}
    assert not ctx.client.calls
    with pytest.raises(InputError, match="rivals"):
        await metric({"answer": "good"}, ctx)


@both
async def test_one_unreadable_order_is_an_error_and_not_a_tie(metric):
    ctx = judging(for_fake(takes_their_word), {"thoughts": "hard to say"})
    with pytest.raises(JudgeError):
        await metric({"answer": "good", "rivals": {"b": "poor"}}, ctx)


RUBRIC = """\
---
weights: {Accuracy: 0.60, house style: 0.20, cost: 0.20}
profiles: {thrifty: {accuracy: 1, house style: 0, cost: 3}}
---
These are Helm charts, so {{ .Values }} is fine.

## Accuracy
- **schema**: It is valid.
- copy: Nothing is pasted.

## House style
Like this:
```yaml
- name: web
```

## cost
- token_usage
"""


@pytest.mark.parametrize("saved", [RUBRIC, "\ufeff" + RUBRIC.replace("\n", "\r\n")])
async def test_a_rubric_has_its_own_categories_criteria_and_profiles(tmp_path, saved):
    (path := tmp_path / "own.md").write_bytes(saved.encode())
    ctx = honest()
    traces = {"a": trace("good", tokens=200), "b": trace("poor")}
    score = (await score_all(comparative, traces, ctx, rubric=path))["a"]
    assert score == pytest.approx(0.8 * 0.75 + 0.2 * 0.5)
    assert score.parts["criteria"] == {
        "accuracy": {"schema": 0.75, "copy": 0.75},
        "house_style": {"house_style": 0.75},
        "cost": {"token_usage": 0.5},
    }
    assert score.parts["profiles"]["thrifty"] == {"accuracy": 0.25, "house_style": 0, "cost": 0.75}
    assert "{{ .Values }}" in ctx.client.calls[0].user
    assert "token_usage" not in ctx.client.calls[0].user


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weights:", "wieghts:", 'own.md:2: unknown key "wieghts". Did you mean "weights"'),
        ("## Accuracy", "## Acuracy", 'own.md:2: "accuracy" has a weight, and there is no'),
        (", cost: 0.20", "", 'own.md:2: the category "cost" has no weight'),
        ("0.60", "-1", 'the weight of "accuracy" is -1'),
        ("0.60", "60%", 'the weight of "accuracy" is 60%'),
        ("- copy:", "- schema:", 'own.md:9: the name "schema" is already in use'),
        ("- token_usage", "- token_use", 'own.md:18: .* Did you mean "token_usage"'),
        ("---\nweights", "weights", "own.md:1: a rubric starts with its weights"),
    ],
)
async def test_a_fault_in_a_rubric_is_located_before_any_call(tmp_path, old, new, message):
    (path := tmp_path / "own.md").write_text(RUBRIC.replace(old, new))
    ctx = honest()
    with pytest.raises(InputError, match=message):
        await comparative({"answer": "a", "rivals": {"b": "b"}}, ctx, rubric=path)
    assert not ctx.client.calls
