"""Every other provider, through Pydantic AI: `gateway/PROVIDER:MODEL`."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import Any

from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, ToolRequest
from fairtrial.clients.faults import Response, TooLong, diagnose
from fairtrial.clients.providers import Endpoint
from fairtrial.clients.retries import Outcome, Retries, RetryableError
from fairtrial.clients.settings import ModelSettings
from fairtrial.clients.wire.format import (
    Json,
    ParsedReply,
    answered,
    as_list,
    label,
    parse_arguments,
    parts_of,
    text_in,
)
from fairtrial.core.errors import AccessDenied, CallFailed, InputError, describe
from fairtrial.core.jsontext import to_json, without_nulls
from fairtrial.core.secrets import register_environment_secrets
from fairtrial.core.trace import Stop

_STOPS: dict[str | None, Stop] = {
    None: "done",
    "stop": "done",
    "tool_call": "done",
    "content_filter": "refused",
}
_TOKEN_FIELDS = ("content", "content_delta", "tool_name")
_DENIALS = (
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelQuotaExceededError,
)


class Gateway:
    """The library finds the address and the key. Retries, limits and prices stay ours."""

    lacks: tuple[str, ...] = ()

    def __init__(self, settings: ModelSettings, name: str, concurrency: int) -> None:
        provider, model = [*re.split(r"[/:]", name, maxsplit=1), ""][:2]
        if not model:
            raise InputError(f'"{settings.model}" names no model. Write gateway/PROVIDER:MODEL')
        self.endpoint = Endpoint(provider, model, "gateway", "", prices=provider)
        self._timeout = settings.timeout
        self._ask = _streamed_reply if settings.stream else _whole_reply
        self._retries = Retries(
            settings.model,
            timeout=settings.timeout,
            max_retries=settings.max_retries,
            concurrency=concurrency,
            requests_per_minute=settings.requests_per_minute,
            silence_is_outage=True,
        )
        self._loop: asyncio.AbstractEventLoop | None = None
        register_environment_secrets()
        try:
            self._model = self._new_model()
        except (exceptions.UserError, ImportError, ValueError) as error:
            raise InputError(f"{settings.model} cannot be used. {error}") from None

    async def send(self, request: Request, params: Json) -> Outcome[ParsedReply]:
        model = await self._opened()
        history, offered = _history(request.messages), _offered(request, model)
        settings: Any = {"max_retries": 0, "timeout": self._timeout * 2, **_settings(params)}

        async def attempt() -> ParsedReply:
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._ask(
                        model,
                        history,
                        model_settings=settings,
                        model_request_parameters=offered,
                        instrument=False,
                    )
            except (TimeoutError, RetryableError):
                raise
            except Exception as error:
                raise _translate_error(error) from None

        return await self._retries.run(attempt)

    async def aclose(self) -> None:
        if self._loop is asyncio.get_running_loop():
            self._loop, opened, self._model = None, self._model, self._new_model()
            await opened.__aexit__(None, None, None)

    def _new_model(self) -> Model:
        return infer_model(f"{self.endpoint.provider}:{self.endpoint.model}")

    async def _opened(self) -> Model:
        """The SDK's connections belong to the loop that made them, so each loop has its own."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if self._loop is not None:
                self._model = self._new_model()
            self._loop = loop
            await self._model.__aenter__()
        return self._model


async def _whole_reply(*args: Any, **kwargs: Any) -> ParsedReply:
    return _parse_reply(await model_request(*args, **kwargs))


async def _streamed_reply(*args: Any, **kwargs: Any) -> ParsedReply:
    started, first_token_ms = time.perf_counter(), None
    async with model_request_stream(*args, **kwargs) as stream:
        async for event in stream:
            piece = getattr(event, "part", None) or getattr(event, "delta", None)
            if first_token_ms is None and any(getattr(piece, key, None) for key in _TOKEN_FIELDS):
                first_token_ms = round((time.perf_counter() - started) * 1000, 3)
    response = stream.get()
    # The library says `stop` where the provider gave no reason. xAI's is never passed on as given.
    given = label(response.provider_details, "finish_reason") or response.provider_name == "xai"
    is_assumed = response.finish_reason in (None, "stop") and not given
    if is_assumed or response.state == "incomplete":
        raise RetryableError("the stream ended before the reply did")
    parsed = _parse_reply(response)
    parsed.first_token_ms = first_token_ms
    return parsed


def _settings(given: Json) -> Json:
    params = without_nulls(given)
    if "stop" in params:
        params["stop_sequences"] = as_list(params.pop("stop"))
    if "reasoning_effort" in params:
        effort = params.pop("reasoning_effort")
        params["thinking"] = False if effort == "none" else effort
    return params


def _offered(request: Request, model: Model) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=dict(tool.parameters),
        )
        for tool in request.tools
    ]
    if request.schema is None:
        return ModelRequestParameters(function_tools=tools)
    enforced = model.profile.get("supports_json_schema_output")
    return ModelRequestParameters(
        function_tools=tools,
        output_mode="native" if enforced else "prompted",
        output_object=OutputObjectDefinition(dict(request.schema), name="reply"),
    )


def _history(chat: Sequence[ChatMessage]) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = []
    for message in chat:
        if message.role == "assistant":
            history.append(message.native or _response(message))
        elif history and isinstance(history[-1], messages.ModelRequest):
            history[-1].parts = [*history[-1].parts, _request_part(message)]
        else:
            history.append(messages.ModelRequest([_request_part(message)]))
    return history


def _response(message: ChatMessage) -> messages.ModelResponse:
    texts = [messages.TextPart(part) for part in parts_of(message) if isinstance(part, str)]
    calls = [messages.ToolCallPart(c.name, c.arguments, c.id) for c in message.tool_requests]
    return messages.ModelResponse([*texts, *calls])


def _request_part(message: ChatMessage) -> messages.ModelRequestPart:
    if message.role == "system":
        return messages.SystemPromptPart(text_in(message))
    if message.role == "tool":
        call = answered(message)
        outcome: Any = "failed" if message.is_error else "success"
        return messages.ToolReturnPart(call.name, text_in(message), call.id, outcome=outcome)
    if isinstance(message.content, str):
        return messages.UserPromptPart(message.content)
    return messages.UserPromptPart([_user_content(part) for part in message.content])


def _user_content(part: str | ImagePart) -> messages.UserContent:
    if isinstance(part, str):
        return part
    if part.url:
        return messages.ImageUrl(part.url, media_type=part.media_type)
    return messages.BinaryContent(part.data or b"", media_type=part.media_type or "image/png")


def _parse_reply(response: messages.ModelResponse) -> ParsedReply:
    if response.finish_reason == "error":
        raise RetryableError("the provider broke off its reply")
    usage = response.usage
    # The library gives zeros for counts that were not reported.
    tokens = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.output_reasoning_tokens or None,
    }
    return ParsedReply(
        text=response.text or (response.provider_details or {}).get("refusal") or "",
        stop=_STOPS.get(response.finish_reason, "cut_off"),
        tokens=tokens if usage.input_tokens else {},
        tool_requests=tuple(
            ToolRequest(call.tool_call_id, call.tool_name, parse_arguments(call.args))
            for call in response.tool_calls
        ),
        native=response,
        model=response.model_name,
        service_tier=label(response.provider_details, "service_tier"),
        has_reasoning=bool(response.thinking),
    )


def _translate_error(error: Exception) -> Exception:
    if isinstance(error, _DENIALS):
        return AccessDenied(str(error))
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return TooLong(f"the request is too long ({error})")
    if isinstance(error, exceptions.ModelHTTPError):
        headers = {name.lower(): value for name, value in (error.headers or {}).items()}
        return diagnose(Response(error.status_code, headers, to_json(error.body).encode()))
    if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.ContentFilterError):
        return CallFailed(str(error))
    if isinstance(error, exceptions.ModelAPIError | exceptions.UnexpectedModelBehavior | OSError):
        return RetryableError(str(error))
    return CallFailed(describe(error))
