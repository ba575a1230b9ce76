"""Keep a command's output from taking the place of its input."""

from collections.abc import Iterable
from pathlib import Path

import click


def refuse_to_replace(outputs: Iterable[Path], inputs: Iterable[str | None]) -> None:
    """An input that names no file, such as a run's id, does no harm."""
    read = {Path(name).resolve() for name in inputs if name}
    for output in outputs:
        if output.resolve() in read:
            raise click.UsageError(f"--output would overwrite {output}. Name another file.")
