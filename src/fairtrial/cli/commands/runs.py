"""`fairtrial runs`."""

import itertools
import json
import sys
import time
from contextlib import suppress

import click

from fairtrial.analysis.overview import RunFilter, scored_entry
from fairtrial.cli import flags
from fairtrial.cli.main import print_line
from fairtrial.core import hooks
from fairtrial.core.base import seconds
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.numbers import count_of
from fairtrial.render.run import runs_table
from fairtrial.render.terminal import Terminal
from fairtrial.store.database import store_path
from fairtrial.store.prune import delete_runs, older_than
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun


@click.command("runs")
@click.argument("names", metavar="[RUN]...", nargs=-1)
@click.option("--suite", metavar="NAME", help="Only this suite's.")
@click.option("--tag", "tags", multiple=True, help="Only those with this tag; all must match.")
@click.option("--model", help="Only those with a model whose name holds this.")
@click.option("--commit", metavar="PREFIX", help="Only those at this git commit.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@click.option("--delete", is_flag=True, help="Delete each RUN.")
@click.option("--prune", metavar="AGE", help="Delete the runs that are older, such as 30d.")
@flags.as_json
@flags.store
def command(
    names: tuple[str, ...],
    suite: str | None,
    tags: tuple[str, ...],
    model: str | None,
    commit: str | None,
    limit: int | None,
    delete: bool,
    prune: str | None,
    as_json: bool,
    store: str | None,
) -> None:
    """List the stored runs, newest first; or delete some, and give their space back.

    Baselines and labels are always kept. With no filter, --prune deletes old cached replies too.
    """
    matches = RunFilter(tags, model, commit).matches
    filtered = bool(tags) or any(each is not None for each in (suite, model, commit))
    if delete or names:
        if not (delete and names) or filtered or limit or prune is not None:
            raise InputError(
                "to delete runs, write `fairtrial runs --delete RUN...`, and no filter. "
                "To see one, write `fairtrial show RUN`."
            )
        with Store(store) as opened:
            _delete(opened, [opened.find(name) for name in names], None, as_json)
        return
    if prune is not None:
        if limit:
            raise InputError("--prune goes by age, and takes no --limit. Leave that out.")
        moment = time.time() - _age(prune)
        with Store(store) as opened:
            if suite is not None and not next(opened.runs(suite), None):
                hint = did_you_mean(suite, {run.record.suite for run in opened.runs()})
                print_line(f'No run is of the suite "{suite}".{hint}', err=True)
            old = older_than(list(filter(matches, opened.runs(suite))), moment)
            _delete(opened, old, None if filtered else moment, as_json)
        return

    entries = []
    if store_path(store).exists():
        with Store(store) as opened:
            wanted = filter(matches, opened.runs(suite))
            entries = [scored_entry(run) for run in itertools.islice(wanted, limit)]
    if as_json:
        click.echo(json.dumps([entry.model_dump(mode="json") for entry in entries], indent=2))
    else:
        Terminal(sys.stdout).show([runs_table(entries)])


def _age(written: str) -> float:
    """Return an age in seconds. `30` and `6m` are refused: either could delete too much."""
    if written.strip().endswith(("d", "h", "min", "s")):
        with suppress(ValueError):
            return seconds(written)
    raise InputError(
        f'--prune: "{written}" is not a clear age. Write one such as 30d, 12h or 5min.'
    )


def _delete(
    store: Store, runs: list[StoredRun], replies_before: float | None, as_json: bool
) -> None:
    runs = list({run.id: run for run in runs}.values())
    sheets = [hooks.load(hooks.WRITERS["labels"])(run) for run in runs]
    deleted = delete_runs(store, runs, replies_before=replies_before)
    if as_json:
        click.echo(json.dumps(deleted._asdict(), indent=2))
        return
    for run, sheet in zip(runs, sheets, strict=True):
        labels = f"; its labels are in {sheet}" if sheet else ""
        print_line(f"{run.id}  {run.record.suite}{labels}")
    replies = f" and {deleted.replies:,} of the cached replies" if deleted.replies else ""
    click.echo(
        f"Deleted {count_of(len(deleted.runs), 'run')}{replies}, "
        f"which freed {deleted.freed_bytes / 10**6:,.1f} MB."
    )
