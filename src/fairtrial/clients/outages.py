"""Tell an outage of a service from a failure of the system that called it.

No SDK is imported here: errors are known by their status, their class's name and their words.
What is not known to be an outage is the system's own failure.
"""

import re
from json import JSONDecodeError
from typing import Any

from fairtrial.clients.faults import Response, diagnose
from fairtrial.core.errors import CallFailed, FairtrialError, Unavailable, describe
from fairtrial.core.jsontext import as_text

_MODEL_SDKS = frozenset(
    {"openai", "anthropic", "google", "ollama", "litellm", "pydantic_ai", "botocore", "azure"}
    | {"cohere", "mistralai", "groq", "together", "huggingface_hub", "voyageai"}
)
_MODEL_ADDRESS = re.compile(
    r"/chat/completions|/v1/(messages|responses|embeddings|completions)|[gG]enerateContent"
)
# The errors of these packages are a server's replies to its own callers.
_WEB_SERVERS = ("starlette", "fastapi", "werkzeug", "django", "rest_framework", "aiohttp.web")
# A wrong model's name, or a request that can never work, is the caller's own mistake.
_CALLERS_STATUSES = (404, 409, 501)

# Each is matched against "package.Class", for an error's class and all its bases.
_OUTAGE_CLASS = re.compile(
    r"""\w+\.\w*(RateLimit|Overloaded|ServiceUnavailable|APIConnection|APITimeout)Error
    | builtins\.ConnectionError | socket\.gaierror | http\.IncompleteRead
    | http(x|core)2?\.(TimeoutException|NetworkError|RemoteProtocolError|ProxyError)
    | requests\.(ConnectionError|Timeout|ChunkedEncodingError|RetryError)
    | urllib3\.(TimeoutError|ProtocolError|ProxyError|ResponseError)
    | aiohttp\.(ClientConnectionError|ClientPayloadError)
    | botocore\.(ConnectionError|ReadTimeoutError|ConnectionClosedError|ResponseStreamingError
        |NoCredentialsError|PartialCredentialsError|TokenRetrievalError|UnauthorizedSSOTokenError)
    | google\.(DefaultCredentialsError|RefreshError|TransportError)
    | anthropic\.CredentialsError | litellm\.BudgetExceededError | fairtrial\.Unavailable
    | (pydantic_ai|langchain_core)\.Model
        (QuotaExceeded|Unavailable|Server|Connection|Timeout|Authentication)Error""",
    re.VERBOSE,
)
# The codes of errors that come inside a stream, from AWS, or in Claude Code's events.
_OUTAGE_CODE = re.compile(
    r"""rate_limit(_error|_exceeded)? | overloaded(_error)? | server_is_overloaded
    | (server|api|billing|authentication|cloud_credential)_error | authentication_failed
    | insufficient_quota | oauth_org_not_allowed | account_on_hold
    | Throttling | SlowDown | RequestLimitExceeded | ExpiredToken | InvalidClientTokenId
    | (Throttling|TooManyRequests|ServiceUnavailable|InternalServer|ModelNotReady|ExpiredToken
        |ProvisionedThroughputExceeded|UnrecognizedClient)Exception""",
    re.VERBOSE | re.IGNORECASE,
)
# SDKs report a missing key with built-in classes, so only their words tell.
_NO_KEY = re.compile(
    r"^KeyError: '[A-Z_]*API_KEY'$|Missing credentials\. Please|No API key was provided"
    r"|Could not resolve authentication method|api_key client option must be set"
    r"|Set the `\w+` environment variable|Did not find \w+_api_key|Missing key inputs argument"
)
_STATUS_IN_WORDS = re.compile(
    r"(?:(?P<models>API Error|Error code|(?:unexpected|last) status|(?:Client|Server)Error)"
    r"|^|\bstatus(?:[ _]code)?|\bHTTP(?: Error)?)[\":= (]*(?P<status>[45]\d\d)\b",
    re.IGNORECASE,
)
# What Claude Code, Codex and the providers behind other agents say.
_OUTAGE_WORDS = re.compile(
    r"(?:^|: |\")overloaded\b|(?:is|are|currently) overloaded|overloaded_error|rate_limit_error"
    r"|rate.limit(?:ed| reached| exceeded)|too many requests|service unavailable|quota exceeded"
    r"|RESOURCE_EXHAUSTED|usage limit reached|hit your (?:\w+ )?(?:limit|spend cap)|out of credits"
    r"|credit balance is too low|model is at capacity|experiencing high demand"
    r"|stream disconnected before completion|Error while reading the server response"
    r"|Connection failed: error sending|API Error\W+(?:Connection error|Request timed out)"
    r"|Unable to connect to API|invalid api key|Please run /login"
    r"|Missing environment variable: `\w+_KEY`",
    re.IGNORECASE,
)
_LAST_LINE_OF_A_TRACEBACK = re.compile(r"(\w+)(?:\.\w+)*\.(\w+)(?:: |$)")
_BUGS = (LookupError, TypeError, ValueError, AttributeError, NameError, AssertionError)
_DEEPEST = 20


def find_outage(error: BaseException, depth: int = 0) -> BaseException | None:
    """Return the error that shows this one to be an outage, or `None` for a failure.

    Causes, exception groups and retry wrappers are looked through. A group is an outage only
    if all its errors are, since one bug is enough to fail.
    """
    verdict = _verdict(error)
    if verdict is not None or depth == _DEEPEST:
        return error if verdict else None
    found = [find_outage(inner, depth + 1) for inner in _wrapped(error)]
    return found[0] if found and None not in found else None


def is_from_a_model(error: BaseException) -> bool:
    """Return whether the error comes from a model's SDK, or from a request to a model's API."""
    if any(name.partition(".")[0] in _MODEL_SDKS for name in _class_names(error)):
        return True
    address = _at(error, "request", "url") or _at(error, "request_info", "url") or _at(error, "url")
    return bool(_MODEL_ADDRESS.search(str(address)))


def reports_outage(words: str, code: object = None) -> bool:
    """Return whether the error that an agent reports, in words and perhaps a code, is an outage."""
    if _OUTAGE_CODE.fullmatch(str(code)):
        return True
    if isinstance(code, int):
        return is_outage_status(code, words, from_a_model=True)
    if said := _STATUS_IN_WORDS.search(words):
        return is_outage_status(int(said["status"]), words, from_a_model=bool(said["models"]))
    return bool(_OUTAGE_WORDS.search(words) or _NO_KEY.search(words))


def ends_in_outage(printed: str) -> bool:
    """Return whether a failed command's last line is an SDK's or a coding agent's outage."""
    line = printed.strip().rpartition("\n")[2]
    if raised := _LAST_LINE_OF_A_TRACEBACK.match(line):
        if _OUTAGE_CLASS.fullmatch(f"{raised[1]}.{raised[2]}"):
            return True
        return raised[1] in _MODEL_SDKS and reports_outage(line)
    is_an_agents = line.startswith(("API Error", "ERROR: "))
    return bool(_NO_KEY.search(line)) or (is_an_agents and reports_outage(line))


def _verdict(error: BaseException) -> bool | None:
    """Judge one error by itself. `None` leaves it to the errors that it wraps."""
    if isinstance(error, FairtrialError):
        return isinstance(error, Unavailable)
    names, words = _class_names(error), describe(error)
    if _NO_KEY.search(words):
        return True
    if "openai.APIError" in names and _hides_a_bug(error):
        return False
    if any(map(_OUTAGE_CLASS.fullmatch, names)):
        return not isinstance(error, BrokenPipeError)  # A pipe leads to its own child process.
    from_a_model = is_from_a_model(error)
    # These are read from `vars`, since aiohttp's `code` is a property that warns.
    codes = (*map(vars(error).get, ("code", "type")), _at(error, "response", "Error", "Code"))
    if from_a_model and any(_OUTAGE_CODE.fullmatch(str(code)) for code in codes):
        return True
    if (status := _status_of(error)) is not None:
        return is_outage_status(status, _body_of(error) or words, from_a_model)
    return None


def is_outage_status(status: int, body: str, from_a_model: bool) -> bool:
    """Another server's 500 may be the system's own backend crashing, as with an `http` target."""
    if status < 400 or status in _CALLERS_STATUSES or (status == 500 and not from_a_model):
        return False
    meant = diagnose(Response(status, {}, body.encode(errors="replace")))
    return not isinstance(meant, CallFailed)


def _hides_a_bug(error: BaseException) -> bool:
    """OpenAI's SDK and LiteLLM turn their own crash on a bad request into an outage's class."""
    inner = error.__cause__ or error.__context__
    for _ in range(_DEEPEST):
        if inner is None or not type(inner).__module__.startswith("litellm"):
            break
        inner = inner.__cause__ or inner.__context__
    catcher = _at(inner, "__traceback__", "tb_frame", "f_globals", "__name__")
    if not str(catcher).startswith(("openai", "litellm")) or isinstance(inner, OSError):
        return False
    # A gateway's error page is no JSON, which is a `ValueError` and no bug.
    is_bug = isinstance(inner, _BUGS) and not isinstance(inner, JSONDecodeError)
    is_bug |= type(inner).__name__ == "UnsupportedProtocol"
    return is_bug and not _NO_KEY.search(str(inner))


def _wrapped(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    last_attempt = _at(error, "last_attempt", "exception")  # tenacity's RetryError
    candidates = (
        error.__cause__,
        last_attempt() if callable(last_attempt) else None,
        _at(error, "reason"),  # urllib's and urllib3's
        error.__context__ if _rewords_its_context(error) else None,
    )
    return [each for each in candidates if isinstance(each, BaseException)][:1]


def _rewords_its_context(error: BaseException) -> bool:
    """Tell `except RateLimitError: raise AppError(...)` from a handler that itself goes wrong."""
    caught = _at(error, "__context__", "__traceback__")
    if caught is None or error.__suppress_context__ or isinstance(error, _BUGS):
        return False
    if type(error).__module__ == "builtins" and type(error) not in (Exception, RuntimeError):
        return False
    raised = error.__traceback__
    while raised and raised.tb_next:
        raised = raised.tb_next
    return raised is not None and raised.tb_frame is caught.tb_frame


def _status_of(error: BaseException) -> int | None:
    module = type(error).__module__
    if module.startswith(_WEB_SERVERS):
        return None
    candidates = (
        _at(error, "status_code"),
        _at(error, "response", "status_code"),
        _at(error, "response", "ResponseMetadata", "HTTPStatusCode"),
        _at(error, "status"),
        _at(error, "code") if module.startswith("google") else None,
    )
    return next((int(each) for each in candidates if isinstance(each, int) and each >= 400), None)


def _body_of(error: BaseException) -> str:
    text = _at(error, "response", "text")
    return text if isinstance(text, str) else as_text(_at(error, "body") or _at(error, "details"))


def _class_names(error: BaseException) -> list[str]:
    return [
        f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}" for kind in type(error).__mro__
    ]


def _at(value: Any, *path: str) -> Any:
    """Return what lies under these attributes or keys, or `None`."""
    try:
        for name in path:
            value = value[name] if isinstance(value, dict) else getattr(value, name)
    except Exception:  # A property can raise anything, as httpx's `request` does when unset.
        return None
    return value
