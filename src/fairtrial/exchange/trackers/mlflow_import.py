"""Read MLflow's evaluation runs and datasets."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed, InputError, did_you_mean
from fairtrial.core.score import Score
from fairtrial.core.trial import Trial
from fairtrial.exchange.importing import Results
from fairtrial.exchange.trackers.archive import ARCHIVE, read_archives, read_heading
from fairtrial.exchange.trackers.foreign import (
    answered,
    case_row,
    input_from,
    one_score_each,
    only_value,
    score_from,
)
from fairtrial.exchange.trackers.mlflow_client import CONTENTS_TAG, RUN_TAG, every, mlflow_client
from fairtrial.formats.names import ROLE_NAMES

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_SCORED_IN = "mlflow.assessment.sourceRunId"
_REFERENCE_KEYS = ("expected_response", "expected_answer", "answer", *ROLE_NAMES["reference"])


def read_runs(name: str, endpoint: str | None = None) -> Iterator[Results]:
    """One run by its id, or every run of the experiment with this name that has traces.

    Read each one's trials before asking for the next.
    """
    with mlflow_client(endpoint) as client:
        runs = _runs(client, name)
        ours: dict[str, list[Any]] = {}
        for run in runs:
            if RUN_TAG in run.data.tags:
                ours.setdefault(run.data.tags[RUN_TAG], []).append(run)
        others = [run for run in runs if RUN_TAG not in run.data.tags and _has_traces(client, run)]
        if not ours and not others:
            raise InputError(
                f'MLflow has no traces under "{name}", so no results case by case. '
                "Name a run that `mlflow.genai.evaluate` or `fairtrial export` made."
            )
        for variants in ours.values():
            with tempfile.TemporaryDirectory() as folder:
                yield _exported(client, variants, Path(folder))
        for run in others:
            yield Results(
                tool="MLflow",
                suite=client.get_experiment(run.info.experiment_id).name,
                origin=run.info.run_id,
                trials=_trials(endpoint, run),
                description=run.info.run_name,
            )


def read_dataset(name: str, endpoint: str | None = None) -> Iterator[dict[str, Any]]:
    """The records of the evaluation dataset with this name or id, as rows of a case file."""
    with mlflow_client(endpoint) as client:
        datasets = list(every(client.search_datasets))
        found = [one for one in datasets if name in (one.name, one.dataset_id)]
        if not found:
            hint = did_you_mean(name, [one.name for one in datasets]) or " Check the name."
            raise InputError(f'MLflow has no evaluation dataset "{name}".{hint}')
        if len(found) > 1:
            ids = ", ".join(one.dataset_id for one in found)
            raise InputError(f'several datasets are called "{name}". Give one of: {ids}.')
        for record in found[0].records:
            metadata = dict(record.tags or {})
            if record.outputs:
                metadata["outputs"] = record.outputs
            yield case_row(_case(record.inputs, record.expectations or {}, metadata))


def _runs(client: Any, name: str) -> list[Any]:
    query = ""
    if experiment := client.get_experiment_by_name(name):
        experiment_id = experiment.experiment_id
    elif _RUN_ID.fullmatch(name):
        run = client.get_run(name)
        if not str(run.data.tags.get(RUN_TAG, "")).isalnum():
            return [run]
        experiment_id = run.info.experiment_id
        query = f"tags.`{RUN_TAG}` = '{run.data.tags[RUN_TAG]}'"  # Its other variants too.
    else:
        known = [one.name for one in every(client.search_experiments)]
        hint = did_you_mean(name, known) or " Give an experiment's name or a run's id."
        raise InputError(f'MLflow has no experiment or run "{name}".{hint}')
    order = ["attributes.start_time ASC"]
    return list(
        every(
            client.search_runs, experiment_ids=[experiment_id], filter_string=query, order_by=order
        )
    )


def _exported(client: Any, variants: list[Any], folder: Path) -> Results:
    paths = []
    for run in variants:
        if CONTENTS_TAG not in run.data.tags:
            raise InputError(f"the export to MLflow run {run.info.run_id} broke off. Repeat it.")
        (folder / run.info.run_id).mkdir()
        saved = client.download_artifacts(run.info.run_id, ARCHIVE, str(folder / run.info.run_id))
        paths.append(Path(saved))
    order = list(read_heading(paths[0]).record.variants)
    paths.sort(key=lambda path: order.index(read_heading(path).variant))
    return read_archives("MLflow", paths)


def _traces_of(run: Any) -> dict[str, Any]:
    return {"locations": [run.info.experiment_id], "run_id": run.info.run_id}


def _has_traces(client: Any, run: Any) -> bool:
    return bool(client.search_traces(**_traces_of(run), max_results=1, include_spans=False))


def _trials(endpoint: str | None, run: Any) -> Iterator[Trial]:
    with mlflow_client(endpoint) as client:
        query = _traces_of(run) | {"order_by": ["timestamp_ms ASC"]}
        listed = sum(1 for _ in every(client.search_traces, **query, include_spans=False))
        read = 0
        for trace in every(client.search_traces, **query):
            read += 1
            yield _trial(trace, run.info.run_id)
        if read < listed:  # The client only warns of a trace that it cannot download.
            raise CallFailed(f"MLflow gave only {read} of the run's {listed} traces. Try again.")


def _trial(trace: Any, run_id: str) -> Trial:
    info = trace.info
    root = next((span for span in trace.data.spans if span.parent_id is None), None)
    if root is None:
        raise InputError(f"MLflow's trace {info.trace_id} has not ended. Import the run later.")

    expected: dict[str, Any] = {}
    scores: dict[str, list[Score]] = {}
    for one in info.assessments:
        if one.valid is False:  # It was overridden.
            continue
        if one.expectation:
            expected[one.name] = one.expectation.value
        # A trace that was scored again keeps the scores of each run.
        elif one.feedback and (one.metadata or {}).get(_SCORED_IN, run_id) == run_id:
            error = one.feedback.error
            reason = error.error_message if error else one.rationale
            score = score_from(one.feedback.value, reason, failed=error is not None)
            scores.setdefault(one.name, []).append(score)

    case = _case(root.inputs, expected, {})
    played = answered(
        case.input,
        only_value(root.outputs),
        (root.status.description or "the call failed") if info.state == "ERROR" else None,
        started_at=info.request_time / 1000,
        duration_ms=info.execution_duration,
        metadata={"mlflow_trace": info.trace_id},
    )
    return Trial(case=case, trace=played, scores=one_score_each(scores))


def _case(inputs: Any, expectations: dict[str, Any], metadata: dict[str, Any]) -> Case:
    others = dict(expectations)
    key = next((key for key in _REFERENCE_KEYS if key in others), "")
    reference = others.pop(key, None)
    return Case(input=input_from(inputs), reference=reference, fields=others, metadata=metadata)
