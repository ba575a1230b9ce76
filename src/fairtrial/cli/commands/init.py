"""`fairtrial init`."""

from pathlib import Path

import click

from fairtrial.core import hooks
from fairtrial.core.errors import InputError
from fairtrial.suite.model import schema_text

_STARTER = Path(__file__).parent.parent / "starter"
_SCHEMA = "suite.schema.json"
_GENERATE = "fairtrial generate DOCS -n 60 -o cases.csv --model MODEL"


@click.command("init")
@click.argument("folder", default=".", type=click.Path(path_type=Path))
@click.option(
    "--ci",
    type=click.Choice(["github"]),
    help="Write a CI workflow for the folder's suite.yaml, and the starter only if it has none.",
)
def command(folder: Path, ci: str | None) -> None:
    """Write a starter suite into FOLDER. It needs no key, and no file is overwritten.

    With --ci, FOLDER may also be a suite's file.
    """
    if folder.is_file() and not ci:
        raise InputError("this is a file. Name a folder for the starter suite.", str(folder))
    suite = folder if folder.is_file() else folder / "suite.yaml"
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
    if not workflow:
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
