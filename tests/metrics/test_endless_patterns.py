import json

import jsonschema
import pytest

from fairtrial import evaluate
from fairtrial.core import patterns
from fairtrial.core.patterns import PatternTimedOut
from fairtrial.metrics import file_contains, json_schema, regex
from fairtrial.metrics.definition import EvalContext
from tests.support.patterns import ENDLESS, ENDLESS_TEXT

CTX = EvalContext()
DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
BY_KEY = {"patternProperties": {ENDLESS: {}}}
ASSERTIONS = {"has_a": {"type": "regex", "field": "a", "pattern": ENDLESS}}


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("name", "options", "answer", "reference"),
    [
        ("regex", {"pattern": ENDLESS}, "{}", None),
        ("numeric", {"pattern": ENDLESS}, "{}", "1"),
        ("fields", {"assertions": ASSERTIONS}, '{{"a": "{}"}}', {"has_a": True}),
        ("json_schema", {"schema": {"pattern": ENDLESS}}, '"{}"', None),
    ],
)
def test_only_the_score_whose_search_is_endless_is_an_error(
    project, name, options, answer, reference
):
    cases = [
        {"input": text, "answer": answer.format(text), "reference": reference}
        for text in (ENDLESS_TEXT, "aa")
    ]
    endless, other = (
        trial.scores[name] for trial in evaluate(cases, None, [{name: options}]).trials()
    )
    assert (endless.status, other.status) == ("error", "scored")
    assert "ran out of time" in endless.reason


@pytest.mark.parametrize(
    "schema",
    [
        BY_KEY,
        {"additionalProperties": False} | BY_KEY,
        {"unevaluatedProperties": False} | BY_KEY,
        {"propertyNames": {"$ref": "#"}, "pattern": ENDLESS} | DRAFT,
    ],
)
async def test_every_pattern_of_a_schema_is_limited(schema):
    with pytest.raises(PatternTimedOut):
        await json_schema({"answer": json.dumps({ENDLESS_TEXT: 1})}, CTX, schema=schema)


async def test_an_apps_own_use_of_jsonschema_has_no_limit(monkeypatch):
    assert await json_schema({"answer": '"a"'}, CTX, schema={"pattern": "a"}) == 1
    monkeypatch.setattr(patterns, "LIMIT_SECONDS", 1e-9)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate("a" * 22 + "!", {"pattern": ENDLESS})


async def test_a_search_of_a_file_is_limited():
    with pytest.raises(PatternTimedOut):
        await file_contains({"workspace": {"a": ENDLESS_TEXT}}, CTX, path="a", pattern=ENDLESS)


async def test_a_pattern_for_words_that_stalls_python_gets_its_true_result():
    answer = "The quick brown fox jumps over the lazy dog " * 2 + "away!"
    assert await regex({"answer": answer}, CTX, pattern=r"^(\w+\s?)+$") == 0
