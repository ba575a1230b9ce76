"""`fairtrial runs`."""

import click

from fairtrial.cli import flags


@click.command("runs", short_help="List the stored runs.")
@click.option("--suite", metavar="NAME", help="Only this suite's.")
@click.option("--tag", "tags", multiple=True, help="Only those with this tag; all must match.")
@click.option("--model", help="Only those with a model whose name holds this.")
@click.option("--commit", metavar="PREFIX", help="Only those at this git commit.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@flags.as_json
@flags.store
def command(
    suite: str | None,
    tags: tuple[str, ...],
    model: str | None,
    commit: str | None,
    limit: int | None,
    as_json: bool,
    store: str | None,
) -> None:
    """List the stored runs, newest first."""
    import itertools
    import json
    import sys

    from fairtrial.analysis.listing import RunFilter, list_entry
    from fairtrial.render.listing import runs_table
    from fairtrial.render.terminal import Terminal
    from fairtrial.store.database import store_path
    from fairtrial.store.runs import Store

    entries = []
    if store_path(store).exists():
        with Store(store) as opened:
            wanted = filter(RunFilter(tags, model, commit).matches, opened.runs(suite))
            entries = [list_entry(run) for run in itertools.islice(wanted, limit)]
    if as_json:
        click.echo(json.dumps([entry.model_dump(mode="json") for entry in entries], indent=2))
    else:
        Terminal(sys.stdout).show([runs_table(entries)])
