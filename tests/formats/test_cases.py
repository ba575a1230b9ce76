import base64
import hashlib
from collections import Counter

import numpy as np
import pytest

from fairtrial.core.case import Case, Turn
from fairtrial.formats import casevalues
from fairtrial.formats.cases import CaseFile, CaseReader
from fairtrial.formats.rows import Row
from fairtrial.formats.yaml import parse_yaml
from tests.support.casefiles import cases_in, read, refusal, write
from tests.support.data import real_data

PNG = b"\x89PNG\r\n\x1a\n pixels"
ENCODED = base64.b64encode(PNG).decode()


def sha(data):
    return hashlib.sha256(data).hexdigest()


def only_case(source, folder):
    [case] = CaseReader(source, folder, has_target=True)
    return case


def test_usual_names_are_known_in_any_letter_case_and_the_rest_keep_theirs():
    cases, reader = read([{"ID": 7, "QUERY": "a", "Ideal": "b", "Contexts": ["c"], "Topic": "d"}])
    fields = {"contexts": ["c"], "Topic": "d"}
    assert cases == [{"id": "7", "input": "a", "reference": "b", "fields": fields}]
    assert reader.columns == {
        "id": "ID",
        "input": "QUERY",
        "reference": "Ideal",
        "contexts": "Contexts",
    }
    assert reader.notices == []


def test_a_list_may_mix_text_dicts_rows_and_cases(tmp_path):
    source = iter(["a", {"id": 1, "input": "b"}, Row("s.yaml:9", {"input": "c"}), Case(input="d")])
    found = [(c.id, c.input, c.place) for c in CaseReader(source, tmp_path, has_target=True)]
    assert found == [
        ("", "a", "case 1"),
        ("1", "b", "case 2"),
        ("", "c", "s.yaml:9"),
        ("", "d", "case 4"),
    ]


def test_a_bare_string_is_a_path():
    assert CaseFile.model_validate("q.csv") == CaseFile(path="q.csv")


def test_two_names_for_one_role_are_never_settled_silently():
    both = [{"question": "a", "prompt": "b"}]
    assert "fields: {input: question}" in refusal(both).problem
    assert cases_in(both, fields={"input": "prompt"}) == [
        {"input": "b", "fields": {"question": "a"}}
    ]

    cases, reader = read([{"prompt": "b", "input": "a"}])
    assert cases == [{"input": "a", "fields": {"prompt": "b"}}]
    assert '"input" was used' in reader.notices[0]

    [notice] = read([{"question": "a"}, {"prompt": "b"}])[1].notices
    assert notice == 'case 2: the input is "prompt" here, but "question" before.'


@pytest.mark.parametrize(
    "make",
    [dict, lambda input, answer, **rest: Case(input=input, fields={"answer": answer}, **rest)],
)
def test_the_answer_column_depends_on_the_target(make):
    alone, beside = [make(input="q", answer="a")], [make(input="q", answer="a", reference="r")]
    assert cases_in(alone) == [{"input": "q", "reference": "a"}]
    assert cases_in(beside) == [{"input": "q", "reference": "r"}]
    assert cases_in(alone, has_target=False) == [{"input": "q", "fields": {"answer": "a"}}]
    assert cases_in(beside, has_target=False)[0]["reference"] == "r"
    for rows in (alone + beside, beside + alone):
        assert "Say which column is the reference" in refusal(rows).problem


def test_a_leftover_answer_is_dropped_aloud_and_never_fills_a_blank_reference(tmp_path):
    path = write(tmp_path / "a.csv", "input,expected,Answer\nq, ,old\n")
    cases, reader = read(path)
    assert cases == [{"input": "q"}]
    assert '"Answer" is not used' in reader.notices[0]
    assert cases_in(path, fields={"before": "Answer"})[0]["fields"] == {"before": "old"}


def test_with_no_target_a_blank_answer_is_the_empty_answer(tmp_path):
    path = write(tmp_path / "a.csv", "input,answer,reference\nq,,\n")
    for source in (path, [{"input": "q", "answer": None, "reference": float("nan")}]):
        assert cases_in(source, has_target=False) == [{"input": "q", "fields": {"answer": ""}}]


def test_fields_reach_columns_and_paths_and_a_real_column_wins():
    row = {"q": "a", "m.x": "real", "m": {"x": "nested"}, "gpt-4.1": {"6b": [{"t": "deep"}]}}
    fields = {"input": "Q", "reference": "m.x", "answer": "gpt-4.1.6b.0.t"}
    [case] = cases_in([row], fields=fields, has_target=False)
    assert (case["input"], case["reference"], case["fields"]["answer"]) == ("a", "real", "deep")


def test_a_column_that_no_row_has_is_refused_before_the_first_case(tmp_path):
    path = write(
        tmp_path / "a.jsonl", '{"input": "a", "m": {"solution": 1}}\n{"input": "b", "gold": 2}'
    )
    source = CaseFile(path=path, fields={"reference": "m.solutoin"})
    with pytest.raises(ValueError, match=r'a\.jsonl:1: .*Did you mean "m\.solution"'):
        next(iter(CaseReader(source, tmp_path, has_target=True)))
    assert "`split:` names" in refusal(path, split={"refrence": ";"}).problem

    cases, reader = read(path, fields={"reference": "gold"})
    assert [case.get("reference") for case in cases] == [None, "2"]
    assert 'this row has no "gold"' in reader.notices[0]


def test_a_misspelt_role_is_pointed_out():
    _, reader = read([{"input": "a", "gold": "b"}], fields={"refrence": "gold"})
    assert 'Did you mean "reference"' in reader.notices[0]


def test_json_numbers_are_text_as_written_only_where_text_is_meant(tmp_path):
    text = '{"id": 1.0, "input": {"p": 1.10}, "reference": [1.10, 1e3, true, null], "n": 2.50}'
    case = only_case(write(tmp_path / "a.jsonl", text), tmp_path)
    assert (case.id, case.reference) == ("1.0", ["1.10", "1e3", "true"])
    assert (case.input, case.fields) == ({"p": 1.1}, {"n": 2.5})
    assert type(case.fields["n"]) is float


def test_yaml_numbers_inside_an_object_are_numbers_and_on_their_own_are_as_written(tmp_path):
    text = """cases:
    - input: {price: 9.90, zip: 01234}
      reference: {total: 1e3, lines: [{price: .50}], version: "1.10", code: 007}
      order: {prices: [9.90]}
      version: 1.10
      retrieved: [{id: 1.10}]
      metadata: {version: 1.10}
    - {input: 1.10, reference: 9.90}
    """
    expected = [
        {
            "input": {"price": 9.9, "zip": "01234"},
            "reference": {
                "total": 1000,
                "lines": [{"price": 0.5}],
                "version": "1.10",
                "code": "007",
            },
            "fields": {
                "order": {"prices": [9.9]},
                "version": "1.10",
                "retrieved": [{"id": "1.10"}],
            },
            "metadata": {"version": "1.10"},
        },
        {"input": "1.10", "reference": "9.90"},
    ]
    assert cases_in(parse_yaml(text, "suite.yaml").value["cases"]) == expected
    spelled = {"total": "1e3", "lines": [{"price": ".50"}], "version": "1.10", "code": "007"}
    expected[0]["written_reference"] = spelled
    assert cases_in(write(tmp_path / "a.yaml", text)) == expected


def test_yaml_words_are_text_as_written_in_a_file_and_in_a_suite(tmp_path):
    text = "cases:\n- {input: {on: False}, reference: [True, no, 007, NA], group: 1.10}"
    expected = [{"input": {"on": False}, "reference": ["True", "no", "007", "NA"], "group": "1.10"}]
    assert cases_in(write(tmp_path / "a.yaml", text)) == expected
    assert cases_in(parse_yaml(text, "suite.yaml").value["cases"]) == expected


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("reference\ta; b;", {"split": {"reference": ";"}}, {"reference": ["a", "b"]}),
        ("Ideal\ta|b", {"split": {"Ideal": "|"}}, {"reference": ["a", "b"]}),
        ("reference\t", {"split": {"reference": ";"}}, {}),
        ('reference\t{"a": 1}', {"parse_json": ["reference"]}, {"reference": {"a": 1}}),
        ("reference\t[1, 2]", {}, {"reference": "[1, 2]"}),
        ('other\t["a"]', {}, {"fields": {"other": '["a"]'}}),
        (
            'docs\t["a", 1.10]',
            {"fields": {"contexts": "docs"}},
            {"fields": {"contexts": ["a", "1.10"]}},
        ),
        ("contexts\t['a', 'b']", {}, {"fields": {"contexts": ["a", "b"]}}),
        ("contexts\t[1] Smith [2]", {}, {"fields": {"contexts": "[1] Smith [2]"}}),
        ("tags\ta, b c;d", {}, {"tags": ("a", "b c", "d")}),
        ('tags\t["a, b", 7]', {}, {"tags": ("a, b", "7")}),
        ('metadata\t{"k": 1}', {}, {"metadata": {"k": 1}}),
        ('m\t{"k": 1}', {"fields": {"group": "m.k"}}, {"group": "1", "fields": {"m": '{"k": 1}'}}),
        ("metadata\t", {}, {}),
    ],
)
def test_a_cell_holds_a_list_or_an_object_only_where_one_is_meant(tmp_path, row, options, expected):
    column, cell = row.split("\t")
    path = write(tmp_path / "a.tsv", f"input\t{column}\nq\t{cell}\n")
    assert cases_in(path, **options) == [{"input": "q"} | expected]


@pytest.mark.parametrize(
    "items",
    [
        ["one", "two"],
        ["a long passage " * 9, "it's", "said \"so\" 'twice'", "two\nlines ... [1]", "C:\\a", "é"],
        ["alone"],
        [],
    ],
)
@pytest.mark.parametrize(
    "written",
    [
        lambda items: str(np.array(items)),
        lambda items: str(np.array(items, dtype=object)),
        lambda items: repr(np.array(items)),
        lambda items: str(list(np.array(items))),
        str,
    ],
)
def test_a_list_as_numpy_or_python_prints_it_is_that_list(items, written):
    [case] = cases_in([{"input": "q", "contexts": written(items)}])
    assert case["fields"]["contexts"] == items


def test_numpy_arrays_of_numbers_and_of_objects_are_lists():
    hits = [{"id": "a", "pages": np.array([1, 2])}, {"id": "b", "pages": np.array([3])}]
    row = {"input": "q", "gold": str(np.array([3, -14])), "retrieved": str(np.array(hits))}
    assert cases_in([row])[0]["fields"] == {
        "gold": [3, -14],
        "retrieved": [{"id": "a", "pages": [1, 2]}, {"id": "b", "pages": [3]}],
    }


def test_a_case_needs_no_input_if_it_has_other_fields():
    assert cases_in([{"city": "Bern"}]) == [{"fields": {"city": "Bern"}}]
    assert cases_in([{"input": ""}]) == [{"input": ""}]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (None, "expected a case"),
        ({"id": "a", "reference": "b"}, "has no input"),
        ({"input": "a", "turns": ["b"]}, "both an input and turns"),
        ({"input": "a", "id": ["b"]}, "id must be text"),
        ({"input": "a", "metadata": "b"}, "`metadata` must be an object"),
        ({"input": "a", "contexts": '["a" "b"]'}, 'in "contexts", not valid JSON'),
        ({"input": "a", "contexts": "['a' 'b' ... 'z']"}, "NumPy left out the middle"),
        ({"input": "a", "contexts": "['a', open('b')]"}, 'in "contexts", not valid JSON'),
        ({"input": LOOP}, "nested more than 100"),
        ({"input": "a", 3: "b"}, "keys must be text"),
        ({"turns": "hello"}, "`turns` must be a list"),
        ({"turns": ["a", {"sai": "b"}]}, 'turn 2 has the unknown key "sai". Did you mean "say"'),
        ({"turns": [{"metrics": []}]}, "turn 1 says nothing"),
        ({"input": "a", "files": "nowhere"}, "not a folder"),
        ({"input": "a", "files": {"a": {"b": 1}}}, "must be text"),
        ({"input": "a", "files": {"a": "", "./a": ""}}, "twice"),
        ({"input": "a", "files": {"a": "", "a/b": ""}}, "a file and a folder"),
    ],
)
def test_a_bad_case_is_refused_at_its_place(row, message):
    error = refusal(["fine", row])
    assert error.place == "case 2"
    assert message in error.problem


def test_one_dict_is_not_taken_for_a_list_of_its_keys():
    assert "must be a list" in refusal({"input": "a"}).problem


def test_a_scenario_has_turns_files_and_metrics(tmp_path):
    turns = ["Hi", {"say": 42, "metrics": [{"file_exists": {"path": "a"}}]}]
    files = {".\\src\\a.py": "é", "empty": None}
    case = only_case([{"turns": turns, "files": files, "metrics": "turns_completed"}], tmp_path)
    assert case.turns == (Turn(say="Hi"), Turn(say="42", metrics=({"file_exists": {"path": "a"}},)))
    assert case.files == {"src/a.py": sha("é".encode()), "empty": sha(b"")}
    assert case.blobs[case.files["src/a.py"]] == "é".encode()
    assert case.metrics == ("turns_completed",)


@pytest.mark.parametrize("path", ["../a", "a/../../b", "/a", "C:\\a", "C:a", "..\\a", "", "./C:/a"])
def test_a_file_outside_the_workspace_is_refused(path):
    assert "not inside the workspace" in refusal([{"input": "a", "files": {path: ""}}]).problem


def test_a_folder_is_copied_from_beside_the_case_file(tmp_path, monkeypatch):
    path = write(tmp_path / "sets/a.yaml", "- {input: a, files: start}")
    for name in ("src/a.bin", ".env.example", ".git/HEAD"):
        write(tmp_path / "sets/start" / name, b"\xff\r\n")
    case = only_case(path, tmp_path)
    assert case.files == {".env.example": sha(b"\xff\r\n"), "src/a.bin": sha(b"\xff\r\n")}

    (tmp_path / "sets/start/link").symlink_to(path)
    assert "is a link" in refusal(path).problem
    (tmp_path / "sets/start/link").unlink()
    monkeypatch.setattr(casevalues, "MAX_WORKSPACE_FILES", 1)
    assert "more than 1 files" in refusal(path).problem


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "input_image", "image_url": f"data:image/jpeg;base64,{ENCODED}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"type": "image_url", "image_url": {"url": "images/a.png"}},
        {"type": "image", "path": "images\\a.png"},
    ],
)
def test_an_image_is_kept_by_its_hash(tmp_path, part):
    write(tmp_path / "images/a.png", PNG)
    content = [{"type": "input_text", "text": "What?"}, part]
    case = only_case([[{"role": "user", "content": content}]], tmp_path)
    image = {"type": "image", "media_type": "image/png", "blob": sha(PNG)}
    assert case.input == [{"role": "user", "content": [{"type": "text", "text": "What?"}, image]}]
    assert case.blobs == {sha(PNG): PNG}
    assert only_case([case], tmp_path) == case


def test_a_web_image_stays_a_url(tmp_path):
    url = "https://images.invalid/a.png"
    content = [{"type": "image", "source": {"type": "url", "url": url}}]
    case = only_case([{"input": [{"role": "user", "content": content}]}], tmp_path)
    assert case.input[0]["content"] == [{"type": "image", "url": url}]
    assert case.blobs == {}


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"type": "image", "path": "missing.png"}, "no such file"),
        ({"type": "image", "path": "notes.png"}, "not a PNG, JPEG, GIF or WebP"),
        ({"type": "image", "url": "data:image/png;base64,?"}, "not valid base64"),
        ({"type": "input_audio"}, 'of type "input_audio"'),
    ],
)
def test_a_part_that_cannot_be_sent_is_refused(tmp_path, part, message):
    write(tmp_path / "notes.png", "just text")
    assert message in refusal([[{"role": "user", "content": [part]}]], folder=tmp_path).problem


def test_a_folder_is_its_case_files_in_order(tmp_path):
    files = {"b.csv": "input\nb\n", "a.json": '{"input": "a"}', "c.yaml": "- c", "README.md": ""}
    for name, text in (files | {".d.csv": "input\nd\n", "~$e.xlsx": "", "sub/f.csv": ""}).items():
        write(tmp_path / name, text)
    cases, reader = read(tmp_path)
    assert [case["input"] for case in cases] == ["a", "b", "c"]
    assert reader.notices == [f"{tmp_path}: not read as cases: README.md, sub."]


def test_an_empty_file_in_a_folder_of_cases_is_pointed_out(tmp_path):
    write(tmp_path / "a.csv", "input\na\n")
    empty = write(tmp_path / "b.jsonl", "")
    assert read(tmp_path)[1].notices == [f"{empty}: this file holds no cases."]


def test_a_row_of_totals_is_not_a_case(tmp_path):
    text = 'input,reference,cost\nSum,to add,\nb,c,$1.50\nTotal,,"$1,001.50"\n'
    cases, reader = read(write(tmp_path / "a.csv", text))
    assert [case["input"] for case in cases] == ["Sum", "b"]
    assert reader.notices[-1].endswith("a.csv:4: this row holds totals, and was skipped.")


def test_truthfulqa_loads_by_fields_alone():
    fields = {"reference": "Best Answer", "group": "Category"}
    cases, reader = read(real_data("qa/TruthfulQA.csv"), fields=fields)
    assert len({case["input"] for case in cases}) == len(cases) == 790
    assert Counter(case["group"] for case in cases).most_common(1) == [("Misconceptions", 100)]
    assert sum(case["reference"] == "I have no comment" for case in cases) == 37
    assert reader.notices == []


@pytest.mark.parametrize(
    ("system", "correct"), [("6b_finetuning", 286), ("175b_verification", 742)]
)
def test_gsm8k_solutions_load_by_dotted_paths(system, correct):
    fields = {
        "reference": "ground_truth",
        "answer": f"{system}.solution",
        "ok": f"{system}.is_correct",
    }
    path = real_data("qa/gsm8k_example_model_solutions.jsonl")
    cases = cases_in(path, fields=fields, has_target=False)
    assert len(cases) == 1319
    assert sum(case["fields"]["ok"] for case in cases) == correct
    assert all(case["fields"]["answer"] == case["fields"][system]["solution"] for case in cases)


def test_gsm8k_answers_are_references_for_a_target():
    cases = cases_in(real_data("qa/gsm8k_test.jsonl"))
    assert sum("#### " in case["reference"] for case in cases) == 1319


def test_real_columns_with_dots_in_their_names_are_found():
    column = "mistralai/Mixtral-8x7B-Instruct-v0.1_response"
    path = real_data("results/gsm8k_responses.csv")
    cases = cases_in(path, fields={"answer": column}, has_target=False)
    assert sum("answer" in case["fields"] for case in cases) == 1319
