"""`fairtrial schema`."""

import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of suite files, with which editors complete and check them."""
    from fairtrial.suite.model import schema_text

    click.echo(schema_text(), nl=False)
