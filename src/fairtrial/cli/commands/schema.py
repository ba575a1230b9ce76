"""`fairtrial schema`."""

import click

from fairtrial.suite.model import schema_text


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of suite files, with which editors complete and check them."""
    click.echo(schema_text(), nl=False)
