"""LangSmith's client, set to drop nothing, with its errors put in our words."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from fairtrial.core.errors import CallFailed, missing_extra
from fairtrial.core.secrets import keep_environment_secrets, redact

OURS = "fairtrial"
"""The key under which a project, an example, a run or a feedback holds our own record of it."""
RUNS_AT_ONCE = 100
SCORE_PLACES = 4

_LONGEST_QUERY = timedelta(days=400)
_CLOCKS_APART = timedelta(days=1)


class LangSmith:
    """The client, and the two things that it must not be left to do its own way."""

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
        """Left to itself, the client only logs a batch that was rejected."""
        self.client.batch_ingest_runs(create=runs)
        if self._rejections:
            raise self._rejections[0]

    def run_pages(self, project: Any, **query: Any) -> Iterator[list[Any]]:
        """Every run of a project. Left to itself, a query looks back one day."""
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
    """For the endpoint, or else for the one that LangSmith's own settings name."""
    try:
        from langsmith import APIError
        from langsmith.utils import LangSmithError
        from requests import RequestException
    except ImportError:
        raise missing_extra("LangSmith", "langsmith") from None

    keep_environment_secrets()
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
