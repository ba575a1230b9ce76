"""Read the job that GitHub Actions is running, and keep one comment on its pull request."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial import __version__
from fairtrial.clients.connections import Connections
from fairtrial.clients.faults import Response, diagnose
from fairtrial.clients.retries import Retries, RetryableError
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.secrets import register_secret

_PAGE_SIZE = 100
_TIMEOUT_SECONDS = 30
_RETRIES = 3


@dataclass(frozen=True, slots=True)
class PullRequest:
    number: int
    commit: str
    """The last commit of its branch."""
    is_from_fork: bool
    is_from_dependabot: bool


def current_pull_request() -> PullRequest | None:
    """Return the pull request that started this job, or `None` if something else did."""
    path = os.environ.get("GITHUB_EVENT_PATH")
    if not path:
        return None
    try:
        event = from_json(Path(path).read_bytes()).get("pull_request")
        if event is None:
            return None
        head, base = event.get("head") or {}, event.get("base") or {}
        # A deleted fork's repository is null.
        source, destination = ((side.get("repo") or {}).get("full_name") for side in (head, base))
        commit = str(head.get("sha"))
        return PullRequest(
            number=int(event["number"]),
            commit=commit if re.fullmatch("[0-9a-f]+", commit) else "",
            is_from_fork=source != destination,
            is_from_dependabot=os.environ.get("GITHUB_ACTOR") == "dependabot[bot]",
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError("this is no event of GitHub's. Check GITHUB_EVENT_PATH.", path) from None


def log_url() -> str | None:
    """Return the address of this job's log, or `None` outside GitHub Actions."""
    names = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")
    server, repository, run = map(os.environ.get, names)
    return f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None


def add_to_summary(text: str) -> None:
    """Append Markdown to the job's summary, which needs no token."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8", newline="") as summary:
            summary.write(f"{text}\n")


class Comments:
    """The comments of one pull request, reached with `GITHUB_TOKEN`.

    Making one does no I/O, and raises `InputError` if one of the job's variables is missing.
    """

    def __init__(self, pull_request: PullRequest) -> None:
        token = register_secret(_required("GITHUB_TOKEN"))
        self._api = _required("GITHUB_API_URL").rstrip("/")
        self._issues = f"/repos/{_required('GITHUB_REPOSITORY')}/issues"
        self._thread = f"{self._issues}/{pull_request.number}/comments"
        self._connections = Connections(_TIMEOUT_SECONDS)
        self._headers = {
            "accept": "application/vnd.github+json",
            "authorization": f"Bearer {token}",
            "content-type": "application/json",
            "user-agent": f"fairtrial/{__version__}",
        }

    async def publish(self, marker: str, text: str) -> str:
        """Update this token's comment that starts with the marker, or else create that comment.

        Returns the comment's address. Raises `CallError` if GitHub refuses or cannot be reached.
        """

        # A retry searches again, since a request that failed may still have created the comment.
        async def attempt() -> str:
            body = {"body": f"{marker}\n{text}"}
            try:
                if (found := await self._find(marker)) is None:
                    reply = await self._send("POST", self._thread, body)
                else:
                    reply = await self._send("PATCH", f"{self._issues}/comments/{found}", body)
                return str(_json_of(reply)["html_url"])
            except (ValueError, LookupError, TypeError, AttributeError):
                raise RetryableError("the reply cannot be read") from None

        retries = Retries("GitHub", timeout=_TIMEOUT_SECONDS, max_retries=_RETRIES, concurrency=1)
        try:
            return (await retries.run(attempt)).value
        finally:
            await self._connections.aclose()

    async def _find(self, marker: str) -> int | None:
        for page in itertools.count(1):
            reply = await self._send("GET", f"{self._thread}?per_page={_PAGE_SIZE}&page={page}")
            for comment in _json_of(reply):
                is_marked = (comment.get("body") or "").startswith(marker)
                if is_marked and await self._is_own(comment["user"] or {}):
                    return int(comment["id"])
            if 'rel="next"' not in reply.headers.get("link", ""):
                break
        return None

    async def _is_own(self, author: dict[str, Any]) -> bool:
        """Return whether the token is the author's. Anyone can write a comment with the marker."""
        reply = await self._send("GET", "/user")
        if reply.status == 403:  # A job's or an app's token is no user's, and writes as a bot.
            return author.get("type") == "Bot"
        return bool(author.get("login") == _json_of(reply)["login"])

    async def _send(self, method: str, path: str, body: Any = None) -> Response:
        payload = None if body is None else to_json(body).encode()
        return await self._connections.send(method, self._api + path, self._headers, payload)


def _json_of(reply: Response) -> Any:
    if 200 <= reply.status < 300:
        return reply.json()
    if reply.status == 403 and "retry-after" in reply.headers:  # GitHub's secondary rate limit.
        reply = reply._replace(status=429)
    raise diagnose(reply, "Give the workflow the permission `pull-requests: write`")


def _required(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise InputError(f"{name} is not set, so no comment can be posted. Set it in the step's `env`.")
