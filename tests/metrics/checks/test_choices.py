import pytest

from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import choice
from fairtrial.metrics.context import EvalContext

CTX = EvalContext()


async def passing(answer, references, own=None, **options):
    """The references under which the answer is right."""
    item = {"answer": answer, "choices": own}
    return [r for r in references if await choice({**item, "reference": r}, CTX, **options)]


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        ("B", "B"),
        ("a", "A"),
        ("**(c).**", "C"),
        ("A) Paris", "A"),
        ("b) Paris", "B"),
        ("B. A large dog", "B"),
        ("A good guess is C.", "C"),
        ("I think D", "D"),
        ("I'd go with A here", "A"),
        ("A is correct.", "A"),
        ("The answer is A because of the tide.", "A"),
        ("the answer is b.", "B"),
        ("Answer: A careful reader picks D", "D"),
        ("A says 3 and B says 4.\n**Answer:** C", "C"),
        ("The answer is B, and A is wrong.", "B"),
        ("The answer is A. No, wait. Final answer: D", "D"),
        (r"Between A and B: \boxed{B}", "B"),
        ("B, not A", "B"),
        ("B, as in the U.S.A. with C++", "B"),
        ("答案是B。", "B"),
        ("A dog barks.", None),
        ("The answer is a dog.", None),
        ("I do not know", None),
        ("It is not B", None),
        ("A or B", None),
        ("A, B, C, D", None),
        ("A or B is correct", None),
        ("The answer is (A) or (C).", None),
        ("The answer is B. Or maybe C.", None),
        ("The answer is A. The answer is B.", None),
        ("A) 1\nB) 2\nC) 3", None),
    ],
)
async def test_it_reads_one_letter_or_none(answer, letter):
    assert await passing(answer, "ABCDI") == ([letter] if letter else [])


async def test_a_reference_may_be_written_in_several_ways():
    references = ["b", "(B)", "B) Paris", ["A", "B"]]
    assert await passing("It is B.", references) == references


@pytest.mark.parametrize(
    ("answer", "labels"),
    [
        ("The tone is Positive.", ["positive"]),
        ("Very positive, I think", ["very positive"]),
        ("not positive but negative", ["negative"]),
        ("positive or negative", []),
        ("non-negative", []),
    ],
)
async def test_it_reads_listed_labels(answer, labels):
    choices = ["positive", "very positive", "negative"]
    assert await passing(answer, choices, choices=choices) == labels


async def test_yes_and_no_need_no_list():
    assert await passing("Yes, there is no doubt.", ["yes", "no"]) == ["yes"]
    assert await passing("No idea", ["yes", "no"]) == []
    assert await passing("That is false.", [True, False]) == [False]


@pytest.mark.parametrize("own", [["Lyon", "Paris"], {"A": "Lyon", "B": "Paris"}])
@pytest.mark.parametrize("answer", ["B", "It is Paris.", "B) Paris"])
async def test_a_case_with_choices_takes_letter_or_text(own, answer):
    assert await passing(answer, ["A", "B", "Lyon", "Paris"], own) == ["B", "Paris"]


async def test_a_label_among_unknown_rivals_is_not_guessed():
    assert await passing("Spam.", ["spam", "ham"]) == ["spam"]
    with pytest.raises(InputError, match="`choices`"):
        await passing("spam or ham", ["spam"])


async def test_a_reference_outside_the_choices_is_an_error():
    with pytest.raises(InputError, match="not one of the choices"):
        await passing("B", [1], ["Lyon", "Paris"])


async def test_a_hedge_is_named_in_the_reason():
    reading = await choice({"answer": "A or B", "reference": "A"}, CTX)
    assert reading.reason == 'the answer names several choices: "A", "B"'
