"""An HTTP endpoint as a target."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import jmespath

from fairtrial.clients.faults import QuotaSpent, Response, diagnose
from fairtrial.clients.retries import RetryableError
from fairtrial.clients.streams.events import arrival_ms, is_stream
from fairtrial.clients.transport import Transport
from fairtrial.core.case import Case, is_chat, text_of
from fairtrial.core.errors import (
    AccessDenied,
    CallFailed,
    CallTimedOut,
    InputError,
    Rejected,
    Unavailable,
    did_you_mean,
)
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.secrets import register_secrets_in
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.http_streams import StreamReader
from fairtrial.targets.messages import fields_read, refuse_hidden, visible_fields
from fairtrial.targets.results import record_result
from fairtrial.targets.settings import (
    VARIABLE,
    HttpSettings,
    expand,
    is_fingerprinted,
    variables_in,
    without_credentials,
)
from fairtrial.targets.target import ANSWER_ONLY, Target

# Doubled braces, as prompts have them, mean the same as single ones.
_PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w.]*)\s*\}\}|\{([^\W\d][\w.]*)\}")
_SINGLE_BODY = {"input": "{input}"}
_SCENARIO_BODY = {"input": "{input}", "messages": "{messages}", "session": "{session}"}
_RETRYABLE = (408, 429, 502, 503, 504, 529)
_DENIED = (401, 403, 405, 407)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_DOTTED = re.compile(r"[\w-]+(\.[\w-]+)*")


def fill(body: Any, values: Mapping[str, Any]) -> Any:
    """Fill a body's placeholders. A string that is one placeholder takes the value's own type.

    The body is filled as data, and only then written as JSON, so no value can break out.
    """
    if isinstance(body, dict):
        return {key: fill(item, values) for key, item in body.items()}
    if isinstance(body, list):
        return [fill(item, values) for item in body]
    if not isinstance(body, str) or "{" not in body:
        return body
    if whole := _PLACEHOLDER.fullmatch(body):
        return _look_up(whole, values)
    return _PLACEHOLDER.sub(lambda match: as_text(_look_up(match, values)), body)


def _paths(body: Any) -> Iterator[str]:
    if isinstance(body, str):
        yield from (match[1] or match[2] for match in _PLACEHOLDER.finditer(body))
    elif isinstance(body, dict):
        for key, item in body.items():
            if item is None and len(body) == 1 and key in ("input", "question", "messages"):
                raise InputError(
                    f'YAML reads {{{key}}} as an object. Write "{{{key}}}", in quotes.'
                )
            yield from _paths(item)
    elif isinstance(body, list):
        for item in body:
            yield from _paths(item)


def _look_up(placeholder: re.Match[str], values: Mapping[str, Any]) -> Any:
    found: Any = values
    for key in (placeholder[1] or placeholder[2]).split("."):
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        if not isinstance(found, Mapping) or key not in found:
            fix = did_you_mean(key, map(str, found)) if isinstance(found, Mapping) else ""
            raise InputError(
                f"the body uses {placeholder[0]}, which this case does not have."
                + (fix or " Add it to the case; for literal braces, put a space after the first.")
            )
        found = found[key]
    return found


def open_endpoint(settings: HttpSettings, concurrency: int) -> Target:
    paths = _paths(_SINGLE_BODY if settings.body is None else settings.body)
    names = frozenset(path.partition(".")[0] for path in paths)
    refuse_hidden(names, "the body")
    if not names - {"session"}:
        raise InputError('the body uses no field of the case. Put "{input}" in it, in quotes.')
    url, name, public_url = _address(settings.http)
    register_secrets_in(settings.body, "the body")
    transport = Transport(
        name,
        headers=_headers(settings.headers),
        timeout=settings.timeout,
        max_retries=settings.max_retries,
        concurrency=concurrency,
        requests_per_minute=settings.requests_per_minute,
        diagnose=_diagnose,
    )
    return Target(
        _EndpointSystem(url, transport, settings, names),
        fingerprint(["http", public_url, settings.body, settings.answer, settings.outputs]),
        prompts={},
        reads=fields_read(names | {"input"} if "messages" in names else names),
        gives=ANSWER_ONLY.union(settings.outputs) if settings.answer else None,
        cache_salt=_cache_salt(settings),
        close=transport.aclose,
    )


class _EndpointSystem:
    def __init__(
        self, url: str, transport: Transport, settings: HttpSettings, names: frozenset[str]
    ) -> None:
        self._url = url
        self._transport = transport
        self._settings = settings
        self._names = names
        self._answer = _compile(settings.answer) if settings.answer else None
        self._outputs = {key: _compile(path) for key, path in settings.outputs.items()}
        self._streams = StreamReader(self._answer, self._outputs, settings.answer)

    def check(self, case: Case) -> None:
        if case.files:
            raise InputError("this case has files, which an endpoint cannot see. Remove them.")
        simulated = self._settings.user is not None and "goal" in case.fields
        sends_history = self._settings.body is None or self._names & {"messages", "session"}
        if (len(case.turns) > 1 or simulated) and not sends_history:
            raise InputError(
                "the endpoint would not know this case's earlier turns. "
                'Put "{messages}" or "{session}" in its body.'
            )
        conversation = Conversation(case)
        if case.turns or simulated:
            conversation.input = ""
        self._body(conversation)

    def wants_workspace(self, case: Case) -> bool:
        return False

    async def reply(self, conversation: Conversation) -> None:
        conversation.record_input(conversation.input)
        started = conversation.now_ms()
        try:
            body = self._body(conversation)
            outcome = await self._transport.post(self._url, body, self._read, timed=True)
        except (CallFailed, CallTimedOut, Unavailable) as error:
            conversation.note_failed_call(error, started)
            raise
        conversation.note_retries(outcome.failures)
        result, first_token_ms = outcome.value
        conversation.trace.note_first_token(conversation.spent_ms, first_token_ms)
        conversation.spent_ms += outcome.duration_ms
        record_result(conversation, result)

    def _body(self, conversation: Conversation) -> Any:
        in_scenario = conversation.history is not None
        whole = conversation.asked()
        values = visible_fields(conversation.case, conversation.input if in_scenario else whole)
        if is_chat(whole):
            values["messages"] = whole
            values["question"] = as_text(text_of(whole[-1].get("content")))
        else:
            values.setdefault("messages", [{"role": "user", "content": as_text(whole)}])
        if "session" not in values and (in_scenario or "session" in self._names):
            values["session"] = conversation.session
        default = _SCENARIO_BODY if in_scenario else _SINGLE_BODY
        return fill(default if self._settings.body is None else self._settings.body, values)

    def _read(self, response: Response) -> tuple[Any, float | None]:
        """Return the result, and the time of its first token if the reply was streamed."""
        label = response.headers.get("content-type", "")
        if is_stream(label, response.body):
            return self._streams.read(response)
        # Text of no declared length is sent as it is written, so its first bytes are a token.
        is_flowing = "content-length" not in response.headers and "json" not in label
        if response.broke_off and is_flowing:
            raise CallFailed(f"the stream is broken: {response.broke_off}")
        if response.broke_off:
            raise RetryableError(response.broke_off)
        result = self._read_whole(response)
        if is_flowing and isinstance(result, str) and result:
            blank = len(response.body) - len(response.body.lstrip())
            return result, arrival_ms(response.arrivals, blank + 1)
        return result, None

    def _read_whole(self, response: Response) -> Any:
        has_paths = self._answer is not None or bool(self._outputs)
        says_json = "json" in response.headers.get("content-type", "")
        try:
            if not (has_paths or says_json or response.body.lstrip().startswith(b"{")):
                return _text(response)
            reply = response.json()
        except ValueError:
            if has_paths:
                raise CallFailed(f"the reply is not JSON: {response.excerpt()}") from None
            return _text(response)
        if not has_paths:
            return reply

        found = {key: path.search(reply) for key, path in self._outputs.items()}
        output = {key: value for key, value in found.items() if value is not None}
        if self._answer is None:
            has_answer = isinstance(reply, dict) and "answer" in reply
            return (reply if has_answer else {"answer": reply}) | output
        if (answer := self._answer.search(reply)) is None:
            raise CallFailed(
                f'the reply has nothing at "{self._settings.answer}": {response.excerpt()}'
            )
        return output | {"answer": answer}


def _text(response: Response) -> str:
    charset = re.search(r"charset=\"?([\w-]+)", response.headers.get("content-type", ""))
    try:
        return response.body.decode(charset[1] if charset else "utf-8", "replace").strip()
    except LookupError:
        return response.body.decode(errors="replace").strip()


def _diagnose(response: Response) -> Exception:
    """Return the error for a response. Here a 500 is the system's own failure, not an outage."""
    status = response.status
    problem = f"HTTP {status}: {response.excerpt()}".removesuffix(": ")
    if status in _DENIED:
        return AccessDenied(f"access was refused ({problem}). Check the address and the headers")
    if status in _RETRYABLE or status < 400:
        return diagnose(response)
    if status == 400 and isinstance(spent := diagnose(response), QuotaSpent):
        return spent  # A gateway's budget, which is not the system's failure.
    return Rejected(problem) if status in (400, 422) else CallFailed(problem)


def _compile(path: str) -> jmespath.parser.ParsedResult:
    """Compile a JMESPath, also accepting `choices.0.text` and keys with hyphens."""
    expression = path
    if _DOTTED.fullmatch(path):
        keys = (f"[{key}]" if key.isdecimal() else f'."{key}"' for key in path.split("."))
        expression = "".join(keys).removeprefix(".")
    try:
        return jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError:
        raise InputError(
            f'"{path}" is not a path into JSON. Write one such as choices[0].message.content.'
        ) from None


def _address(written: str) -> tuple[str, str, str]:
    """Return the URL, a name for messages, and the URL without secrets for the fingerprint."""
    url = expand(written, "the address")
    register_secrets_in(url, "the address")
    values = variables_in(written, "the address")
    values = {name: value if is_fingerprinted(name) else name for name, value in values.items()}
    try:
        parts = urlsplit(VARIABLE.sub(lambda match: values[match[1]], written))
        real = urlsplit(url)
        is_address = real.scheme in ("http", "https") and real.hostname and real.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise InputError("`http` is not a web address. Write one like http://localhost:8000/ask.")
    query = parse_qsl(parts.query)
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return url, name, f"{name}?{[pair for pair in query if is_fingerprinted(pair[0])]}"


def _headers(written: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for name, template in written.items():
        used_by = f'the header "{name}"'
        value = headers[name] = expand(template, used_by).strip()
        if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise InputError(f"{used_by} has a character that a header cannot hold. Remove it.")
    register_secrets_in(headers, "the headers")
    return headers


def _cache_salt(settings: HttpSettings) -> str:
    """Hash the headers and parameters that the fingerprint lacks, which may choose a tenant."""
    headers = {name.lower(): value for name, value in settings.headers.items()}
    query = dict(parse_qsl(settings.http.partition("?")[2]))
    variables = {name: f"${{{name}}}" for name in VARIABLE.findall(settings.http)}
    unseen = {key: each for key, each in (query | variables).items() if not is_fingerprinted(key)}
    shaping = [without_credentials(headers), without_credentials(unseen)]
    return fingerprint(shaping) if any(shaping) else ""
