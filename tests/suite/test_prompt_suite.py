import pytest

from fairtrial.core.errors import InputError
from fairtrial.suite.load import load_suite
from tests.support.cli import write

NEW = "prompts/new.md"


def placed(project, targets, text, front=""):
    write(
        project,
        {
            "suite.yaml": f"name: shop\ncases: [hello]\n{targets}\n",
            "prompts/old.md": "---\nname: rules\n---\nBe kind about {{ input }}.",
            NEW: f"---\nsuite: ../suite.yaml\n{front}\n---\n{text}",
        },
    )
    suite = load_suite(NEW)
    assert (suite.title, suite.place("cases")) == ("shop", "suite.yaml:2")
    where = [
        f"{name}.{role}"
        for name, settings in suite.named_variants.items()
        for role in ("system", "prompt")
        if getattr(settings, role, None) == NEW
    ]
    return where, suite.notices[0]


@pytest.mark.parametrize(
    ("has", "text", "front", "role"),
    [
        ("prompt: prompts/old.md", "Q: {{ input }}", "", "prompt"),
        ("prompt: prompts/old.md", "Be brief.", "", "system"),
        ("prompt: prompts/old.md", "Speak {{ language }}.", "", "system"),
        ("prompt: 'Sum up {{ article }}.'", "Shorten {{ article }}.", "", "prompt"),
        ("system: prompts/old.md", "Mind {{ input }}.", "name: rules", "system"),
        ("system: Hi.", "Mind {{ input }}.", "role: system", "system"),
    ],
)
def test_the_role_follows_the_front_matter_a_namesake_or_what_it_reads(
    project, has, text, front, role
):
    where, notice = placed(project, f"target: {{model: m, {has}}}", text, front)
    assert where == [f"default.{role}"]
    assert f"the `{role}` of suite.yaml" in notice


def test_variants_that_compare_models_all_take_it(project):
    targets = "variants: {a: {model: m, system: Hi.}, b: {model: n, system: Hi.}}"
    assert placed(project, targets, "Be brief.")[0] == ["a.system", "b.system"]
    assert placed(project, targets, "Be brief.", "variant: a")[0] == ["a.system"]


def test_among_variants_that_compare_prompts_the_baseline_keeps_its_own(project):
    targets = "variants: {a: {model: m}, b: {model: m, prompt: prompts/old.md}}"
    assert placed(project, targets, "Q: {{ input }}") == (
        ["b.prompt"],
        "prompts/new.md replaces old.md as the `prompt` of b in suite.yaml.",
    )


def test_a_suite_that_already_uses_the_file_is_unchanged(project):
    targets = f"variants: {{a: {{model: m, system: {NEW}}}, b: {{model: m}}}}"
    where, notice = placed(project, targets, "Mind {{ input }}.")
    assert where == ["a.system"]
    assert "is already" in notice


@pytest.mark.parametrize(
    ("targets", "front", "message"),
    [
        ("target: {function: 'a.py:f'}", "", "no target that is a model"),
        ("target: {model: m}", "role: sistem", 'Did you mean "system"'),
        ("target: {model: m}", "variant: x", "Write one of default"),
    ],
)
def test_a_prompt_with_no_place_is_refused(project, targets, front, message):
    with pytest.raises(InputError, match=message):
        placed(project, targets, "Be brief.", front)


@pytest.mark.parametrize("front", ["", "---\nsuite: p.md\n---\n", "---\nsuite: [a]\n---\n"])
def test_a_prompt_must_name_a_suite(project, front):
    write(project, {"p.md": f"{front}Be brief."})
    with pytest.raises(InputError, match="does not name the suite"):
        load_suite("p.md")
