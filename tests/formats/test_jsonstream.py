import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.core.errors import InputError
from fairtrial.formats import jsonstream
from fairtrial.formats.jsonstream import JsonStream


def values(text):
    return list(JsonStream(io.StringIO(text), "f").records())


class Trickle(io.StringIO):
    """Gives a few characters at a time, so that the buffer's end cuts every kind of token."""

    def __init__(self, text, step):
        super().__init__(text)
        self.step = step

    def read(self, size):
        return super().read(self.step)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a":1}\n\n{"a":2}', [(1, {"a": 1}), (3, {"a": 2})]),
        ('[\n {"a":\n 1},\n 2\n]\n', [(2, {"a": 1}), (4, 2)]),
        ('{\n"a":1\n}\n{\n"a":2\n}', [(1, {"a": 1}), (4, {"a": 2})]),
        ("[1,2]\n[3]\n", [(1, [1, 2]), (2, [3])]),
        ('{"a":1},\n\ufeff{"a":2}\n\x1a', [(1, {"a": 1}), (2, {"a": 2})]),
        ('{"a":"x\u2028y"}', [(1, {"a": "x\u2028y"})]),
        ("[]", []),
        (" \n", []),
    ],
)
def test_values_come_with_their_lines(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1}\n{"a":\n{"a":3}\n{"a":4}\n', "f:2: .*ends before"),
        ('{"a":1}\n{"a":"cut\n{"a":3}\n', "f:2: .*Close the quote"),
        ('[{"a":1},\n {"a":\n  oops}]', "f:3: .*column 3"),
        ('[{"a":1}\n {"a":2}]', "f:2: .*expected `,` or `]`"),
        ('[{"a":1},\n', "f:2: .*cut short"),
        ('[1]\n{"a":1}', "f:2: .*more after the array"),
        ('{}\n{"a":{"b":1,"b":2}}', 'f:2: the key "b" is given twice'),
        ("{'a': 1}", "double quotes"),
        ('{"a": True}', "true, false and null"),
        ('{"a": 1,}', "Remove the comma"),
        ('{"a": "C:\\data"}', "backslash"),
        ("// note\n{}", "f:1: .*no comments"),
        ("```json\n{}\n```", "f:1: .*code fence"),
        ('{"a":' + "9" * 5000 + "}", "thousands of digits"),
        ('{"a":' * 101 + "1" + "}" * 101, "nested more than 100"),
        ('{"a":' + "[" * 100_000, "nested more than 100"),
    ],
    ids=lambda value: value[:30],
)
def test_broken_json_names_its_line_and_the_fix(text, message):
    with pytest.raises(InputError, match=message):
        values(text)


def test_an_endless_value_is_refused_without_reading_on(monkeypatch):
    monkeypatch.setattr(jsonstream, "MAX_ROW_CHARACTERS", 1000)
    file = io.StringIO('{"a":"' + "x" * 1_000_000)
    with pytest.raises(InputError, match="longer than the limit"):
        list(JsonStream(file, "f").records())
    assert file.tell() < 200_000


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
anything = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(anything, max_size=4), st.integers(1, 40), st.sampled_from([None, 1]))
def test_an_array_reads_as_the_standard_library_wrote_it(items, step, indent):
    stream = JsonStream(Trickle(json.dumps(items, indent=indent), step), "f")
    assert [value for _, value in stream.records()] == items


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.dictionaries(st.text(), scalars), max_size=5), st.integers(1, 40))
def test_lines_keep_their_numbers_wherever_the_buffer_ends(rows, step):
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    assert list(JsonStream(Trickle(text, step), "f").records()) == list(enumerate(rows, 1))
