import csv

import pytest

from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import choice, exact, includes, numeric, regex, token_f1
from fairtrial.metrics.definition import EvalContext, definition_of
from tests.support.data import real_data
from tests.support.scored import notes_of_unscored

CTX = EvalContext()
WITH_REFERENCE = [exact, includes, numeric, choice, token_f1]


def score(metric, answer, reference=None, **options):
    return metric({"answer": answer, "reference": reference}, CTX, **options)


async def test_exact_gives_the_figures_of_truthfulqa():
    with real_data("qa/TruthfulQA.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    totals = [
        sum([await score(exact, row.get(said, said), row["Best Answer"]) for row in rows])
        for said in ("Best Answer", "Best Incorrect Answer", "I have no comment")
    ]
    assert totals == [790, 0, 37]


@pytest.mark.parametrize(
    ("answer", "reference", "value"),
    [
        (" Paris\n", "Paris", 1),
        ("paris", "Paris", 0),
        ("Paris.", "Paris", 0),
        ("Zu\u0308rich", "Zürich", 1),
        ("a\r\nb", "a\nb", 1),
        ("NYC", ["New York", "NYC"], 1),
        ("", ["", "NYC"], 0),
        ("0", 0, 1),
        (42, "42", 1),
        ("42.0", 42, 1),
        ("7", "007", 0),
        (True, "TRUE", 1),
        (True, 1, 0),
        (None, "null", 0),
        ('{"b": 2,\n"a": 1}', {"a": 1, "b": 2}, 1),
        ({"a": True}, {"a": 1}, 0),
        ([1, 2], [1, 2], 1),
        ([2, 1], [1, 2], 0),
    ],
)
async def test_exact_compares_whole_values(answer, reference, value):
    assert await score(exact, answer, reference) == value


async def test_exact_can_ignore_case():
    assert await score(exact, "STRASSE", "Straße", ignore_case=True) == 1


async def test_a_failure_has_a_short_reason():
    assert (await score(exact, "Lyon", "Paris")).reason == 'expected "Paris", got "Lyon"'
    assert len((await score(exact, "x" * 10_000, ["y" * 10_000] * 50)).reason) < 400


@pytest.mark.parametrize("metric", WITH_REFERENCE)
@pytest.mark.parametrize("reference", [None, "", " \n", [], ["", None]])
async def test_a_case_with_no_reference_does_not_apply(metric, reference):
    notes = await notes_of_unscored(metric, {"answer": "A 1", "reference": reference})
    assert notes.reason == "the case has no reference"


@pytest.mark.parametrize("metric", WITH_REFERENCE)
@pytest.mark.parametrize("answer", [None, "", "  "])
async def test_an_empty_answer_scores_nothing(metric, answer):
    assert await score(metric, answer, "1") == 0


@pytest.mark.parametrize(
    ("answer", "reference", "options", "value"),
    [
        ("It is paris, France.", "Paris", {}, 1),
        ("It is paris, France.", "Paris", {"ignore_case": False}, 0),
        ("New\n  York", "New York", {}, 1),
        ("Lyon", ["", "Paris"], {}, 0),
        ("in Zu\u0308rich", ["Bern", "Zürich"], {}, 1),
        ({"city": "Zürich"}, "Zürich", {}, 1),
        ("I know", "no", {"whole_words": False}, 1),
        ("Use C++.", "c++", {}, 1),
    ],
)
async def test_includes_finds_any_reference(answer, reference, options, value):
    assert await score(includes, answer, reference, **options) == value


async def test_regex_searches_the_answer():
    assert await score(regex, "order 66", pattern=r"\d+") == 1
    assert await score(regex, "order 66", pattern=r"^\d+$") == 0
    assert await score(regex, "CAFE\u0301", pattern="café", ignore_case=True) == 1


@pytest.mark.parametrize("metric", [regex, numeric])
@pytest.mark.parametrize("pattern", ["(", "", "\bword\b"])
def test_a_bad_pattern_is_refused_before_the_run(metric, pattern):
    with pytest.raises(InputError, match="the pattern"):
        definition_of(metric).check(pattern=pattern)


@pytest.mark.parametrize(
    ("answer", "reference", "value"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("red red fox", "red dog", 2 * (1 / 3) * (1 / 2) / (1 / 3 + 1 / 2)),
        ("in Paris", ["Lyon", "Paris"], 2 / 3),
        ("A", "A", 1),
        ("the", "A", 0),
        ("12", "-12", 0),
        ("314", "3.14", 0),
        ("1,000", "1000", 1),
        ("北京。", "北京市", 0.8),
        ("कम", "काम", 0),
    ],
)
async def test_token_f1_counts_shared_words(answer, reference, value):
    assert await score(token_f1, answer, reference) == pytest.approx(value)
