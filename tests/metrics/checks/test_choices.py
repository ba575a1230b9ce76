import pytest

from fairtrial import evaluate
from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import choice
from fairtrial.metrics.definition import EvalContext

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
        ("Answer: A\nWait, that is wrong.\nAnswer: C", "C"),
        ("Final answer: A. Oops, the answer is C.", "C"),
        ("Answer: A\nBut 3 is odd.\nAnswer: C", "C"),
        ("The answer is B. Wait, let me check A. It gives 3, so I was right.", "B"),
        ("A gives 3, and B gives 4.\n\nC", "C"),
        ("Both A and B give 3.\n**C) Paris**", "C"),
        ("B, because A is too small.", "B"),
        ("B. Option A gives 3.", "B"),
        ("A and B are wrong, which leaves D", "D"),
        ("A and B are wrong", None),
        ("A. Hmm, actually C.", None),
        ("A. 3 is too small. B. 4 is too large.", None),
        ("Answer: B\nNote:\nsome think that A is correct.", None),
        ("A\nB\nC", None),
        ("Answer: A\nAnswer: B", None),
        ("Answer: A\n\nQuestion: And 2+2?\nAnswer: C", None),
        ("ANSWER: a, c", None),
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


DOUBTS = [
    "I do not think it's {}",
    "I don’t believe that this is {}.",
    "i dont think its {}",
    "I do not, on balance, think it is {}",
    "I don't think that, given what we know of the matter from all these sources, it is {}.",
    "I don't think the answer is {}",
    "I don't think the answer is: **{}**",
    "I wouldn't say {}",
    "I doubt it's {}",
    "I doubt very much that the statement is {}",
    "It is not really {}",
    "It isn't necessarily {}",
    "That cannot possibly be {}",
    "That is never {}",
    "It is hardly {}",
    "That is far from {}",
    "Anything but {}",
    "It is unlikely to be {}",
    "It is not the case that it is {}",
    "There is no evidence that it is {}",
    "There's no way the answer is {}",
    "It would be wrong to call it {}",
    "I'm not sure it is {}",
    "It is unclear whether it is {}",
    "Hard to say if it's {}",
    "If it were {}, we would know.",
    "Is it {}? Hardly.",
    "It may be {}, but I doubt it.",
    "You might think it is {}, but it's not.",
    "It is {}. Actually, no, it isn't.",
    "Some say it is {0}. It is not {0}.",
    "The answer is {0}. Wait, I don't think the answer is {0}.",
    "{} cannot be right",
    "{} would be wrong",
    "{} is clearly not the answer",
    "{} seems unlikely",
]
PAIRS = [("true", "false"), ("false", "true"), ("yes", "no"), ("B", "C")]


@pytest.mark.parametrize("wording", DOUBTS)
@pytest.mark.parametrize("labels", PAIRS)
async def test_a_label_that_is_denied_or_doubted_is_no_pick(wording, labels):
    assert await passing(wording.format(labels[0]), labels) == []


@pytest.mark.parametrize("wording", DOUBTS)
@pytest.mark.parametrize("labels", PAIRS)
async def test_a_final_answer_stands_after_any_doubt(wording, labels):
    doubted, final = labels
    assert await passing(f"{wording.format(doubted)}\nFinal answer: {final}", labels) == [final]


@pytest.mark.parametrize(
    "wording",
    [
        "I don't think it's {1}. It is {0}.",
        "It is {0} rather than {1}",
        "It is not {1}, so {0}",
        "Not {1}, {0} is correct",
        "{1} cannot be right, which leaves {0}",
        "I'm not sure, but I think it's {0}",
        "Probably {0}",
        "There is no doubt that it is {0}",
        "Whales are not fish, so the answer is {0}",
        "Whales are not fish and the answer is {0}",
        "The others do not fit\n{0}",
        "The claim that pigs cannot fly is {0}",
        'The statement "pigs do not fly" is {0}',
        "If I had to guess I would say {0}",
        "{0}, because pigs do not fly",
        "{0}, but it is not obvious why",
    ],
)
@pytest.mark.parametrize("labels", PAIRS)
async def test_a_negation_of_something_else_leaves_the_pick(wording, labels):
    assert await passing(wording.format(*labels), labels) == [labels[0]]


@pytest.mark.parametrize(
    ("answer", "letters"),
    [
        ("It is not B or C", []),
        ("It isn't B, C or D", []),
        ("It is not B or C. It is D.", ["D"]),
        ("Not B, C.", ["C"]),
        ("It is not B and C is correct", ["C"]),
        ("B does not fly, unlike C", []),
        ("(C) does not change", ["C"]),
        ("Nobody disputes that it is B, though some say C", []),
    ],
)
async def test_a_denial_reaches_as_far_as_its_list(answer, letters):
    assert await passing(answer, "BCD") == letters


async def test_a_denied_letter_is_not_picked_by_its_text():
    assert await passing("It is not B) Paris", "AB", ["Lyon", "Paris"]) == []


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
        await passing("B", [7], ["Lyon", "Paris"])


async def test_a_hedge_is_named_in_the_reason():
    reading = await choice({"answer": "A or B", "reference": "A"}, CTX)
    assert reading.reason == 'the answer names several choices: "A", "B"'


@pytest.mark.parametrize(
    ("answer", "letters"),
    [
        ("ANSWER: A, B, and D", ["A,B,D"]),
        ("Answer: ABD", ["A,B,D"]),
        ("answer: d, a, b", ["A,B,D"]),
        ("A, B and D are correct; C gives 3.", ["A,B,D"]),
        ("A and B", ["A and B"]),
        ("A, B or D", []),
        ("A, B, C, D", []),
        ("Answer: A", ["A"]),
    ],
)
async def test_a_reference_of_several_letters_needs_them_all_and_no_other(answer, letters):
    references = ["A,B,D", "A and B", "A"]
    assert await passing(answer, references) == letters
    assert await passing(answer, references, ["red", "green", "blue", "grey"]) == letters


async def test_a_stated_letter_outranks_a_text_in_passing():
    assert await passing("Lyon is smaller. Answer: B", ["Lyon", "Paris"], ["Lyon", "Paris"]) == [
        "Paris"
    ]


async def test_choices_may_be_lists_of_labels_and_texts():
    own = {"text": ["Lyon", "Paris"], "label": ["1", "2"]}
    assert await passing("Paris", ["1", "2"], own) == ["2"]


@pytest.mark.parametrize(("index_from", "letter"), [(0, "C"), (1, "B"), ("text", "A")])
async def test_index_from_says_what_a_whole_number_is(index_from, letter):
    item = {"reference": 2, "choices": ["2", "4", "6"]}
    scores = {a: await choice(item | {"answer": a}, CTX, index_from=index_from) for a in "ABC"}
    assert scores == {a: a == letter for a in "ABC"}
    with pytest.raises(InputError, match="index_from"):
        await choice(item | {"answer": letter}, CTX)


async def test_index_from_also_counts_listed_labels():
    assert await passing("good", [0, 1], choices=["bad", "good"], index_from=0) == [1]


def questions(*references, choices=("1", "2", "3", "4")):
    return [
        {"question": f"question {number}", "choices": list(choices), "answer": reference}
        for number, reference in enumerate(references)
    ]


@pytest.mark.parametrize(
    ("cases", "problem"),
    [
        (questions(1), "case 1: references such as 1 could be positions that count from 0 or"),
        (questions(1, 2, choices="wxyz"), "could be positions .* from 0 or positions .* from 1"),
        (questions(1, 4, choices="4321"), "could be positions that count from 1 or the text"),
        (questions(0, 4), "case 2: no one reading"),
        (questions("A", "E"), 'case 2: the reference "E" is not one of the choices'),
    ],
)
def test_references_with_no_one_meaning_are_refused_before_any_call(project, cases, problem):
    asked = []
    with pytest.raises(InputError, match=problem):
        evaluate(cases, asked.append, ["choice"])
    assert not asked


@pytest.mark.parametrize(
    ("cases", "reading"),
    [
        (questions(1, 0), "count from 0"),
        (questions(2, 4, choices="wxyz"), "count from 1"),
        (questions(1, 7, choices="7159"), "the text of a choice"),
        (questions(1, "x", choices="x159"), "the text of a choice"),
    ],
)
@pytest.mark.parametrize("own", [False, True])
def test_the_one_reading_that_fits_every_row_is_used_with_a_notice(project, cases, reading, own):
    cases = [case | {"metrics": ["choice"]} for case in cases] if own else cases
    run = evaluate(cases, lambda _: "Answer: B", [] if own else ["choice"], limit=1)
    assert [trial.scores["choice"].value for trial in run.trials()] == [1]
    assert any(reading in notice for notice in run.report.notices)


def test_index_from_settles_a_file(project):
    run = evaluate(questions(1), lambda _: "Answer: B", [{"choice": {"index_from": 0}}])
    assert [trial.scores["choice"].value for trial in run.trials()] == [1]
