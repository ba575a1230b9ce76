"""Send a run to Weights & Biases: for each variant, a run with its figures and its trials."""

import os
import tempfile
from pathlib import Path
from typing import Any

from fairtrial.analysis.report import Report, report_on
from fairtrial.core.errors import CallFailed, missing_extra
from fairtrial.core.jsontext import encodable, fingerprint
from fairtrial.core.secrets import keep_environment_secrets, redact
from fairtrial.exchange.tables import column_kinds, row_batches
from fairtrial.exchange.trackers.archive import write_archive
from fairtrial.exchange.trackers.figures import check_settled, figures, parameters, title, trials_of
from fairtrial.render.json import json_text
from fairtrial.store.run import StoredRun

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
    check_settled(run)
    keep_environment_secrets()
    os.environ["WANDB_ERROR_REPORTING"] = "false"  # It is read on import.
    try:
        import wandb
    except ImportError:
        raise missing_extra("Weights & Biases", "wandb") from None

    report = report_on(run)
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
            name=encodable(title(run, variant)),
            group=run.id,
            job_type="evaluation",
            notes=run.record.description,
            config=parameters(run, variant) | {"tags": list(run.record.tags)},
            settings=wandb.Settings(**settings),
        ) as theirs,
    ):
        summary = {"/".join(name): value for name, value in figures(report, variant).items()}
        ours = {key.partition("/")[0] for key in summary}
        # A figure of an earlier export may have become unknown since.
        stale = dict.fromkeys(key for key in dict(theirs.summary) if key.partition("/")[0] in ours)
        outcome = {"run/state": report.state, "run/verdict": report.verdict}
        theirs.summary.update(stale | summary | outcome)

        artifact = wandb.Artifact(f"trials-{run_id}", type="evaluation")
        artifact.add_file(str(write_archive(run, report, variant, Path(folder))))
        with artifact.new_file("report.json", encoding="utf-8") as file:
            file.write(json_text(report))
        # W&B cuts a table at 10,000 rows without an error, so a longer one goes in parts.
        metrics = list(run.record.metrics)
        for part, rows in enumerate(row_batches(trials_of(run, variant), metrics), 1):
            table = wandb.Table(columns=[*column_kinds(metrics)], data=[*rows])
            artifact.add(table, "trials" if part == 1 else f"trials-{part}")
        theirs.log_artifact(artifact)

        if theirs.offline:
            return f"{variant} is kept for `wandb sync {Path(theirs.dir).parent}`."
        artifact.wait()  # Otherwise a rejected upload is only logged.
        return f"{variant} is {theirs.url}"
