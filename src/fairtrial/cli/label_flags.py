"""What `labels` and `calibrate` share."""

import math

import click


def _words(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    values = {}
    for pair in given:
        word, _equals, number = pair.rpartition("=")
        try:
            values[word] = float(number)
        except ValueError:
            values[word] = math.nan
        if not word or not math.isfinite(values[word]):
            raise click.BadParameter(f'"{pair}" is not WORD=NUMBER. Write such as supported=1.')
    return values


words = click.option(
    "--map",
    "words",
    metavar="WORD=NUMBER",
    multiple=True,
    callback=_words,
    help="The value that a label's word stands for.",
)


def tell(notice: str) -> None:
    """Say on stderr what had to be assumed about a file."""
    from fairtrial.render.plain import printable

    click.echo(f"Note: {printable(notice)}", err=True)
