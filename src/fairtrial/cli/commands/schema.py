"""`fairtrial schema`."""

import click


@click.command("schema", short_help="Print the JSON Schema of suite files.")
def command() -> None:
    """Print the JSON Schema of suite files, with which editors complete and check them."""
    from fairtrial.suite.schema import schema_text

    click.echo(schema_text(), nl=False)
