"""`fairtrial prompts`."""

import json
import sys

import click

from fairtrial.cli import flags
from fairtrial.features.prompts.history import prompt_histories
from fairtrial.features.prompts.render import prompts_sections
from fairtrial.render.terminal import Terminal
from fairtrial.store.database import store_path
from fairtrial.store.store import Store


@click.command("prompts")
@click.argument("name", required=False)
@flags.as_json
@flags.store
def command(name: str | None, as_json: bool, store: str | None) -> None:
    """List the versions and scores of every prompt that a stored run has used.

    With NAME, a prompt's name or its file, show that one with its diffs.
    """
    histories = []
    if name is not None or store_path(store).exists():
        with Store(store) as opened:
            histories = prompt_histories(opened, name)
    if as_json:
        click.echo(json.dumps([each.model_dump(mode="json") for each in histories], indent=2))
    else:
        Terminal(sys.stdout).show(prompts_sections(histories, diffs=name is not None))
