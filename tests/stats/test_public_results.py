"""The methods on real systems' results, against the figures recorded beside each data set."""

import csv
import json
import random
from collections import Counter, defaultdict
from statistics import mean, median

import pytest

from fairtrial.stats.agreement import cohen_kappa, confusion_matrix, order_effect
from fairtrial.stats.means import Groups, estimate_mean, pass_all_k, pass_at_k
from fairtrial.stats.paired import holm
from fairtrial.stats.sequence import BettingTest, share_error
from tests.support.data import real_data
from tests.support.paired import paired_difference

MIXTRAL, GPT4 = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"


def json_lines(name):
    with real_data(name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def two_models(name):
    with real_data(f"results/{name}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [[row[model] == "True" for row in rows] for model in (MIXTRAL, GPT4)]


def gsm8k_systems(*names):
    rows = json_lines("qa/gsm8k_example_model_solutions.jsonl")
    return [[row[name]["is_correct"] for row in rows] for name in names]


def differences(before, after):
    return [b - a for a, b in zip(before, after, strict=True)]


def to_four_places(estimate):
    return tuple(round(number, 4) for number in (estimate.value, estimate.low, estimate.high))


@pytest.mark.parametrize(
    ("name", "mixtral", "gpt4", "only", "p_value"),
    [
        (
            "gsm8k_responses",
            (0.6384, 0.6121, 0.6639),
            (0.8567, 0.8368, 0.8746),
            (95, 383),
            5.116e-42,
        ),
        (
            "mmlu_high_school_computer_science",
            (0.69, 0.5937, 0.7722),
            (0.9, 0.8256, 0.9448),
            (6, 27),
            0.0003241,
        ),
        ("mmlu_marketing", (0.9231, 0.8817, 0.9508), (0.9274, 0.8867, 0.9541), (10, 11), 1),
        ("mmlu_college_chemistry", (0.49, 0.3942, 0.5865), (0.48, 0.3846, 0.5768), (15, 14), 1),
    ],
)
def test_mixtral_against_gpt4(name, mixtral, gpt4, only, p_value):
    results = two_models(name)
    rates = [to_four_places(estimate_mean(Groups.of(passes), 0, 1)) for passes in results]
    gaps = list(differences(*results))
    found = paired_difference(gaps, span=1)
    assert rates == [mixtral, gpt4]
    assert (gaps.count(-1), gaps.count(1)) == only
    assert found.p_value == pytest.approx(p_value, rel=5e-4, abs=0)
    assert (found.estimate.low < 0 < found.estimate.high) == (p_value == 1)


def test_four_systems_on_gsm8k_with_holm():
    a, b, c, d = gsm8k_systems(
        "6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"
    )
    pairs = [(a, b), (a, c), (a, d), (b, c), (b, d), (c, d)]
    found = [paired_difference(differences(*pair), span=1) for pair in pairs]
    gaps = [round(pair.estimate.value, 4) for pair in found]
    assert gaps == [0.1736, 0.1304, 0.3457, -0.0432, 0.1721, 0.2153]
    assert holm([pair.p_value for pair in found]) == pytest.approx(
        [1.572e-35, 1.493e-20, 9.942e-99, 0.003151, 3.720e-32, 1.446e-44], rel=5e-4, abs=0
    )


def test_mt_bench_by_question_with_its_exact_p_value():
    totals = {MIXTRAL: defaultdict(float), GPT4: defaultdict(float)}
    for row in json_lines("results/mt_bench_judgements.jsonl"):
        totals[row["model"]][row["question_id"]] += row["score"]
    gaps = [totals[GPT4][question] - total for question, total in totals[MIXTRAL].items()]
    turns = [2] * 80

    mixtral = estimate_mean(Groups.of(totals[MIXTRAL].values(), turns), None, None)
    found = paired_difference(gaps, span=None, sizes=turns)
    assert to_four_places(mixtral) == (8.3406, 7.8186, 8.8627)
    assert to_four_places(found.estimate) == (0.8875, 0.4856, 1.2894)
    assert Counter((gap > 0) - (gap < 0) for gap in gaps) == {1: 40, -1: 8, 0: 32}
    assert found.p_value == pytest.approx(3.996e-06, rel=5e-4)


@pytest.mark.parametrize(
    "results",
    [
        lambda: two_models("gsm8k_responses"),
        lambda: gsm8k_systems("175b_finetuning", "175b_verification"),
    ],
)
@pytest.mark.parametrize(("sign", "side"), [(1, "above"), (-1, "below")])
def test_a_gap_of_21_points_is_settled_with_15_percent_of_the_cases(results, sign, side):
    gaps = [sign * gap for gap in differences(*results())]
    stops = []
    for seed in range(20):
        test = BettingTest(-0.02, -1, 1, alpha=share_error()[0])
        assert (
            next(filter(None, map(test.add, random.Random(seed).sample(gaps, len(gaps))))) == side
        )
        stops.append(test.count)
    assert median(stops) <= 0.15 * len(gaps)


def test_tau_bench_gives_its_published_pass_k():
    passes = defaultdict(int)
    for trial in json.loads(real_data("traces/tau-bench/gpt-4o-airline.json").read_bytes()):
        passes[trial["task_id"]] += trial["reward"] == 1
    for chance, expected in (
        (pass_all_k, [0.42, 0.2733, 0.22, 0.2]),
        (pass_at_k, [0.42, 0.5667, 0.66, 0.72]),
    ):
        found = [mean(chance(count, 4, k) for count in passes.values()) for k in (1, 2, 3, 4)]
        assert found == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "kappa", "same", "first_less_second"),
    [("GPT-4", 0.8977, 95, 3 - 2), ("ChatGPT", 0.6025, 71, 25 - 4), ("Falcon", 0.4532, 52, 48)],
)
def test_recorded_judges_on_llmbar(name, kappa, same, first_less_second):
    rows = json.loads(real_data(f"judges/llmbar/Natural_{name}_Vanilla.json").read_bytes())
    straight, swapped = (
        [row["results"][0][f"swap = {swap}"]["winner"] == "1" for row in rows]
        for swap in (False, True)
    )
    table = confusion_matrix([row["label"] == 1 for row in rows], straight, [True, False])
    effect = order_effect(zip(straight, swapped, strict=True))
    assert round(cohen_kappa(table).value, 4) == kappa
    assert effect.consistent.value == same / 100
    assert effect.first_place_wins.value == pytest.approx(0.5 + first_less_second / 200)
