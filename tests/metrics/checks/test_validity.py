import json

import pytest

from fairtrial.core.errors import InputError
from fairtrial.metrics.checks import json_schema, json_valid
from fairtrial.metrics.definition import EvalContext, definition_of

CTX = EvalContext()
SCHEMA = {
    "type": "object",
    "required": ["age"],
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "$defs": {"age": {"type": "integer", "minimum": 0}},
}


@pytest.mark.parametrize(
    ("answer", "whole", "extracted"),
    [
        (' {"a": [1]}\n', 1, 1),
        ("null", 1, 1),
        ({"a": 1}, 1, 1),
        ('```json\n{"a": 1}\n```', 0, 1),
        ('Here {it} is: {"a": "}"} Done.', 0, 1),
        ('{"a": {"b": 1}, "c": "cut', 0, 0),
        ('{"a": {"b": 1},}', 0, 0),
        ('<think>{"a": 1}</think> No.', 0, 0),
        ("I cannot help with that [1].", 0, 0),
        ("See the policy [1, 2][3].\n[1] Terms of use", 0, 0),
        ("Sources: [1]", 0, 0),
        ("- [ ] read items[0]", 0, 0),
        ("Here you go: [1]", 0, 1),
        ("The ids follow.\n[1, 2]\nAnything else?", 0, 1),
        ("I found [2, 3, 5] in all.", 0, 1),
        ('{"a": NaN}', 0, 0),
        ({"a": float("nan")}, 0, 0),
        ("", 0, 0),
        (None, 0, 0),
        pytest.param("[" * 100_000, 0, 0, id="deep"),
    ],
)
async def test_json_valid_follows_the_standard(answer, whole, extracted):
    assert await json_valid({"answer": answer}, CTX) == whole
    assert await json_valid({"answer": answer}, CTX, extract=True) == extracted


async def test_json_schema_names_the_path_at_fault():
    assert await json_schema({"answer": '{"age": 3}'}, CTX, schema=SCHEMA) == 1
    reading = await json_schema({"answer": {"age": -1}}, CTX, schema=SCHEMA)
    assert (reading, reading.reason) == (0, "$.age: -1 is less than the minimum of 0")


async def test_text_that_is_not_json_fits_no_schema():
    assert await json_schema({"answer": "hello"}, CTX, schema={"type": "string"}) == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.json", "\ufeff" + json.dumps({"maximum": 1e-7}, indent="\t")),
        ("s.yaml", "maximum: 0.50"),
    ],
)
async def test_the_schema_may_be_a_file(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text, encoding="utf-8")
    assert [await json_schema({"answer": n}, CTX, schema=path) for n in "01"] == [1, 0]


def test_a_wrong_schema_is_refused_before_the_run():
    with pytest.raises(InputError, match=r"wrong at \$\.type"):
        definition_of(json_schema).check(schema={"type": "text"})


def test_a_reference_outside_the_schema_is_refused_and_not_read(tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"type": "integer"}')
    for target in (other.as_uri(), "#/$defs/absent"):
        with pytest.raises(InputError, match="nothing is fetched"):
            definition_of(json_schema).check(schema={"properties": {"a": {"$ref": target}}})


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("time", "10:00:00+02:00", "25:00:00Z"),
        ("date-time", "2024-02-29T10:00:00.5Z", "2024-02-29 at ten"),
        ("email", "ann@example.org", "ann"),
        ("uri", "https://example.org/a?b=c#d", "example org"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
async def test_common_formats_are_checked(name, right, wrong):
    answers = [json.dumps(value) for value in (right, wrong, 7)]
    schema = {"format": name}
    assert [await json_schema({"answer": a}, CTX, schema=schema) for a in answers] == [1, 0, 1]
