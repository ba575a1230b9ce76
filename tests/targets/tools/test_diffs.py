import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairtrial.core.errors import CallFailed
from fairtrial.targets.tools.diffs import apply_hunks, parse_diff
from fairtrial.targets.tools.workspace import apply_diff

HEADER = "--- a/f\n+++ b/f\n"
LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", " \n", "-- x\n", "@@\n"]), max_size=14)


def applied(text, hunks):
    return apply_hunks(text, parse_diff(HEADER + hunks)[0])


@settings(deadline=None, max_examples=300)
@given(LINES, LINES, st.integers(0, 3))
def test_whatever_difflib_writes_is_applied_exactly(old, new, context):
    if diff := "".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context)):
        assert apply_hunks("".join(old), parse_diff(diff)[0]) == "".join(new)


@pytest.mark.parametrize(
    ("text", "hunks", "expected"),
    [
        ("a\nb\nc\n", "@@ -40,9 +7,1 @@\n b\n+x\n c\n", "a\nb\nx\nc\n"),
        ("a\nb\n", "@@\n+top\n a\n```\n", "top\na\nb\n"),
        ("a\n", "@@ -0,0 +1 @@\n+top\n", "top\na\n"),
        ("a\n\nb\n", "@@ @@\n a\n\n-b\n+c\n\n", "a\n\nc\n"),
        ("a \r\nb\r\n", "@@\n a\n+x\n", "a \r\nx\r\nb\r\n"),
        ("a", "@@\n-a\n\\ No newline at end of file\n+b\n", "b\n"),
        ("a\n", "@@\n-a\n+b\n\\ No newline at end of file\n", "b"),
        ("a\nb", "@@\n-a\n+x\n", "x\nb"),
    ],
)
def test_a_hunk_is_placed_by_its_context(text, hunks, expected):
    assert applied(text, hunks) == expected


@pytest.mark.parametrize(
    ("hunks", "said"),
    [
        ("@@ -2 +2 @@\n-a\n+x\n", "fits in 2 places"),
        ("@@\n-z\n+x\n", "does not fit"),
        ("@@\n+x\n", "no context"),
        ("@@\nb\n+x\n", "start with a space"),
        ("+x\n", "in no hunk"),
        ("", "has no hunk"),
    ],
)
def test_what_is_unclear_is_refused(hunks, said):
    with pytest.raises(CallFailed, match=said):
        applied("a\nb\na\n", hunks)


def test_one_diff_can_create_move_and_delete(tmp_path):
    (tmp_path / "old").write_text("a\n")
    (tmp_path / "gone").write_text("g\n")
    apply_diff(
        tmp_path,
        "diff --git a/d/new b/d/new\nnew file mode 100644\n"
        "--- /dev/null\n+++ b/d/new\t2020-01-01\n@@ -0,0 +1,5 @@\n+n\n"
        "--- a/old\n+++ b/moved\n@@ -1 +1 @@\n-a\n+b\n"
        "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-g\n",
    )
    files = {file.name: file.read_text() for file in tmp_path.rglob("*") if file.is_file()}
    assert files == {"new": "n\n", "moved": "b\n"}


@pytest.mark.parametrize(
    "second",
    [HEADER + "@@\n-z\n", "--- /dev/null\n+++ b/f\n@@\n+x\n", "--- a/f\n+++ /dev/null\n@@\n-a\n"],
)
def test_nothing_changes_unless_everything_fits(tmp_path, second):
    (tmp_path / "f").write_text("a\nb\n")
    with pytest.raises(CallFailed):
        apply_diff(tmp_path, "--- /dev/null\n+++ b/new\n@@\n+x\n" + second)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("f", "a\nb\n")]
