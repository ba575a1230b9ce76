"""`fairtrial init`."""

from pathlib import Path

import click

_STARTER = Path(__file__).parent.parent / "starter"
_SCHEMA = "suite.schema.json"


@click.command("init", short_help="Write a starter suite that runs at once.")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write a starter suite into FOLDER. It needs no key, and no file is overwritten."""
    from fairtrial.core.errors import InputError
    from fairtrial.suite.loading import schema_text

    files = {
        path.name: path.read_text(encoding="utf-8")
        for path in sorted(_STARTER.iterdir())
        if path.is_file()
    }
    files[_SCHEMA] = schema_text()
    for name in files:
        if (folder / name).exists():
            raise InputError(
                "this file already exists, so nothing was written. "
                "Name another folder, as in `fairtrial init evals`.",
                str(folder / name),
            )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
        click.echo(f"Wrote {folder / name}")
    click.echo(f"Next: fairtrial run {folder / 'suite.yaml'}")
