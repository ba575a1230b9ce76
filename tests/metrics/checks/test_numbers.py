import json

import pytest
from pydantic import TypeAdapter, ValidationError

from fairtrial import evaluate
from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import numeric
from fairtrial.metrics.checks.numbers import Margin
from fairtrial.metrics.definition import EvalContext, definition_of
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


async def test_gsm8k_needs_no_pattern():
    lines = real_data("qa/gsm8k_example_model_solutions.jsonl").read_text("utf-8").splitlines()
    for row in map(json.loads, lines):
        for system in GSM8K:
            assert (
                await score(row[system]["solution"], row["ground_truth"])
                == row[system]["is_correct"]
            )


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("0.5", r"\frac12"),
        ("2.5", r"2\frac{1}{2}"),
        ("2.5", "2½"),
        ("-2.5", "-2 1/2"),
        ("3e8", "3 × 10⁸"),
        ("3e-8", r"$3 \times 10^{-8}$ m"),
        ("9.8", r"9.8\,\mathrm{m\,s^{-2}}"),
        ("1e8", "10^8"),
        ("32349", r"\boxed{32,\! 349}"),
        ("90", r"90^\circ"),
        ("1889", "1889 [2]"),
        ("1889", "It was built in 1889.[2][3]\n[2] Smith, 2020"),
        ("18", "[18]"),
        ("5000000", "5 million"),
        ("5 million", "$5m"),
        ("30000", "3万"),
        ("5 km", "5 kilometres"),
        ("42", "Forty-two."),
        ("2", "She has two apples."),
        ("12", "12 x-rays"),
        ("18", "x -> 18"),
    ],
)
async def test_other_spellings_of_a_number_match(reference, answer):
    assert await score(answer, reference) == 1


@pytest.mark.parametrize(
    "answer",
    [
        *(r"\sqrt{2}", "√2", r"2\sqrt{3}", r"2\pi", "π/2", r"\frac{2}{x}", r"\log 2", "2^3", "2³"),
        *("2x", "3+2i", "x - 2", "x < 2", "(7, 2)", "(7,2)", "9:2", "1 or 2", "It is not 2"),
        *("2 million", "2k", r"\boxed{1} or \boxed{2}", r"\boxed{1, 2}", "I cannot say [2]."),
        "two thirds",
    ],
)
async def test_a_part_of_something_larger_is_not_the_number(answer):
    assert await score(answer, "2") == 0


async def test_another_unit_is_wrong():
    assert (await score("5 metres", "5 km")).reason == "expected 5 km, got 5 m"


@pytest.mark.parametrize(
    "answer",
    [
        r"\boxed{18} dollars over the 7 days",
        r"\boxed{7}, no: \boxed{x = \$18}. The answer is correct for all 7 days.",
        "The answer is 18 dollars over the 7 days.",
        "#### 18\nover 7 days",
        "**Answer:** 18\nConfidence: 7",
        "<answer>18</answer> in 7 days",
        '{"answer": 18, "days": 7}',
        "#### 7. Conclusion\nso 18",
        "A: 7 + 11 = 18",
        "A: 7 apples\nB: 11 apples\nIn all 18",
        "Answer: After 7 days she has 18",
        "The answer is 7. Wait, it is 18.",
        "If the answer is 7, she has too few. So 18.",
    ],
)
async def test_a_marked_answer_wins_over_the_last_number_unless_it_is_only_a_step(answer):
    assert [await score(answer, reference) for reference in (18, 7)] == [1, 0]


@pytest.mark.parametrize(
    "reference",
    ["$18", "18%", "18 dollars per day", "18 m/s^2", "18 km²", "9*2\n#### 18", r"So $\boxed{18}$."],
)
async def test_a_reference_is_one_number_with_a_unit_or_a_mark(reference):
    assert await score("18", reference) == 1


@pytest.mark.parametrize(
    "reference",
    [
        *(r"3\sqrt{2}", "(1, 4)", "3:30", "x > 5", "2x", "2π", "2^10", "5!", "1,2,3", "10-12"),
        *("2023-01-05", "5 ft 3 in", r"So \boxed{2\pi}", "#### 3:30", "From 7 days she makes 18"),
    ],
)
def test_any_other_reference_is_refused_before_any_call(project, reference):
    asked = []
    cases = [{"input": "a", "reference": "1"}, {"input": "b", "reference": reference}]
    with pytest.raises(InputError, match=r"case 2: the reference .* not one number.*`math`"):
        evaluate(cases, asked.append, ["numeric"])
    assert not asked


def test_a_cases_own_pattern_picks_the_number_from_its_reference(project):
    case = {"input": "a", "reference": "Total: 18 in 7 days", "answer": "Total: 18"}
    with pytest.raises(InputError, match="not one number"):
        evaluate([case | {"metrics": ["numeric"]}])
    run = evaluate([case | {"metrics": [{"numeric": {"pattern": r"Total: \d+"}}]}])
    assert [trial.scores["numeric"].value for trial in run.trials()] == [1]
