"""`fairtrial init`."""

import json
from pathlib import Path

import click

from fairtrial.core.errors import InputError
from fairtrial.suite.load import load_suite
from fairtrial.suite.model import schema_text
from fairtrial.targets.settings import ModelTargetSettings

_STARTER = Path(__file__).parent.parent / "starter"
_SCHEMA = "suite.schema.json"
_WORKFLOW = Path(".github/workflows/fairtrial.yml")


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--ci",
    type=click.Choice(["github"]),
    help="Write a CI workflow for the folder's suite.yaml, and the starter only if it has none.",
)
def command(folder: Path, ci: str | None) -> None:
    """Write a starter suite into FOLDER. It needs no key, and no file is overwritten."""
    suite = folder / "suite.yaml"
    files = {} if ci and suite.exists() else _starter(folder)
    if ci:
        files[_WORKFLOW] = _workflow(suite)
    for path in files:
        if path.exists():
            fix = "Move it, or name another folder, as in `fairtrial init evals`."
            fix = "Move it to have a new one." if path == _WORKFLOW else fix
            raise InputError(f"this file already exists, so nothing was written. {fix}", str(path))
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        click.echo(f"Wrote {path}")
    click.echo(f"Next: fairtrial run {suite}")
    if ci:
        click.echo("For CI: list Fairtrial in requirements.txt, and edit the workflow's matrix.")


def _starter(folder: Path) -> dict[Path, str]:
    files = {
        folder / path.name: path.read_text(encoding="utf-8")
        for path in sorted(_STARTER.iterdir())
        if path.is_file()
    }
    return files | {folder / _SCHEMA: schema_text()}


def _workflow(suite: Path) -> str:
    targets = load_suite(suite).named_variants.values() if suite.exists() else ()
    takes_model = any(isinstance(target, ModelTargetSettings) for target in targets)
    comment = "The suite's target is not a model, so have your own code read this."
    text = (_STARTER / "ci" / "github.yml").read_text(encoding="utf-8")
    return (
        text.replace("@MODEL_FLAG@", ' --model "$MODEL"' if takes_model else "")
        .replace("@MODEL_COMMENT@", "Replaces the suite's model." if takes_model else comment)
        .replace("@SUITE@", json.dumps(suite.as_posix()))
    )
