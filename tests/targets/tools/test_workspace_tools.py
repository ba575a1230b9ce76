import pytest

from fairtrial.core.errors import CallFailed
from fairtrial.targets.tools import workspace
from tests.support.agents.playing import model, played, scenario
from tests.support.provider import Say

FILES = {"src/lib.rs": 'pub fn hello() {\n    println!("hi");\n}\n', "notes.txt": "Hello\nhello\n"}


@pytest.fixture
def use(provider):
    async def use(*calls, tools=("workspace",), files=FILES, **more):
        provider.script(Say(tools=calls), "done")
        trace = await played(model(provider, tools=tools, **more), scenario("go", files=files))
        assert trace.status == "ok"
        return trace

    return use


def results(trace):
    return [call.result for call in trace.tool_calls]


async def test_files_are_listed_read_written_edited_and_deleted(use):
    trace = await use(
        ("write_file", {"path": "a/b.txt", "content": "one\r\ntwo\r\n"}),
        ("edit_file", {"path": "a/b.txt", "old": "one\ntwo", "new": "1\n2"}),
        ("read_file", {"path": "a/b.txt", "first_line": 2}),
        ("read_file", {"path": "a/b.txt", "first_line": 9}),
        ("delete_file", {"path": "notes.txt"}),
        ("list_files", {}),
        ("list_files", {"path": "src"}),
    )
    assert results(trace)[2:4] == ["2\r\n", ""]
    assert results(trace)[5:] == ["a/b.txt\nsrc/lib.rs", "src/lib.rs"]
    assert trace.workspace()["a/b.txt"] == b"1\r\n2\r\n"


async def test_grep_and_ast_grep_find_lines_and_structures(use):
    trace = await use(
        ("grep", {"pattern": "^hel+o"}),
        ("grep", {"pattern": "hello", "path": "notes.txt", "ignore_case": True}),
        ("ast_grep", {"pattern": "println!($$$)", "language": "rust"}),
        ("ast_grep", {"pattern": "pub fn $NAME() { $$$ }", "language": "rs"}),
        ("ast_grep", {"pattern": "dbg!($$$)", "language": "Rust"}),
    )
    assert results(trace) == [
        "notes.txt:2: hello",
        "notes.txt:1: Hello\nnotes.txt:2: hello",
        'src/lib.rs:2: println!("hi")',
        f"src/lib.rs:1: {FILES['src/lib.rs'].strip()}",
        "Nothing matches.",
    ]


def test_ast_grep_knows_every_language_that_it_is_offered_for(tmp_path):
    for ending in workspace._LANGUAGES:
        (tmp_path / f"a.{ending}").touch()
        assert workspace.ast_grep(tmp_path, "x", ending) == "Nothing matches."


async def test_mistakes_are_errors_that_change_nothing_and_name_no_real_path(use):
    trace = await use(
        ("read_file", {"path": "gone"}),
        ("read_file", {"path": "src"}),
        ("read_file", {"path": "a\0b"}),
        ("read_file", {"path": "x" * 5000}),
        ("list_files", {"path": "x" * 5000}),
        ("write_file", {"path": "notes.txt/a", "content": ""}),
        ("edit_file", {"path": "notes.txt", "old": "ello", "new": ""}),
        ("delete_file", {"path": "src"}),
        ("grep", {"pattern": "("}),
        ("ast_grep", {"pattern": "x", "language": "cobol"}),
        ("ast_grep", {"pattern": "a(); b();", "language": "rust"}),
    )
    assert all(call.is_error for call in trace.tool_calls)
    assert "fairtrial-" not in str(results(trace))
    assert trace.workspace() == trace.through_turn(0).workspace()


async def test_a_pattern_that_never_ends_does_not_stall_the_run(use):
    trace = await use(
        ("grep", {"pattern": "(a+)+$"}), files={"a": "a" * 99 + "!"}, tool_timeout=0.5
    )
    assert "still running" in results(trace)[0]


@pytest.mark.parametrize("way", ["../outside/file", "ABSOLUTE", "link", "folder/file", "d/../link"])
async def test_no_tool_leaves_the_workspace(tmp_path, way):
    inside, outside = tmp_path / "workspace", tmp_path / "outside"
    (inside / "d").mkdir(parents=True)
    outside.mkdir()
    (outside / "file").write_text("mine\n")
    (inside / "link").symlink_to(outside / "file")
    (inside / "folder").symlink_to(outside)
    (inside / "dangling").symlink_to(outside / "new")
    path = way.replace("ABSOLUTE", str(outside / "file"))
    attempts = [
        lambda: workspace.read_file(inside, path),
        lambda: workspace.write_file(inside, path, "theirs"),
        lambda: workspace.write_file(inside, "dangling", "theirs"),
        lambda: workspace.edit_file(inside, path, "mine", "theirs"),
        lambda: workspace.apply_diff(inside, f"--- {path}\n+++ {path}\n@@\n-mine\n+theirs\n"),
        lambda: workspace.apply_diff(inside, "--- /dev/null\n+++ folder/new\n@@\n+theirs\n"),
        lambda: workspace.delete_file(inside, path.replace("link", "folder/file")),
        lambda: workspace.list_files(inside, path),
        lambda: workspace.ast_grep(inside, "x", "rust", path),
    ]
    for attempt in attempts:
        with pytest.raises(CallFailed, match="outside the workspace"):
            attempt()
    assert await workspace.grep(inside, "mine") == "Nothing matches."
    workspace.delete_file(inside, "link")
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("file", "mine\n")]


async def test_the_shell_is_off_unless_asked_for_and_gets_no_secrets(use, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", "abc")
    call = ("run_command", {"command": "rm notes.txt; echo [$MADE_UP_API_KEY]; exit 2"})
    assert "notes.txt" in (await use(call)).workspace()
    trace = await use(call, tools=["run_command"])
    assert results(trace) == ["the command exited with 2\n[]"]
    assert "notes.txt" not in trace.workspace()
