"""`fairtrial init`."""

from pathlib import Path

import click

from fairtrial.core import hooks
from fairtrial.core.errors import InputError
from fairtrial.suite.model import schema_text

_STARTER = Path(__file__).parent.parent / "starter"
_SCHEMA = "suite.schema.json"
_GENERATE = "fairtrial generate DOCS -n 60 -o cases.csv --model MODEL"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt")
_APP_SUITE = f"""\
# yaml-language-server: $schema={_SCHEMA}

# A question and a reference in each row. `fairtrial generate` writes them from your documents.
cases: cases.csv

# Your function, which takes a question and returns the answer.
target: {{function: "app.py:answer"}}

# The model that reads the answers. Put its key in .env.
judge: {{model: anthropic/claude-haiku-4-5}}

# `fairtrial metrics` lists the others. `exact` and `includes` need no judge.
metrics: [correctness]
"""


@click.command("init")
@click.argument("folder", default=".", type=click.Path(path_type=Path))
@click.option(
    "--ci",
    type=click.Choice(["github"]),
    help="Write a CI workflow for the folder's suite.yaml, and the starter only if it has none.",
)
def command(folder: Path, ci: str | None) -> None:
    """Write a starter suite into FOLDER. It needs no key, and no file is overwritten.

    In a Python project, the suite is one to fill in for the project's own app, with no toy bot.
    With --ci, FOLDER may also be a suite's file.
    """
    if folder.is_file() and not ci:
        raise InputError("this is a file. Name a folder for the starter suite.", str(folder))
    suite = folder if folder.is_file() else folder / "suite.yaml"
    has_app = not ci and any((folder / name).is_file() for name in _PROJECT_FILES)
    if has_app:
        files = {suite: _APP_SUITE, folder / _SCHEMA: schema_text()}
    else:
        files = {} if ci and suite.exists() else _starter(folder)
    workflow = hooks.load(hooks.WRITERS["github workflow"])(suite) if ci else None
    if workflow:
        files[workflow.path] = workflow.text
    for path in files:
        if path.exists():
            fix = "Move it, or name another folder, as in `fairtrial init evals`."
            fix = "Move it to have a new one." if workflow and path == workflow.path else fix
            raise InputError(f"this file already exists, so nothing was written. {fix}", str(path))
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        click.echo(f"Wrote {path}")
    if has_app:
        click.echo(f"To try a toy bot that needs no key: fairtrial init {folder / 'starter'}")
        click.echo(f"Next: Name your function, your cases and a judge in {suite}.")
        click.echo(f"Next: With documents but no cases: {_GENERATE}")
    elif not workflow:
        click.echo(f"For your own app, edit {suite}. With documents but no cases: {_GENERATE}")
    for step in workflow.next_steps if workflow else [f"fairtrial run {suite}"]:
        click.echo(f"Next: {step}")


def _starter(folder: Path) -> dict[Path, str]:
    files = {
        folder / path.name: path.read_text(encoding="utf-8")
        for path in sorted(_STARTER.iterdir())
        if path.is_file()
    }
    return files | {folder / _SCHEMA: schema_text()}
