"""Export runs to LangSmith, and import LangSmith's experiments and datasets."""

import asyncio
import io
import logging
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID, uuid5

from fairtrial.analysis.results import Report
from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import CallFailed, InputError, missing_extra
from fairtrial.core.jsontext import encodable, from_json, to_json
from fairtrial.core.score import Score
from fairtrial.core.secrets import redact, register_environment_secrets
from fairtrial.features.exchange import trackers
from fairtrial.features.exchange.new_cases import write_cases
from fairtrial.features.exchange.otel_spans import OPERATION, trial_spans
from fairtrial.features.exchange.tables import batches
from fairtrial.logs.jsonl import facts_of
from fairtrial.logs.span import Span
from fairtrial.logs.values import Json, parsed
from fairtrial.runner.external import Results, reading
from fairtrial.store.stored_run import StoredRun

OURS = "fairtrial"
"""The key under which a project, an example, a run or a feedback holds our own record of it."""
RUNS_AT_ONCE = 100
SCORE_PLACES = 4

_LONGEST_QUERY = timedelta(days=400)
_CLOCKS_APART = timedelta(days=1)


class LangSmith:
    """Wraps LangSmith's client so that it neither drops nor overlooks a run."""

    def __init__(self, endpoint: str | None, loop: asyncio.Runner) -> None:
        import langsmith

        # Runs are queried only by an async client, which must stay on one loop.
        self._loop = loop
        self._rejections: list[Exception] = []
        self.client: Any = langsmith.Client(
            api_url=endpoint,
            auto_batch_tracing=False,
            tracing_mode="langsmith",
            # What the environment says about sampling an application's traces is not meant for us.
            tracing_sampling_rate=1.0,
            omit_traced_runtime_info=True,
            tracing_error_callback=self._rejections.append,
        )

    def ingest(self, runs: list[dict[str, Any]]) -> None:
        """Send a batch of runs, and raise if it is rejected. The client would only log that."""
        self.client.batch_ingest_runs(create=runs)
        if self._rejections:
            raise self._rejections[0]

    def run_pages(self, project: Any, **query: Any) -> Iterator[list[Any]]:
        """Yield every run of a project, in pages. By default a query looks back only one day."""
        query |= {"project_ids": [str(project.id)], "page_size": RUNS_AT_ONCE}
        start = project.start_time - _CLOCKS_APART
        while start < datetime.now(UTC) + _CLOCKS_APART:
            asked = query | {"min_start_time": start, "max_start_time": start + _LONGEST_QUERY}
            while True:  # The client's own paging stops at an empty page.
                page = self._loop.run(_awaited(self.client.runs.query(**asked)))
                yield page.items or []
                if not page.next_cursor:
                    break
                asked["cursor"] = page.next_cursor
            start += _LONGEST_QUERY

    def feedback_on(self, run_ids: list[str]) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {run_id: [] for run_id in run_ids}
        for feedback in self.client.list_feedback(run_ids=run_ids) if run_ids else ():
            found[str(feedback.run_id)].append(feedback)
        return found


async def _awaited(request: Awaitable[Any]) -> Any:
    return await request


@contextmanager
def langsmith_client(endpoint: str | None) -> Iterator[LangSmith]:
    """Open a client for the endpoint, or for the one that LangSmith's own settings name."""
    try:
        from langsmith import APIError
        from langsmith.utils import LangSmithError
        from requests import RequestException
    except ImportError:
        raise missing_extra("LangSmith", "langsmith") from None

    register_environment_secrets()
    # It logs a traceback for each error that it goes on to raise.
    logger = logging.getLogger("langsmith")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with asyncio.Runner() as loop:
            yield LangSmith(endpoint, loop)
    except (LangSmithError, APIError, RequestException) as error:
        # Further lines list every run of a batch.
        raise CallFailed(redact(f"LangSmith: {str(error).splitlines()[0]}")) from None
    finally:
        logger.setLevel(level)


_RUN_TYPES = {"chat": "llm", "execute_tool": "tool"}
_LARGEST_BATCH = 5_000_000
_LARGEST_SCORE = 99_999
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def send_to_langsmith(
    run: StoredRun, *, endpoint: str | None = None, project: str | None = None
) -> list[str]:
    """Send what the server lacks, and return what to tell the user."""
    report = trackers.final_report(run)
    messages, inexact = [], 0
    with langsmith_client(endpoint) as smith:
        dataset = _dataset(smith.client, project or run.record.suite, run)
        for variant in run.record.variants:
            name = trackers.title(run, variant) + (f"-{project}" if project else "")
            experiment = _experiment(smith.client, name, dataset, run, report, variant)
            inexact += _send_trials(smith, experiment, run, variant)
            messages.append(
                f'{variant} is LangSmith experiment "{name}", on dataset "{dataset.name}".'
            )
    if inexact:
        messages.append(
            f"LangSmith cannot show {inexact} of the scores exactly: it keeps {SCORE_PLACES} "
            f"decimal places, up to {_LARGEST_SCORE:,}. Each is also kept whole, for `import`."
        )
    return messages + trackers.untraced_notices(report)


def _dataset(client: Any, name: str, run: StoredRun) -> Any:
    from langsmith.utils import LangSmithNotFoundError

    try:
        dataset = client.read_dataset(dataset_name=name)
    except LangSmithNotFoundError:
        dataset = client.create_dataset(name, description=run.record.description)
    there = {example.id for example in client.list_examples(dataset_id=dataset.id)}
    examples = (_example(dataset.id, run, position) for position, _, _ in run.case_keys())
    new = (example for example in examples if example["id"] not in there)
    for batch in batches(new, RUNS_AT_ONCE, lambda one: len(str(one)), _LARGEST_BATCH):
        client.create_examples(dataset_id=dataset.id, examples=batch)
    return dataset


def _example_id(dataset: UUID, case: Case) -> UUID:
    """Return an id that changes when the case does, so older experiments keep their examples."""
    return uuid5(dataset, to_json([case.id, case.fingerprint()]))


def _example(dataset: UUID, run: StoredRun, position: int) -> Json:
    case, line = run.case(position), io.StringIO()
    try:
        write_cases(run, [(position, None)], line)
        row = _plain(from_json(line.getvalue()) | {"metadata": case.metadata})
    except InputError:  # No line of a case file holds it, but its trials still need an example.
        row = _plain(case.model_dump(include={"id", "input", "reference"}, exclude_none=True))
    asked = {key: row.pop(key) for key in ("input", "turns") if key in row}
    return {
        "id": _example_id(dataset, case),
        "inputs": asked,
        "reference_outputs": {"reference": row.pop("reference")} if "reference" in row else None,
        "metadata": row.pop("metadata", {}) | {OURS: row},
    }


def _experiment(
    client: Any, name: str, dataset: Any, run: StoredRun, report: Report, variant: str
) -> Any:
    from langsmith.utils import LangSmithNotFoundError

    metadata = trackers.parameters(run, variant) | {
        "state": report.state,
        "verdict": report.verdict,
    }
    metadata |= {"/".join(key): value for key, value in trackers.figures(report, variant).items()}
    about = {
        "description": run.record.description,
        "metadata": _plain(metadata),
        "project_extra": {OURS: trackers.heading_of(run, report, variant).to_json()},
    }
    try:
        experiment = client.read_project(project_name=name)
    except LangSmithNotFoundError:
        return client.create_project(name, reference_dataset_id=dataset.id, **about)
    client.update_project(experiment.id, name=name, **about)
    return experiment


def _send_trials(smith: LangSmith, experiment: Any, run: StoredRun, variant: str) -> int:
    """Send the missing trials, and return how many scores LangSmith cannot show exactly."""
    there = {one.id for page in smith.run_pages(experiment, selects=["ID"]) for one in page}
    trials = trackers.traced_trials(run, variant)
    played = ((trial, list(_runs(experiment, run, trial))) for trial in trials)
    inexact = 0
    for batch in batches(played, RUNS_AT_ONCE, lambda one: len(str(one[1])), _LARGEST_BATCH):
        roots = {runs[0]["id"]: trial for trial, runs in batch}
        smith.ingest([one for _, runs in batch for one in runs if one["id"] not in there])
        feedback = smith.feedback_on([root for root in roots if root in there])
        for root, trial in roots.items():
            _send_scores(smith.client, experiment, root, trial.scores, feedback.get(root, []))
            inexact += sum(shown_as(score) != score.value for score in trial.scores.values())
    return inexact


def _runs(experiment: Any, run: StoredRun, trial: Trial) -> Iterator[Json]:
    """Yield the trial's root run, and then a child for each span."""
    spans = trial_spans(run, trial)
    root = spans[0]
    # LangSmith refuses a run that began over a day ago, so the trial is moved to begin now.
    shift = time.time_ns() - root.start_ns
    orders: dict[str | None, str] = {}

    def id_of(span_id: str) -> str:
        return str(uuid5(experiment.id, span_id))

    for span in spans:
        start, end = (_moment(ns + shift) for ns in (span.start_ns, span.end_ns))
        own = f"{start:%Y%m%dT%H%M%S%fZ}{id_of(span.span_id)}"
        orders[span.span_id] = f"{orders[span.parent_id]}.{own}" if span.parent_id else own
        contents = _of_a_trial(experiment, trial) if span is root else _of_a_step(span)
        yield _plain({"name": span.name, "error": span.error or None, **contents}) | {
            "id": id_of(span.span_id),
            "trace_id": id_of(root.span_id),
            "parent_run_id": span.parent_id and id_of(span.parent_id),
            "dotted_order": orders[span.span_id],
            "session_id": experiment.id,
            "run_type": _RUN_TYPES.get(span.attributes.get(OPERATION, ""), "chain"),
            "start_time": start,
            "end_time": end,
        }


def _of_a_trial(experiment: Any, trial: Trial) -> Json:
    row = facts_of(trial)
    facts = {key: row[key] for key in ("case", "variant", "repeat", "status")}
    return {
        "inputs": {"input": row["input"]},
        "outputs": trial.trace.output | {"answer": row["answer"]},
        "reference_example_id": str(_example_id(experiment.reference_dataset_id, trial.case)),
        "extra": {
            "metadata": facts | {"started_at": trial.trace.started_at},
            OURS: trackers.pack_trial(trial.model_copy(update={"scores": {}, "passed": None})),
        },
    }


def _of_a_step(span: Span) -> Json:
    given = {key.removeprefix("gen_ai."): value for key, value in span.attributes.items()}
    if given.get("operation.name") == "execute_tool":
        result = given.get("tool.call.result")
        return {
            "name": given["tool.name"],
            "inputs": {"arguments": parsed(given.get("tool.call.arguments"))},
            "outputs": {"result": result},
            "error": None if span.error is None else result or "the tool failed",
        }
    if given.get("operation.name") != "chat":
        return {"inputs": {key: parsed(value) for key, value in given.items()}, "outputs": {}}
    outputs: Json = {"messages": _messages(given.get("output.messages", "[]"))}
    tokens = {key: given.get(f"usage.{key}") for key in ("input_tokens", "output_tokens")}
    if None not in tokens.values():
        cost = {"total_cost": given["usage.cost"]} if "usage.cost" in given else {}
        total = sum(count or 0 for count in tokens.values())
        outputs["usage_metadata"] = tokens | {"total_tokens": total} | cost
    return {
        "inputs": {"messages": _messages(given["input.messages"])},
        "outputs": outputs,
        "extra": {"metadata": {"ls_model_name": given.get("request.model")}},
    }


def _messages(text: str) -> list[Json]:
    def block(part: Json) -> Json:
        return {"type": "text", "text": part["content"]} if part["type"] == "text" else part

    return [
        {"role": message["role"], "content": [block(part) for part in message["parts"]]}
        for message in from_json(text)
    ]


def _send_scores(
    client: Any, experiment: Any, root: str, scores: dict[str, Score], there: list[Any]
) -> None:
    """Add the scores that the run lacks, and remove those of ours that have changed since."""
    from langsmith.utils import LangSmithConflictError

    wanted = {uuid5(UUID(root), to_json([name, s.to_json()])): name for name, s in scores.items()}
    sent = {one.id for one in there if OURS in (one.extra or {})}
    for stale in sent - wanted.keys():
        client.delete_feedback(stale)
    for feedback_id, name in wanted.items():
        if feedback_id in sent:
            continue
        score = scores[name]
        shown = shown_as(score)
        with suppress(LangSmithConflictError):  # Sent before, and not yet listed.
            client.create_feedback(
                root,
                encodable(name),
                feedback_id=feedback_id,
                trace_id=root,
                session_id=experiment.id,
                score=shown,
                value=None if shown is not None else score.value or score.status,
                comment=score.reason and encodable(score.reason),
                error=score.status == "error" or None,
                extra={OURS: score.to_json()},
                stop_after_attempt=5,
            )


def shown_as(score: Score) -> float | None:
    """Return the number that LangSmith shows for a score."""
    if score.value is None or abs(score.value) > _LARGEST_SCORE:
        return None
    return round(score.value, SCORE_PLACES)


def _moment(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def _plain(value: Any) -> Any:
    """Escape the value's lone surrogates, which the client would drop."""
    if isinstance(value, dict):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return encodable(value) if isinstance(value, str) else value


_SELECTED = [
    *("ID", "STATUS", "START_TIME", "END_TIME", "ERROR"),
    *("INPUTS", "OUTPUTS", "EXTRA", "REFERENCE_EXAMPLE_ID"),
]


def read_runs(name: str, endpoint: str | None = None) -> Iterator[Results]:
    """Yield the experiment with this name or id."""
    with langsmith_client(endpoint) as smith:
        project = _named(smith.client.read_project, "project", name, include_stats=True)
        if project.reference_dataset_id is None:
            raise InputError(
                f'LangSmith\'s "{name}" is a tracing project, with no dataset. Name an experiment.'
            )
        heading = None
        if OURS in (project.extra or {}):
            with reading(name, "experiment of ours"):
                heading = trackers.Heading.from_json(project.extra[OURS])
            results = trackers.empty_results("LangSmith", [heading])
            if absent := project.metadata.get("run/trials/unavailable"):
                results.notices.append(f"{absent} trials were unavailable, and are not here.")
        else:
            dataset = smith.client.read_dataset(dataset_id=project.reference_dataset_id)
            results = Results("LangSmith", dataset.name, origin=str(project.id))
            results.description = project.description or project.name
    results.trials = _trials(endpoint, project, heading)
    yield results


def read_dataset(name: str, endpoint: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the examples of the dataset with this name or id, as rows of a case file."""
    with langsmith_client(endpoint) as smith:
        dataset = _named(smith.client.read_dataset, "dataset", name)
        for example in smith.client.list_examples(dataset_id=dataset.id):
            row = trackers.case_row(_case(example))
            if own := row.get("metadata", {}).pop(OURS, None):
                row.pop("input", None)
                row |= (example.inputs or {}) | own
            yield row


def _named(read: Any, kind: str, name: str, **options: Any) -> Any:
    from langsmith.utils import LangSmithNotFoundError

    with suppress(LangSmithNotFoundError):
        return read(**{f"{kind}_name": name}, **options)
    if _is_id(name):
        with suppress(LangSmithNotFoundError):
            return read(**{f"{kind}_id": name}, **options)
    what = "experiment" if kind == "project" else kind
    raise InputError(f'LangSmith has no {what} "{name}". Check the name and the workspace.')


def _is_id(name: str) -> bool:
    try:
        return str(UUID(name)) == name.lower()
    except ValueError:
        return False


def _trials(
    endpoint: str | None, project: Any, heading: trackers.Heading | None
) -> Iterator[Trial]:
    with langsmith_client(endpoint) as smith:
        read = 0
        for page in smith.run_pages(project, is_root=True, selects=_SELECTED):
            read += len(page)
            feedback = smith.feedback_on([run.id for run in page])
            cases = _cases_of(smith, project, [run for run in page if not _is_ours(run)])
            for run in page:
                with reading(f"LangSmith run {run.id}", "run"):
                    trial = (
                        trackers.unpack_trial(run.extra[OURS])
                        if _is_ours(run)
                        else _trial(run, cases)
                    )
                    trial = trial.model_copy(update={"scores": _scores(feedback[run.id])})
                yield trackers.with_gaps_marked(trial, heading.record.metrics) if heading else trial
        if read < (project.run_count or 0):
            raise CallFailed(
                f"LangSmith gave only {read} of the experiment's {project.run_count} runs. "
                "Try again."
            )


def _is_ours(run: Any) -> bool:
    return OURS in (run.extra or {})


def _cases_of(smith: LangSmith, project: Any, runs: list[Any]) -> dict[str, Case]:
    """Return the runs' examples, as they were when the experiment was made."""
    ids = sorted({run.reference_example_id for run in runs if run.reference_example_id})
    if not ids:
        return {}
    examples = smith.client.list_examples(
        dataset_id=project.reference_dataset_id,
        example_ids=ids,
        as_of=project.metadata.get("dataset_version"),
    )
    return {str(example.id): _case(example) for example in examples}


def _case(example: Any) -> Case:
    return Case(
        id=str(example.id),
        input=trackers.input_from(example.inputs),
        reference=trackers.only_value(example.outputs),
        metadata=example.metadata or {},
    )


def _trial(run: Any, cases: dict[str, Case]) -> Trial:
    if run.status == "PENDING":
        raise InputError("this run has not ended. Import the experiment later.")
    example = run.reference_example_id
    case = cases.get(example) or Case(id=example or "", input=trackers.input_from(run.inputs))
    failed = run.error or run.status not in (None, "SUCCESS")
    start = run.start_time
    trace = trackers.simple_trace(
        case.input,
        trackers.only_value(run.outputs),
        (run.error or f"its status is {run.status}") if failed else None,
        started_at=start and start.replace(tzinfo=start.tzinfo or UTC).timestamp(),
        duration_ms=(run.end_time - start).total_seconds() * 1000 if run.end_time else None,
        metadata={"langsmith_run": run.id},
    )
    return Trial(case=case, trace=trace)


def _scores(feedback: list[Any]) -> dict[str, Score]:
    scores: dict[str, list[Score]] = {}
    for one in sorted(feedback, key=lambda one: (one.key, one.id)):
        scores.setdefault(one.key, []).append(_score(one))
    return trackers.one_score_each(scores)


def _score(feedback: Any) -> Score:
    extra = feedback.extra or {}
    if OURS in extra:
        exact = Score.from_json(extra[OURS])
        if feedback.score == shown_as(exact):  # Otherwise someone has changed it there.
            return exact
    value = feedback.value if feedback.score is None else feedback.score
    return trackers.score_from(value, feedback.comment, failed=bool(extra.get("error")))
