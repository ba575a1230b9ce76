"""Requests with their replies, as a proxy logs them, chained into conversations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.groups import Grouper
from fairtrial.logs.messages import Transcriber, Utterance
from fairtrial.logs.records import Record
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import Json, dig, first_of, parsed
from fairtrial.logs.vendors import is_reply, read_messages, read_reply, read_system


@dataclass(slots=True)
class Exchange:
    request: list[Utterance]
    reply: list[Utterance]
    error: str | None
    model: str | None
    reply_id: str | None
    follows: str | None
    """The reply whose conversation the server kept, so that the request does not repeat it."""


def is_exchange(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    request, response = _bodies(value)
    if not isinstance(request, dict) or first_of(request, "messages", "input") is None:
        return False
    return "request" in value or is_reply(response)


def split_exchange(record: Record) -> Iterator[tuple[str, Record]]:
    """Yield an exchange keyed by its request's length, to sort it after the one it continues."""
    exchange = _read(record.value)
    key = "last" if exchange.follows else f"{len(exchange.request):09}"
    yield key, Record(exchange, record.file, record.line)


def chain(grouper: Grouper, kind: str) -> Iterator[list[Record]]:
    """Group exchanges: one continues another when it repeats that one's request and reply."""
    for index, (_, record) in enumerate(grouper.records(kind)):
        exchange: Exchange = record.value
        request = exchange.request
        replies = [at for at, said in enumerate(request) if said.role == "assistant"]
        retry = "retry " + _signature(request, exchange.follows)
        conversation = (
            grouper.take(retry)
            or (exchange.follows and grouper.take(fingerprint(exchange.follows)))
            or (replies and grouper.take(_signature(request[: replies[-1] + 1])))
            or f"{index:012}"
        )
        grouper.add("chained", conversation, record)
        grouper.mark(
            retry if exchange.error else _signature(request + exchange.reply), conversation
        )
        if exchange.reply_id:
            grouper.mark(fingerprint(exchange.reply_id), conversation)
    return grouper.groups("chained")


def read_exchanges(records: list[Record]) -> Trial:
    builder = TraceBuilder("tool_call")
    transcriber = Transcriber(builder)
    exchanges: list[Exchange] = [record.value for record in records]
    retrying = False
    for index, exchange in enumerate(exchanges):
        if not exchange.follows:
            transcriber.add_request(exchange.request)
        elif not retrying:
            for said in exchange.request:
                transcriber.add(said)
        for said in exchange.reply:
            transcriber.add(said)
        if retrying := exchange.error is not None:
            recovered = any(later.error is None for later in exchanges[index:])
            builder.failures.append(failure_from(str(exchange.error), recovered=recovered))
    trace = builder.build(status_of(builder))
    # The name that was asked for, since a failed call has no other.
    return logged_trial(trace, records[0].place, variant=exchanges[0].model)


def _bodies(value: Json) -> tuple[Any, Any]:
    request, response = parsed(value.get("request", value)), parsed(value.get("response", value))
    return parsed(dig(request, "body")) or request, parsed(dig(response, "body")) or response


def _read(value: Json) -> Exchange:
    request, response = _bodies(value)
    given = first_of(request, "messages", "input")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    problem = dig(response, "error") or value.get("error")
    status = dig(value, "response", "status_code")
    error, reply = None, []
    if problem or not response or int(status or 0) >= 400:
        error = as_text(dig(problem, "message") or problem) or f"no reply (status {status})"
    elif is_reply(response):
        reply = read_reply(response)
        reply[0].usage = reply[0].usage or Usage()
    else:
        raise ValueError("its response is not a model's whole reply (streamed chunks are not read)")
    return Exchange(
        request=[*read_system(request), *read_messages(messages)],
        reply=reply,
        error=error,
        model=request.get("model"),
        reply_id=dig(response, "id") if dig(response, "output") else None,
        follows=request.get("previous_response_id"),
    )


def _signature(said: list[Utterance], follows: str | None = None) -> str:
    """Hash a conversation without what clients change: system prompts and trimmed results."""
    told = [
        (one.role, one.text.strip(), [(call.id, call.name) for call in one.calls])
        for one in said
        if one.role in ("user", "assistant")
    ]
    return fingerprint([follows, told])
