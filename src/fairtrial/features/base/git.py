"""Read a git repository, and copy a commit out of it, without writing to the repository."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean

REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"),
    *("GIT_PREFIX", "GIT_OBJECT_DIRECTORY"),
)
"""A git hook is started with these, and they would lead every command to the user's index."""

_SETTINGS = (
    *("core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false"),
    *("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "submodule.recurse=false"),
)
_SUBMODULE_MODE = "160000"
_TRUNKS = ("main", "master", "trunk")


class GitFailed(InputError):
    """A git command ended with an error."""


def git(folder: Path, *arguments: str, **variables: str) -> str:
    """Return what a git command prints, or raise `GitFailed`."""
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *settings, *arguments],
            cwd=folder,
            env=env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"--base cannot run git ({error}). Install it.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise GitFailed(f"--base: `git {arguments[0]}` failed in {folder}: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def repository_root(folder: Path) -> Path:
    """Return the top of the working tree that holds a folder."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        raise InputError(
            f"--base needs a git repository, and {folder} is in none. "
            "Run `git init` and commit, or leave --base out."
        )
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def commit_of(root: Path, ref: str) -> str:
    """Return the commit that a revision names, or raise `InputError` with the fix."""
    if commit := _find_commit(root, ref):
        return commit
    problem = f'--base: git knows no revision "{ref}"'
    if git(root, "rev-parse", "--is-shallow-repository") == "true":
        raise InputError(
            f"{problem} in this shallow clone. Fetch it with `git fetch --unshallow origin "
            "'+refs/heads/*:refs/remotes/origin/*'`, or in GitHub Actions give actions/checkout "
            "`fetch-depth: 0`. A branch that is not checked out is then origin/NAME."
        )
    names = git(root, "for-each-ref", "--format=%(refname:short)").splitlines()
    remote = next((name for name in names if name.partition("/")[2] == ref), None)
    trunks = (name for name in names if ref in _TRUNKS and name.removeprefix("origin/") in _TRUNKS)
    meant = remote or next(trunks, None)
    hint = f' Did you mean "{meant}"?' if meant else did_you_mean(ref, names)
    raise InputError(f"{problem}.{hint} Name a branch, a tag or a commit, after `git fetch`.")


def _find_commit(root: Path, ref: str) -> str | None:
    try:
        found = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", ref)
        commit = git(root, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
    except GitFailed:
        return None
    return commit if commit.isalnum() else None  # `^main` gives an exclusion.


def check_out(root: Path, commit: str, into: Path) -> Iterator[str]:
    """Write a commit's files, with those of its submodules, and yield each file's name.

    The copy is a repository of its own that borrows the objects, so a build that asks git for
    the version gets the commit's.
    """
    into.mkdir(parents=True, exist_ok=True)
    hashing = git(root, "rev-parse", "--show-object-format")
    git(into, "init", "--quiet", "--template=", f"--object-format={hashing}")
    own, theirs = into / ".git", root / git(root, "rev-parse", "--git-common-dir")
    (own / "objects/info").mkdir(parents=True, exist_ok=True)
    (own / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
    (own / "HEAD").write_text(f"{commit}\n")
    tags = git(root, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (own / "packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
    if (theirs / "shallow").exists():
        (own / "shallow").write_bytes((theirs / "shallow").read_bytes())
    # The user's repository does the work, since it has the filters, such as Git LFS's.
    git(
        into,
        *("read-tree", "--reset", "-u", commit),
        GIT_DIR=git(root, "rev-parse", "--absolute-git-dir"),
        GIT_WORK_TREE=str(into),
        GIT_INDEX_FILE=str(own / "index"),
    )
    for entry in _split(git(root, "ls-tree", "-r", "-z", commit)):
        facts, _, name = entry.partition("\t")
        mode, _, content = facts.split()
        if mode != _SUBMODULE_MODE:
            yield name
        elif (root / name / ".git").exists():  # Or else the change does without it too.
            if not _find_commit(root / name, content):
                raise InputError(
                    f"--base: the submodule {name} lacks the base's commit, {content[:12]}. "
                    f"Fetch it with `git -C {name} fetch origin {content}`."
                )
            yield from (f"{name}/{each}" for each in check_out(root / name, content, into / name))


def list_files(root: Path, *options: str) -> Iterator[str]:
    """Yield what `git ls-files` lists with these options, in submodules too."""
    staged = (each.partition("\t") for each in _split(git(root, "ls-files", "-z", "--stage")))
    submodules = {name for facts, _, name in staged if facts.startswith(_SUBMODULE_MODE)}
    listed = _split(git(root, "ls-files", "-z", "--exclude-standard", *options))
    yield from (name.removesuffix("/") for name in listed if name not in submodules)
    for name in sorted(submodules):
        if (root / name / ".git").exists():
            yield from (f"{name}/{each}" for each in list_files(root / name, *options))


def _split(listing: str) -> list[str]:
    return [each for each in listing.split("\0") if each]
