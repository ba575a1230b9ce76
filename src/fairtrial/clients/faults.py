"""Classify an HTTP error. The body is read first, since one status can mean many things."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fairtrial.clients.retries import RetryableError
from fairtrial.core.errors import AccessDenied, CallFailed, Rejected
from fairtrial.core.jsontext import as_text, from_json
from fairtrial.core.secrets import redact

_EXCERPT_CHARACTERS = 500
_SPENT_CODES = {
    # OpenAI.
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    # Anthropic.
    "billing_error",
    "enforced_spend_limit_reached",
    # LiteLLM's proxy.
    "budget_exceeded",
    # Z.AI: the balance, and a plan's limits.
    "1113",
    *map(str, range(1308, 1322)),
}
_SPENT_WORDS = re.compile(
    r"credit balance is too low|reached your specified.* usage limits"
    r"|budget has been exceeded|ExceededBudget",
    re.I,
)
_NO_MODEL_WORDS = re.compile(r"is not a valid model id|invalid model (id|name)", re.I)
_TOO_LONG_WORDS = re.compile(
    r"maximum context length|prompt is too long|exceeds the maximum number of tokens allowed"
    r"|exceeds the available context size|(longer than|exceeds) the context length"
    r"|maximum input length|input.* is too large to process",
    re.I,
)


class TooLong(CallFailed):
    """The request does not fit the model's window."""


class QuotaSpent(AccessDenied):
    """The account's quota or credit is used up."""


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Looked up by lower-case name."""
    body: bytes
    arrivals: Sequence[tuple[int, float]] = ()
    """If the request was timed: each chunk's size, and its seconds since the request."""
    broke_off: str | None = None
    """If the request was timed: why the body ended early."""
    idle_ms: float = 0.0
    """How long a stream that had said `[DONE]` and stayed open was waited for."""

    def json(self) -> Any:
        """Return the parsed body, or raise `ValueError`."""
        return from_json(self.body)

    def excerpt(self) -> str:
        """Return the start of the body on one line, for a message."""
        return _shortened(self.body[:100_000].decode(errors="replace"))


def diagnose(response: Response, key_advice: str = "") -> Exception:
    """Return the `RetryableError`, `AccessDenied` or `CallFailed` for a response other than 2xx."""
    status = response.status
    error = _error_in(response)
    said = _shortened(as_text(error.get("message"))) or response.excerpt()
    problem = f"HTTP {status}: {said}".removesuffix(": ")
    details = _details(error)
    codes = {str(error.get("code")), str(error.get("type"))}
    codes |= {str(detail.get(key)) for detail in details for key in ("reason", "error_code")}

    if 300 <= status < 400:
        moved_to = response.headers.get("location", "").partition("?")[0]
        return AccessDenied(
            f"HTTP {status}: redirected to {_shortened(moved_to)}. Redirects are not followed, "
            "so that no key goes elsewhere; give the address that answers"
        )
    if status == 402 or codes & _SPENT_CODES or _SPENT_WORDS.search(said) or _daily(details):
        return QuotaSpent(f"the quota or credit is spent ({problem})")
    if status == 403 and _moderated(error):
        return CallFailed(problem)
    if status in (401, 403, 407) or "API_KEY_INVALID" in codes:
        advice = key_advice or "Check the key and its rights"
        return AccessDenied(f"access was refused ({problem}). {advice}")
    if status == 404 or "model_not_found" in codes or _NO_MODEL_WORDS.search(said):
        return AccessDenied(f"not found ({problem}). Check the name and the address")
    if status == 413 or "context_length_exceeded" in codes or _TOO_LONG_WORDS.search(said):
        return TooLong(f"the request is too long ({problem})")

    should_retry = response.headers.get("x-should-retry")
    if status in (408, 409, 429) or status >= 500 or should_retry == "true":
        return RetryableError(
            problem,
            retry_after=_retry_after(response.headers, details),
            rate_limited=status == 429,
            retry=should_retry != "false",
        )
    return Rejected(problem) if status in (400, 422) else CallFailed(problem)


def fault_inside(error: Any) -> Exception:
    """Return the exception for an `error` inside a 200. The error's code stands for the status."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    status = 400 if code.startswith("invalid_") else 429 if "rate_limit" in code else 500
    if re.fullmatch(r"[45][0-9][0-9]", code):
        status = int(code)
    return diagnose(Response(status, {}, as_text({"error": error}).encode(errors="replace")))


def _shortened(text: str) -> str:
    # Redacted first, since half a key would no longer be recognised.
    line = " ".join(redact(text).split())
    return line if len(line) <= _EXCERPT_CHARACTERS else f"{line[:_EXCERPT_CHARACTERS]}…"


def _error_in(response: Response) -> dict[str, Any]:
    try:
        body = response.json()
    except ValueError:
        return {}
    if isinstance(body, list) and body:  # Gemini can wrap it so.
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else None
    return error if isinstance(error, dict) else {"message": error}


def _details(error: dict[str, Any]) -> list[dict[str, Any]]:
    details = error.get("details")
    listed = details if isinstance(details, list) else [details]
    return [detail for detail in listed if isinstance(detail, dict)]


def _daily(details: list[dict[str, Any]]) -> bool:
    """Gemini words a minute's limit and a day's alike; only the quota's id tells them apart."""
    return any("PerDay" in str(detail.get("violations")) for detail in details)


def _moderated(error: dict[str, Any]) -> bool:
    """OpenRouter answers 403 to one flagged input, which says nothing of the key."""
    metadata = error.get("metadata")
    return isinstance(metadata, dict) and bool({"reasons", "flagged_input"} & metadata.keys())


def _retry_after(headers: Mapping[str, str], details: list[dict[str, Any]]) -> float | None:
    written = headers.get("retry-after", "")
    candidates = [
        _number(headers.get("retry-after-ms", "")) / 1000,
        _number(written),
        _seconds_until(written),
        *(_number(str(detail.get("retryDelay")).removesuffix("s")) for detail in details),
    ]
    return next((seconds for seconds in candidates if 0 <= seconds < math.inf), None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _seconds_until(http_date: str) -> float:
    from email.utils import mktime_tz, parsedate_tz

    try:
        moment = parsedate_tz(http_date)
        return mktime_tz(moment) - time.time() if moment else math.nan
    except (ValueError, OverflowError):
        return math.nan
