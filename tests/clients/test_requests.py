"""Each adapter sends what the vendor's own SDK sends for the same call, to the same server."""

import base64
import dataclasses
import re

import pytest

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, Tool
from tests.support.gemini import gemini_sdk
from tests.support.provider import Say
from tests.support.provider_fixtures import client_of, question

KEY = "key-for-the-loopback-server"
AUTH_HEADERS = ("authorization", "api-key", "x-goog-api-key", "anthropic-version")
PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"
PNG_BASE64 = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{PNG_BASE64}"
SCHEMA = {
    "type": "object",
    "properties": {"total": {"type": "integer"}},
    "required": ["total"],
    "additionalProperties": False,
}
ADD = {"name": "add", "description": "Add up."}
CALLS = Say("Adding.", [("add", {"total": 1}), ("add", {"total": 2})])
USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief."}
STRICT = {"name": "reply", "schema": SCHEMA, "strict": True}

OURS = {
    "plain": question("Hi"),
    "system": Request([ChatMessage("system", "Be brief."), ChatMessage("user", "Hi")]),
    "image": Request([ChatMessage("user", ("Hi", ImagePart("image/png", PNG)))]),
    "tools": question("Hi", tools=[Tool(**ADD, parameters=SCHEMA)]),
    "schema": question("Hi", schema=SCHEMA),
    "params": question("Hi", params={"max_tokens": 9, "reasoning_effort": "low"}),
}


class OpenAIChat:
    model = "openai/gpt-5"

    def open(self, provider):
        import openai

        return openai.OpenAI(api_key=KEY, base_url=provider.url)

    def arguments(self, kind):
        image = {"type": "image_url", "image_url": {"url": PNG_URL}}
        return {
            "system": {"messages": [SYSTEM, USER]},
            "image": {"messages": [USER | {"content": [{"type": "text", "text": "Hi"}, image]}]},
            "tools": {"tools": [{"type": "function", "function": ADD | {"parameters": SCHEMA}}]},
            "schema": {"response_format": {"type": "json_schema", "json_schema": STRICT}},
            "params": {"max_completion_tokens": 9, "reasoning_effort": "low"},
        }.get(kind, {})

    def call(self, sdk, arguments):
        return sdk.chat.completions.create(**{"model": "gpt-5", "messages": [USER], **arguments})

    def results(self, reply):
        message = reply.choices[0].message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls
        ]
        return {"messages": [USER, message, *results]}


class AzureDated(OpenAIChat):
    model = "azure/gpt-5"
    environment = (("OPENAI_API_VERSION", "2025-04-01-preview"),)

    def open(self, provider):
        import openai

        return openai.AzureOpenAI(api_key=KEY, azure_endpoint=provider.root)


class OpenAIResponses(OpenAIChat):
    model = "openai-responses/gpt-5"

    def arguments(self, kind):
        image = {"type": "input_image", "image_url": PNG_URL, "detail": "auto"}
        tool = {"type": "function", **ADD, "parameters": SCHEMA, "strict": False}
        return {
            "system": {"input": [SYSTEM, USER]},
            "image": {"input": [USER | {"content": [{"type": "input_text", "text": "Hi"}, image]}]},
            "tools": {"tools": [tool], "include": ["reasoning.encrypted_content"]},
            "schema": {"text": {"format": {"type": "json_schema", **STRICT}}},
            "params": {"max_output_tokens": 9, "reasoning": {"effort": "low"}},
        }.get(kind, {})

    def call(self, sdk, arguments):
        return sdk.responses.create(**{"input": [USER], **arguments}, model="gpt-5", store=False)

    def results(self, reply):
        calls = [item for item in reply.output if item.type == "function_call"]
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in calls
        ]
        return {"input": [USER, *reply.output, *results]}


class AzureResponses(OpenAIResponses, AzureDated):
    model = "azure-responses/gpt-5"


class Anthropic:
    model = "anthropic/claude-x"

    def open(self, provider):
        import anthropic

        return anthropic.Anthropic(api_key=KEY, base_url=provider.root)

    def arguments(self, kind):
        source = {"type": "base64", "media_type": "image/png", "data": PNG_BASE64}
        blocks = [{"type": "text", "text": "Hi"}, {"type": "image", "source": source}]
        return {
            "system": {"system": "Be brief."},
            "image": {"messages": [USER | {"content": blocks}]},
            "tools": {"tools": [ADD | {"input_schema": SCHEMA}]},
            "schema": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            "params": {"max_tokens": 9, "output_config": {"effort": "low"}},
        }.get(kind, {})

    def call(self, sdk, arguments):
        usual = {"model": "claude-x", "max_tokens": 128_000, "messages": [USER]}
        return sdk.messages.create(**usual | arguments, timeout=300)

    def results(self, reply):
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "ok"} for c in calls]
        said = {"role": "assistant", "content": reply.content}
        return {"messages": [USER, said, {"role": "user", "content": results}]}


class VertexClaude(Anthropic):
    model = "vertex/claude-x"
    environment = (("ANTHROPIC_VERTEX_PROJECT_ID", "p"), ("CLOUD_ML_REGION", "us-east5"))

    def open(self, provider):
        import anthropic

        return anthropic.AnthropicVertex(access_token=KEY, base_url=provider.url)


class Gemini:
    model = "gemini/gemini-x"

    def open(self, provider):
        return gemini_sdk(provider, KEY)

    def arguments(self, kind):
        from google.genai.types import Part

        declaration = ADD | {"parameters_json_schema": SCHEMA}
        return {
            "system": {"system_instruction": "Be brief."},
            "image": {"contents": ["Hi", Part.from_bytes(data=PNG, mime_type="image/png")]},
            "tools": {"tools": [{"function_declarations": [declaration]}]},
            "schema": {"response_mime_type": "application/json", "response_json_schema": SCHEMA},
            "params": {"max_output_tokens": 9, "thinking_config": {"thinking_level": "low"}},
        }.get(kind, {})

    def call(self, sdk, arguments):
        contents = arguments.pop("contents", "Hi")
        return sdk.models.generate_content(model="gemini-x", contents=contents, config=arguments)

    def results(self, reply):
        from google.genai.types import Content, Part

        results = [
            Part.from_function_response(name=call.name, response={"output": "ok"})
            for call in reply.function_calls
        ]
        asked = Content(role="user", parts=[Part(text="Hi")])
        answer = Content(role="user", parts=results)
        return {"contents": [asked, reply.candidates[0].content, answer]}

    def normal(self, body, key=None):
        """Google reads either case of a key and either base64 alphabet, and its SDK mixes them."""
        if isinstance(body, dict):
            return {
                re.sub(r"_(.)", lambda match: match[1].upper(), key): self.normal(value, key)
                for key, value in body.items()
                if value != {}
            }
        if isinstance(body, list):
            return [self.normal(value) for value in body]
        return base64.urlsafe_b64decode(body) if key == "data" else body


class VertexGemini(Gemini):
    model = "vertex/gemini-x"
    environment = (("GOOGLE_CLOUD_PROJECT", "p"), ("GOOGLE_CLOUD_LOCATION", "europe-west1"))

    def open(self, provider):
        from google import genai
        from google.oauth2.credentials import Credentials

        options = {"base_url": provider.root}
        where = {"project": "p", "location": "europe-west1"}
        credentials = Credentials(KEY)
        return genai.Client(vertexai=True, credentials=credentials, http_options=options, **where)


class Ollama:
    model = "ollama/llama3"

    def open(self, provider):
        import ollama

        return ollama.Client(provider.root, headers={"authorization": f"Bearer {KEY}"})

    def arguments(self, kind):
        return {
            "system": {"messages": [SYSTEM, USER]},
            "image": {"messages": [USER | {"images": [PNG]}]},
            "tools": {"tools": [{"type": "function", "function": ADD | {"parameters": SCHEMA}}]},
            "schema": {"format": SCHEMA},
            "params": {"options": {"num_predict": 9}, "think": "low"},
        }.get(kind, {})

    def call(self, sdk, arguments):
        return sdk.chat(**{"model": "llama3", "messages": [USER], **arguments})

    def results(self, reply):
        result = {"role": "tool", "tool_name": "add", "content": "ok"}
        return {"messages": [USER, reply.message, result, result]}

    def normal(self, body):
        """Its SDK cannot forbid cutting, lists no tools as [], and prunes a tool's schema."""
        for tool in body.get("tools", ()):
            tool["function"]["parameters"].pop("additionalProperties", None)
        return {k: v for k, v in body.items() if v != [] and k not in ("truncate", "shift")}


VENDORS = [
    OpenAIChat,
    OpenAIResponses,
    AzureDated,
    AzureResponses,
    Anthropic,
    VertexClaude,
    Gemini,
    VertexGemini,
    Ollama,
]


@pytest.fixture(params=VENDORS)
def vendor(request, provider, monkeypatch):
    vendor = request.param()
    for name, value in getattr(vendor, "environment", ()):
        monkeypatch.setenv(name, value)
    base_url = provider.url if vendor.model.startswith("openai") else provider.root
    vendor.ours = client_of(provider, vendor.model, api_key=KEY, base_url=base_url)
    vendor.sdk = vendor.open(provider)
    return vendor


def essence(vendor, sent):
    auth = {name: sent.headers.get(name) for name in AUTH_HEADERS}
    return sent.method, sent.path, auth, getattr(vendor, "normal", dict)(sent.body)


async def test_each_kind_of_request_is_the_sdks(provider, vendor):
    for kind, request in OURS.items():
        await vendor.ours.chat(request)
        vendor.call(vendor.sdk, vendor.arguments(kind))
        ours, theirs = provider.requests[-2:]
        assert essence(vendor, ours) == essence(vendor, theirs), kind


async def test_tool_results_go_back_as_the_sdk_sends_them(provider, vendor, monkeypatch):
    monkeypatch.setattr(Say, "calls", [("c1", *CALLS.tools[0]), ("c2", *CALLS.tools[1])])
    provider.reply = CALLS
    first = OURS["tools"]
    reply = await vendor.ours.chat(first)
    assert (reply.text, reply.stop) == ("Adding.", "tool_calls")
    assert [(call.name, call.arguments) for call in reply.tool_requests] == CALLS.tools

    results = [ChatMessage("tool", "ok", answers=call) for call in reply.tool_requests]
    messages = [*first.messages, reply.as_message(), *results]
    await vendor.ours.chat(dataclasses.replace(first, messages=messages))
    ours = provider.requests[-1]
    their_reply = vendor.call(vendor.sdk, vendor.arguments("tools"))
    vendor.call(vendor.sdk, vendor.arguments("tools") | vendor.results(their_reply))
    assert essence(vendor, ours) == essence(vendor, provider.requests[-1])
