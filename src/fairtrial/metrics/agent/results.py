"""Tell a tool's error from its answer."""

import re
from collections.abc import Mapping
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import ToolCall
from fairtrial.formats.logs.values import parsed

OTHER = "other"
# The first class that matches wins.
ERROR_CLASSES = {
    "rejected": r"user (doesn't|does not) want|rejected by (the )?user|declined",
    "timeout": r"time[d ]*out|deadline exceeded",
    "rate_limit": r"rate.?limit|too many requests|quota",
    "permission": r"permission|forbidden|unauthori[sz]ed|not allowed|denied",
    "not_found": r"not.?found|no such|does not exist|unknown (tool|function)",
    "unavailable": r"not available|unavailable|not enough|connection (refused|reset)",
    "invalid_input": (
        r"invalid|validation|required|missing|unexpected keyword|must be|does not (add up|match)"
    ),
    "exit_code": r"exit code",
}

# Not `Errors: 0`, nor a listing that starts with `Error.tsx`.
_ERROR_TEXT = re.compile(r"\s*(Error\b(?![./-]\w)|(?i:error):)")
_FAILED = ("error", "failure", "failed")


def has_result(call: ToolCall) -> bool:
    """Whether it is known how the call ended."""
    return call.result is not None or call.is_error is not None


def is_error(call: ToolCall) -> bool:
    """Whether the log flags the result as an error, or its text or JSON says that it is one."""
    if call.is_error:
        return True
    result: Any = parsed(call.result)
    if isinstance(result, dict):
        flagged = any(result.get(key) for key in ("error", "errors", "isError"))
        return flagged or str(result.get("status")).lower() in _FAILED
    return isinstance(result, str) and bool(_ERROR_TEXT.match(result))


def error_class(call: ToolCall, classes: Mapping[str, str]) -> str:
    text = as_text(call.result)
    matching = (name for name, pattern in classes.items() if re.search(pattern, text, re.I))
    return next(matching, OTHER)
