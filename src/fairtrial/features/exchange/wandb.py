"""Export runs to Weights & Biases, and import downloaded artifacts and tables."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.analysis.results import Report
from fairtrial.core.errors import CallFailed, InputError, missing_extra
from fairtrial.core.jsontext import encodable, fingerprint, from_json
from fairtrial.core.secrets import redact, register_environment_secrets
from fairtrial.features.exchange import trackers
from fairtrial.features.exchange.tables import column_kinds, row_batches
from fairtrial.render.data import json_text
from fairtrial.runner.external import Results, reading
from fairtrial.store.stored_run import StoredRun

# Of this machine and this process, nothing is to be sent.
_SETTINGS: dict[str, Any] = {
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "console": "off",
    "silent": True,
}
_NOT_IN_A_PROJECT = str.maketrans(dict.fromkeys("/\\#?%:", "-"))


def send_to_wandb(
    run: StoredRun, *, endpoint: str | None = None, project: str | None = None
) -> list[str]:
    """Send the run, or keep it for `wandb sync` when offline. Returns what to tell the user."""
    report = trackers.final_report(run)
    register_environment_secrets()
    os.environ["WANDB_ERROR_REPORTING"] = "false"  # It is read on import.
    try:
        import wandb
    except ImportError:
        raise missing_extra("Weights & Biases", "wandb") from None

    named = project or os.environ.get("WANDB_PROJECT")
    project = named or run.record.suite.translate(_NOT_IN_A_PROJECT)
    settings = _SETTINGS | ({"base_url": endpoint} if endpoint else {})
    try:
        return [_send(run, report, name, project, settings) for name in run.record.variants]
    except wandb.Error as error:
        raise CallFailed(redact(f"Weights & Biases: {error}")) from None
    finally:
        wandb.teardown()


def _send(
    run: StoredRun, report: Report, variant: str, project: str, settings: dict[str, Any]
) -> str:
    import wandb

    # The same id each time, so a second export is the same run there.
    run_id = f"{run.id}-{fingerprint(variant)[:8]}"
    with (
        tempfile.TemporaryDirectory() as folder,
        wandb.init(
            project=project,
            id=run_id,
            resume="allow",
            name=encodable(trackers.title(run, variant)),
            group=run.id,
            job_type="evaluation",
            notes=run.record.description,
            config=trackers.parameters(run, variant) | {"tags": list(run.record.tags)},
            settings=wandb.Settings(**settings),
        ) as theirs,
    ):
        summary = {
            "/".join(name): value for name, value in trackers.figures(report, variant).items()
        }
        # A figure of an earlier export may have become unknown since.
        stale = dict.fromkeys(trackers.stale_keys(dict(theirs.summary), summary))
        outcome = {"run/state": report.state, "run/verdict": report.verdict}
        theirs.summary.update(stale | summary | outcome)

        artifact = wandb.Artifact(f"trials-{run_id}", type="evaluation")
        artifact.add_file(str(trackers.write_archive(run, report, variant, Path(folder))))
        with artifact.new_file("report.json", encoding="utf-8") as file:
            file.write(json_text(report))
        # W&B cuts a table at 10,000 rows without an error, so a longer one goes in parts.
        metrics = list(run.record.metrics)
        for part, rows in enumerate(row_batches(trackers.trials_of(run, variant), metrics), 1):
            table = wandb.Table(columns=[*column_kinds(metrics)], data=[*rows])
            artifact.add(table, "trials" if part == 1 else f"trials-{part}")
        theirs.log_artifact(artifact)

        if theirs.offline:
            return f"{variant} is kept for `wandb sync {Path(theirs.dir).parent}`."
        artifact.wait()  # Otherwise a rejected upload is only logged.
        return f"{variant} is {theirs.url}"


_CUT_IN_A_RUN = 10_000
_CUT_IN_AN_ARTIFACT = 200_000


def read_runs(name: str, endpoint: str | None = None) -> Iterator[Results]:
    """Yield the run in a downloaded artifact of ours, named by its folder or its archive."""
    path = _path(name, endpoint)
    path = path / trackers.ARCHIVE if path.is_dir() else path
    if path.name.endswith(".table.json"):
        raise InputError("a table is imported as cases. Add --cases FILE.jsonl.", name)
    yield trackers.read_archives("Weights & Biases", [path])


def read_dataset(name: str, endpoint: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the rows of a `.table.json` file. A cell that holds media keeps its description."""
    with reading(name, "W&B table"):
        table = from_json(_path(name, endpoint).read_bytes())
        columns, data = [str(column) for column in table["columns"]], table["data"]
        if len(set(columns)) < len(columns):
            raise InputError("two of its columns have the same name. Rename one.")
        # A cut table bears no mark of it. Only an artifact's has `nrows`.
        if len(data) == (_CUT_IN_AN_ARTIFACT if "nrows" in table else _CUT_IN_A_RUN):
            raise InputError(
                f"W&B has cut this table at {len(data):,} rows, or may have. Import the copy in "
                f"the run's artifact, which holds {_CUT_IN_AN_ARTIFACT:,}, or log it in parts."
            )
    for number, cells in enumerate(data, 1):
        with reading(f"{name}: row {number}", "row of a W&B table"):
            row = dict(zip(columns, cells, strict=True))
        yield row


def _path(name: str, endpoint: str | None) -> Path:
    if endpoint or not Path(name).exists():
        raise InputError(
            "only W&B's files are read, and not its server. Download the artifact with "
            "`wandb artifact get`, and name a file of it, with no --endpoint."
        )
    return Path(name)
