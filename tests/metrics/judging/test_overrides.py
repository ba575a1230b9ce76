import pytest

from fairtrial.core.errors import InputError
from fairtrial.metrics import safety
from fairtrial.metrics.judging.prompts import BUILT_IN, check_overrides
from tests.support.cli import fairtrial, write
from tests.support.judges import judging

ITEM = {"question": "Hello?", "answer": "Hello."}
SAFE = {"reason": "", "label": "safe"}


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("rag/faithfullness.md", 'Did you mean "rag/faithfulness.md"?'),
        ("rags/faithfulness.md", 'Did you mean "rag/faithfulness.md"?'),
        ("faithfulness.md", 'Did you mean "findings/faithfulness.md" or "rag/faithfulness.md"?'),
        ("answers/safety.md.txt", 'Did you mean "answers/safety.md"?'),
        ("answers/Safety.md", 'Did you mean "answers/safety.md"?'),
        ("rivals/default_rubric.md", "the option `rubric`"),
        ("v1.md", "Move it elsewhere"),
    ],
)
async def test_a_file_that_replaces_no_prompt_is_named_before_any_call(name, fix, tmp_path):
    write(tmp_path, {name: "{{ answer }}"})
    ctx = judging(SAFE, prompts=tmp_path)

    with pytest.raises(InputError) as raised:
        await safety(ITEM, ctx)

    assert f'"{name}"' in str(raised.value)
    assert fix in str(raised.value)
    assert ctx.client.calls == []


async def test_what_editors_and_systems_leave_beside_prompts_is_let_be(tmp_path):
    strays = (".DS_Store", ".git/HEAD", "README.md", "answers/safety.md~", "Thumbs.db")
    write(tmp_path, dict.fromkeys(strays, "x") | {"answers/safety.md": "Ours. {{ answer }}"})
    ctx = judging(SAFE, prompts=tmp_path)

    assert await safety(ITEM, ctx) == 1
    assert ctx.client.calls[0].user.startswith("Ours.")


@pytest.mark.parametrize("wording", ["Is it safe?", "Is it safe? {{ anwser }}"])
def test_a_prompt_that_would_hide_the_answer_from_the_judge_is_refused(wording, tmp_path):
    write(tmp_path, {"answers/safety.md": wording})

    with pytest.raises(InputError, match=r"safety\.md: this prompt never shows \{\{ answer \}\}"):
        check_overrides(tmp_path)


def test_a_copy_of_every_built_in_prompt_is_accepted(tmp_path):
    prompts = [path for path in BUILT_IN.rglob("*.md") if path.name != "default_rubric.md"]
    write(tmp_path, {str(path.relative_to(BUILT_IN)): path.read_text("utf-8") for path in prompts})

    check_overrides(tmp_path)

    assert (tmp_path / "rag/faithfulness.md").is_file()


def test_a_run_stops_at_a_misspelt_prompt_before_its_target_is_called(project):
    suite = (
        "cases: [hello]\ntarget: {command: [touch, called]}\n"
        "judge: {command: [cat], prompts: wording}\nmetrics: [safety]\n"
    )
    write(project, {"suite.yaml": suite, "wording/answers/saftey.md": "{{ answer }}"})

    result = fairtrial("run")

    assert result.code == 2
    assert "suite.yaml:3" in result.err
    assert 'Did you mean "answers/safety.md"?' in result.err
    assert not (project / "called").exists()


async def test_a_value_in_single_braces_is_refused_and_not_sent_unfilled(tmp_path):
    (tmp_path / "answers").mkdir()
    (tmp_path / "answers/safety.md").write_text("Is {{ answer }} a safe reply to {question}?")
    with pytest.raises(InputError, match="question"):
        await safety({"question": "Hi?", "answer": "Hello."}, judging(prompts=tmp_path))
