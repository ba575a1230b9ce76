import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.core.errors import InputError
from fairtrial.formats.yaml import NumberText, as_numbers, parse_yaml, read_yaml
from tests.support.casefiles import write


def value(text):
    return parse_yaml(text, "s.yaml").value


@pytest.mark.parametrize(
    "text", ["007", "1.10", "no", "Yes", "off", "NA", "12:30", "2024-01-02", "0x1F", "1_000", "1e3"]
)
def test_text_stays_text(text):
    assert value(f"a: {text}") == {"a": text}


def test_plain_numbers_booleans_and_nulls_are_typed_and_keys_are_not():
    found = value("1: 7\non: -0.5\ntrue: True\nnull: ~\nq: '7'\nt: !!str 7\nf: !!float 1.10")
    assert found == {"1": 7, "on": -0.5, "true": True, "null": None, "q": "7", "t": "7", "f": 1.1}


def test_settings_can_have_their_numbers_back_but_quoted_text_stays():
    found = value("a: [{b: 0.80}, 007, '0.80', 1e3]")
    assert isinstance(found["a"][3], NumberText)
    assert as_numbers(found) == {"a": [{"b": 0.8}, "007", "0.80", 1000.0]}


@pytest.mark.parametrize("code", ["007", "01234", "-07", "00.5", "+441234567890", "12e999"])
def test_a_code_is_never_taken_for_a_number(code):
    assert as_numbers(value(f"zip: {code}")) == {"zip": code}


def test_a_place_is_the_line_of_the_key_or_of_its_nearest_parent():
    document = parse_yaml("a: 1\nb:\n  - x\n  - c: 2\n    d:\n      3\n", "s.yaml", first_line=11)
    assert document.place("b") == "s.yaml:12"
    assert document.place("b", 1, "d") == "s.yaml:15"
    assert document.place("b", 1, "missing", 0) == "s.yaml:14"
    assert document.place() == "s.yaml:11"


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    found = value("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}")
    assert found["c"] == {"x": 0, "y": 1, "z": 2}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_suite_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = write(tmp_path / "s.yaml", "name: café\r\ntext: |\r\n  a\r\n  b\r\n".encode(encoding))
    document = read_yaml(path)
    assert document.value == {"name": "café", "text": "a\nb\n"}
    assert document.place("text") == f"{path}:2"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", 's.yaml:3: the key "a" is given twice'),
        ("a:\n\tb: 1", "s.yaml:2: .*indented with a tab"),
        ("a:\n  b: 1\n\tc: 1", "s.yaml:3: .*indented with a tab"),
        ("- id:\xa0k1\n  input: x", "s.yaml:1: .*no-break space"),
        ("- input:\xa0x", "s.yaml:1: .*no-break space"),
        ("a:\n\xa0\xa0b: 1", "s.yaml:2: .*no-break space"),
        ("a: Note: this", 's.yaml:1: .*holds ": " in quotes'),
        ('a: 1\nb: "open\nc: 2\n', "s.yaml:2: .*Close the quote"),
        ('a: "\\d+"', "single quotes"),
        ("a: {{ input }}", "starts with { or \\[, quote it"),
        ("a: *bold*", "s.yaml:1"),
        ("a: *bold", "is an alias"),
        ("a: &a [*a]", "is an alias"),
        ("a: !!python/name:os.getcwd", "tag .* is not supported"),
        ("a: 1\nb: \x1b[0m", "s.yaml:2: .*control character"),
        ("```yaml\na: 1\n```", "s.yaml:1: .*code fence"),
        ("a: 1\n---\nb: 2", "s.yaml:3: a second YAML document"),
        ("[" * 5000, "nested more than 100"),
        (BOMB, "aliases expand to more than 1,000,000"),
        (TOWER, "nested more than 100"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_broken_yaml_names_its_line_and_the_fix(text, message):
    with pytest.raises(InputError, match=message):
        value(text)


def test_an_empty_document_is_nothing():
    assert value("# only a comment\n") is None
    assert value("---\na: 1\n---\n") == {"a": 1}


words = st.text(st.characters(codec="utf-8", exclude_characters="\xa0"), max_size=12)
data = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner) | st.dictionaries(words, inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(data, st.booleans())
def test_what_pyyaml_writes_is_read_back(written, flow):
    assert value(yaml.safe_dump(written, default_flow_style=flow)) == written
