import pytest

from fairtrial.metrics import choice, exact, includes, mentions, regex, token_f1
from fairtrial.metrics.definition import EvalContext

CTX = EvalContext()


@pytest.mark.parametrize(
    ("phrase", "answer", "value"),
    [
        ("8", "48", 0),
        ("8", "8.5 or 3.8", 0),
        ("8", "It is -8", 0),
        ("800", "1,800", 0),
        ("8", "48, no, 8.", 1),
        ("8", "$8.00", 1),
        ("8", "pages 6-8", 1),
        ("no", "I don't know", 0),
        ("valid", "invalid", 0),
        ("can", "I can’t", 0),
        ("toxic", "non-toxic", 0),
        ("Paris", "_Paris_'s river", 1),
        ("Paris", {"lines": "Lyon\nParis"}, 1),
        ("$5", "US$5", 1),
        ("कम", "कमी", 0),
        ("да", "когда", 0),
        ("北京", "首都是北京市", 1),
        ("8", "共48个", 0),
        ("48", "共48个", 1),
        ("東京", "首都は東京です", 1),
        ("コーヒー", "アイスコーヒーを", 1),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร", 1),
        ("서울", "수도는 서울입니다", 1),
        ("Paris", "Paris입니다", 1),
        ("가능", "불가능합니다", 0),
        ("can't refund", "I can’t refund that.", 1),
        ("can’t refund", "I can't\u00a0refund that.", 1),
        ("30-day", "a 30\u2011day window", 1),
        ('"fair"', "It is “fair”.", 1),
        ("Besançon", "in Besanc\u0327on", 1),
        ("istanbul", "İstanbul", 1),
        ("102", "10²", 0),
    ],
)
async def test_includes_and_mentions_find_the_same_whole_words(phrase, answer, value):
    assert await includes({"answer": answer, "reference": phrase}, CTX) == value
    assert await mentions({"answer": answer}, CTX, text=phrase) == value


async def test_the_reason_names_a_match_inside_a_word():
    reading = await includes({"answer": "It is invalid.", "reference": "valid"}, CTX)
    assert (
        reading.reason
        == '"valid" is only inside "invalid", which `whole_words: false` would accept'
    )


@pytest.mark.parametrize(
    ("reference", "answer"),
    [("can't refund", "can’t refund"), ("30-day", "30\u2011day"), ("-12", "\u221212")],
)
async def test_typography_counts_only_in_the_exact_metrics(reference, answer):
    item = {"answer": answer, "reference": reference}
    assert await choice(item, CTX, choices=[reference, "other"]) == 1
    assert await token_f1(item, CTX) == 1
    assert await exact(item, CTX) == 0
    assert await regex(item, CTX, pattern=reference) == 0
