from collections import Counter

import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.fixtures import is_fixture_folder, read_fixtures
from tests.support.data import real_data

STEP = {"system-prompt.md": "Be brief.", "case-1/report.md": "A {b}", "case-1/expected.json": "[1]"}
CONFIG = '{"skill_md": "SKILL.md", "step_heading": "## Two"}'


def write_step(root, files=None, skill="skill"):
    """Saved as Windows saves text. A file given as `None` is left out."""
    fixtures = root / skill / "step" / "fixtures"
    for name, text in (STEP | (files or {})).items():
        if text is not None:
            (fixtures / name).parent.mkdir(parents=True, exist_ok=True)
            (fixtures / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return fixtures


def test_the_real_fixtures_load_unchanged():
    cases = list(read_fixtures(real_data("skills")))
    assert len({case.id for case in cases}) == 21
    assert Counter(tag for case in cases for tag in case.tags) == {"local-smoke": 9, "smoke": 6}
    manual = [case.id.split("/")[0] for case in cases if case.fields.get("manual")]
    assert manual == ["step-4-compose-comment"] * 3

    first = cases[0]
    assert first.id == "step-classify/case-1-intermittent-flaky"
    assert first.fields == {"prose_fields": ["reason", "evidence_summary"]}
    assert first.input.startswith("## Failure rate computation\n")
    assert "# this line is inside a fence" in first.input
    assert "### Labels" in first.input
    assert "After the step" not in first.input
    assert sum('looks like {"item": 9' in case.input for case in cases) == 4


def test_the_path_may_be_a_case_or_anything_above(tmp_path, monkeypatch):
    fixtures = write_step(tmp_path)
    monkeypatch.chdir(fixtures / "case-1")
    for path in (".", fixtures, tmp_path):
        assert is_fixture_folder(path)
        [case] = read_fixtures(path)
        assert (case.id, case.input, case.reference) == ("step/case-1", "Be brief.\n\nA {b}", [1])


def test_a_folder_with_a_stray_report_is_not_one(tmp_path):
    (tmp_path / "report.md").write_text("Notes")
    assert not any(map(is_fixture_folder, (tmp_path, tmp_path / "report.md", tmp_path / "absent")))
    with pytest.raises(InputError, match="no cases here"):
        list(read_fixtures(tmp_path))


def test_only_ids_that_two_skills_share_name_the_skill(tmp_path):
    write_step(tmp_path, skill="a")
    write_step(tmp_path, {"case-2/report.md": "", "case-2/expected.json": "{}"}, skill="b")
    ids = [case.id for case in read_fixtures(tmp_path)]
    assert ids == ["a/step/case-1", "b/step/case-1", "step/case-2"]


def test_the_system_text_is_one_section_and_the_spec(tmp_path):
    section = "## Two\n````\n```\n# a\n````\n~~~\n## b\n~~~\n#hashtag\n### Deeper"
    (tmp_path / "SKILL.md").write_text(f"```\n## Two\n```\n{section}\n\n# Three\n")
    [case] = read_fixtures(
        write_step(tmp_path, {"step-config.json": CONFIG, "output-spec.md": "S"})
    )
    assert case.input == f"{section}\n\nS\n\nA {{b}}"


@pytest.mark.parametrize(
    ("template", "user"),
    [
        (None, "#7 | 'Own'\nText\n\n#7: a@example.org\n\nA {b}"),
        ("{{{report}}} {roster}\n{corpus}", "{A {b}} #7: a@example.org\n#7 | 'Own'\nText\n"),
    ],
)
def test_corpus_and_roster_reach_the_prompt(tmp_path, template, user):
    files = {
        "user-prompt-template.md": template,
        "corpus.json": "[]",
        "case-1/corpus.json": '[{"number": 7, "title": "Own", "body": "Text"}]',
        "reporter-roster.json": '{"7": "a@example.org"}',
    }
    [case] = read_fixtures(write_step(tmp_path, files))
    assert case.input == f"Be brief.\n\n{user}"


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"system-prompt.md": None}, "no step-config.json or system-prompt.md"),
        ({"case-1/expected.json": None}, "expected.json: there is no such file"),
        ({"case-1/report.md": None}, "report.md: there is no such file"),
        ({"case-1/expected.json": '{\n"a": }'}, "expected.json:2: this is not JSON"),
        ({"case-1/expected.json": "null"}, "an object or a list"),
        ({"case-1/case-meta.json": '{"tags": "smoke"}'}, 'case-meta.json: at "tags"'),
        ({"user-prompt-template.md": '{"a": 1} {report}'}, "write any other brace twice"),
        ({"step-config.json": CONFIG}, "not in this folder or any above"),
        ({"step-config.json": CONFIG, "SKILL.md": "## Two!"}, 'Did you mean "## Two!"'),
        ({"grading-schema.json": '{"prose": []}'}, 'at "prose_fields"'),
        ({"assertions.json": '{"has_a": {"type": "empty"}}'}, 'assertions.json: at "has_a"'),
    ],
)
def test_a_broken_fixture_is_refused_with_its_file(tmp_path, files, problem):
    with pytest.raises(InputError, match=problem):
        list(read_fixtures(write_step(tmp_path, files)))
