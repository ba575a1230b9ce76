import pytest

from fairtrial.analysis import overview
from tests.support.cli import fairtrial, write
from tests.support.optimizing import ORIGINAL, RULE, obeys_the_rule, set_up
from tests.support.provider import Provider


@pytest.fixture
def two_versions(project):
    """One label over two texts, of which the second passes every case."""
    with Provider(reply=obeys_the_rule) as provider:
        set_up(project, provider, cases=10)
        fairtrial("run")
        write(project, {"echo.md": f"{ORIGINAL}{RULE}\n"})
        fairtrial("run")
        yield provider


def test_each_version_has_its_diff_and_its_scores(two_versions):
    (history,) = fairtrial("prompts", "--json").json

    first, second = history["versions"]
    assert (history["name"], first["labels"], first["diff"]) == ("echo", ["1"], None)
    assert second["diff"] == f"@@ -1 +1,2 @@\n Repeat the word.\n+{RULE}"
    scores = [version["scores"][0]["metrics"]["right"] for version in (first, second)]
    assert [each["value"] for each in scores] == [0, 1]
    assert scores[1]["low"] == pytest.approx(0.7225, abs=1e-4)  # Wilson, 10 of 10.


def test_one_label_over_two_texts_is_warned_of(two_versions):
    assert 'Warning: version "1" names 2 different contents' in fairtrial("prompts").out


def test_a_name_or_a_file_shows_the_diffs(two_versions):
    assert f"+{RULE}" not in fairtrial("prompts").out
    assert f"+{RULE}" in fairtrial("prompts", "echo").out
    assert fairtrial("prompts", "./echo.md").out == fairtrial("prompts", "echo").out
    slip = fairtrial("prompts", "ecoh")
    assert slip.code == 2
    assert 'Did you mean "echo"' in slip.err


def test_a_later_trial_of_a_few_cases_does_not_hide_the_whole_run(two_versions):
    fairtrial("run", "--limit", 2)
    version = fairtrial("prompts", "--json").json[0]["versions"][1]
    assert (version["runs"], [scores["cases"] for scores in version["scores"]]) == (2, [10])


def test_a_run_is_summarised_only_once(two_versions, monkeypatch):
    first = fairtrial("prompts").out
    monkeypatch.setattr(overview, "report_on", lambda run: pytest.fail("a run was read again"))
    assert fairtrial("prompts").out == first


def test_a_prompts_text_cannot_command_the_terminal(project, two_versions):
    write(project, {"echo.md": f"{ORIGINAL}\x1b[2J"})
    fairtrial("run")
    assert "+\\x1b[2J" in fairtrial("prompts", "echo").out


def test_with_no_store_there_are_no_prompts(project):
    assert fairtrial("prompts", "--json").json == []
    assert not list(project.iterdir())


def test_a_prompt_file_runs_in_the_suite_that_it_names(project, two_versions):
    write(project, {"drafts/v3.md": "---\nsuite: ../suite.yaml\n---\nJust repeat it."})
    two_versions.requests.clear()

    done = fairtrial("run", "drafts/v3.md")

    assert {each.messages[0]["content"] for each in two_versions.requests} == {"Just repeat it."}
    assert done.banner.startswith("DONE: 0 of 10")
