import json

import pytest
from pydantic import TypeAdapter, ValidationError

from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import numeric
from fairtrial.metrics.checks.numbers import Margin
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import definition_of
from tests.support.data import real_data

CTX = EvalContext()
GSM8K = {
    "6b_finetuning": 286,
    "6b_verification": 515,
    "175b_finetuning": 458,
    "175b_verification": 742,
}


def score(answer, reference, **options):
    return numeric({"answer": answer, "reference": reference}, CTX, **options)


@pytest.mark.parametrize("pattern", ["A: (.*)", r"A:\s*(-?[\d,.]+)", r"A: -?[\d,]+"])
async def test_it_gives_the_figures_of_gsm8k(pattern):
    lines = real_data("qa/gsm8k_example_model_solutions.jsonl").read_text("utf-8").splitlines()
    totals = dict.fromkeys(GSM8K, 0)
    for row in map(json.loads, lines):
        for system in totals:
            totals[system] += await score(
                row[system]["solution"], row["ground_truth"], pattern=pattern
            )
    assert totals == GSM8K


@pytest.mark.parametrize(
    ("answer", "number"),
    [
        ("3 and 4 make 7.", 7),
        ("7\nThat is all.", 7),
        ("**-12**", -12),
        ("−12", -12),
        ("a loss of -$1,200.50", -1200.5),
        ("$-5", -5),
        ("- 12", 12),
        ("pages 10-12", 12),
        ("x=-3", -3),
        ("1,234,567", 1234567),
        ("1 234 567", 1234567),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("1.234,56 €", 1234.56),
        ("2,5", 2.5),
        ("0,125", 0.125),
        ("1.234", 1.234),
        ("1,2,3", 3),
        ("about .5", 0.5),
        ("so...5", 5),
        ("18.00", 18),
        ("1.5e3", 1500),
        ("2E-2", 0.02),
        ("3 × 10^8 m/s", 300_000_000),
        ("3/4", 0.75),
        (r"\boxed{\frac{3}{4}}", 0.75),
        (r"\$1{,}200", 1200),
        ("25 m^2", 25),
        ("9 m s^-2", 9),
        ("40 t of CO2", 40),
        ("USD12", 12),
        ("5 in version 1.2.3", 5),
        ("50%", 50),
        ("答案是４２", 42),
        (1e-7, "0.0000001"),
        ({"total": 3}, 3),
    ],
)
async def test_it_reads_the_final_number(answer, number):
    assert await score(answer, number) == 1


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("It takes 48", "8"),
        ("12", "-12"),
        ("1/5", "5"),
        ("2,5", "3,5"),
        ("8, not 9", "8"),
        ("9007199254740993", 9007199254740992),
        ("1" * 5000 + "2", "1" * 5000 + "3"),
        ("1e999999999", "1"),
        (True, 1),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_another_number_is_wrong(answer, reference):
    assert await score(answer, reference) == 0
    assert await score(answer, reference, tolerance=0.001) == 0


async def test_margins_include_their_edge():
    assert await score("1.1", 1, tolerance=0.1) == 1
    assert await score("1.11", 1, tolerance=0.1) == 0
    assert await score("-202", -200, relative=0.01) == 1
    assert await score("-203", -200, relative=0.01) == 0


async def test_a_failure_names_both_numbers():
    assert (await score("It takes 48", ["8", "eight"])).reason == "expected 8, got 48"


async def test_a_pattern_takes_its_last_match():
    assert await score("A: 1\nA: 2\nin 3 steps", "5 less 3\nA: 2", pattern=r"A: (\d+)") == 1


@pytest.mark.parametrize("reference", [1200, "1,200", "$1,200.", "+1200"])
async def test_a_reference_that_is_only_a_number_needs_no_match(reference):
    assert await score("A: 1200", reference, pattern="A: (.*)") == 1


async def test_an_answer_that_the_pattern_misses_scores_nothing():
    reading = await score("12", "A: 12", pattern="A: (.*)")
    assert (reading, reading.reason) == (0, "the answer has no number that matches 'A: (.*)'")


@pytest.mark.parametrize(("reference", "pattern"), [("twelve", None), ("#### 12", "A: (.*)")])
async def test_a_reference_with_no_number_is_an_error(reference, pattern):
    with pytest.raises(InputError, match="has no number"):
        await score("no idea", reference, pattern=pattern)


@pytest.mark.parametrize("margin", [-1, float("nan"), float("inf")])
def test_a_bad_margin_is_refused(margin):
    with pytest.raises(InputError, match="from 0 up"):
        definition_of(numeric).check(tolerance=margin)


def test_true_is_not_a_margin_of_one():
    with pytest.raises(ValidationError, match="as a number"):
        TypeAdapter(Margin).validate_python(True)


@pytest.mark.parametrize(
    ("answer", "pattern", "number"),
    [
        ("A: 18.5", r"A: \d+", 18.5),
        ("owes -1,200.", r"\d+", -1200),
        ("pages 10-12", r"\d+", 12),
        ("7/10", r"(\d+)/10", 7),
        ("12,5", r"(\d+),", 12),
    ],
)
async def test_a_pattern_does_not_cut_a_number_unless_it_says_where(answer, pattern, number):
    assert await score(answer, number, pattern=pattern) == 1
