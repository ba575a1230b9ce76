"""Ordinary apps on the vendors' SDKs, with clients made at import. None knows of Fairtrial."""

import json

import anthropic
import ollama
import openai
from google import genai

SYSTEM = "You track orders."
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOL = {"name": "lookup", "parameters": SCHEMA}
CHAT = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": TOOL}], "seed": 7}
RESPONSES = {
    "model": "gpt-4o-mini",
    "instructions": SYSTEM,
    "tools": [{"type": "function", **TOOL}],
}
CLAUDE = {
    "model": "claude-haiku-4-5",
    "system": SYSTEM,
    "max_tokens": 200,
    "tools": [{"name": "lookup", "input_schema": SCHEMA}],
}

gpt, async_gpt = openai.OpenAI(), openai.AsyncOpenAI()
claude, async_claude = anthropic.Anthropic(), anthropic.AsyncAnthropic()
google = genai.Client()
llama, async_llama = ollama.Client(), ollama.AsyncClient()


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"order {order} is in Oslo"


GEMINI = {"model": "gemini-2.5-flash", "config": {"system_instruction": SYSTEM, "tools": [lookup]}}


def opening(question):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]


def chat_turn(message):
    calls = [
        {"id": call.id, "type": "function", "function": {"name": "lookup", "arguments": given}}
        for call in message.tool_calls
        for given in [call.function.arguments]
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": lookup(**json.loads(given))}
        for call in calls
        for given in [call["function"]["arguments"]]
    ]
    return [{"role": "assistant", "tool_calls": calls}, *results]


def openai_chat(question):
    messages = opening(question)
    while True:
        message = gpt.chat.completions.create(messages=messages, **CHAT).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += chat_turn(message)


async def openai_chat_streamed(question):
    messages, counted = opening(question), {"stream_options": {"include_usage": True}}
    while True:
        request = CHAT | counted | {"messages": messages, "tools": openai.omit}
        async with async_gpt.chat.completions.stream(**request) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += chat_turn(message)


def response_turn(response):
    return [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": lookup(**json.loads(item.arguments)),
        }
        for item in response.output
        if item.type == "function_call"
    ]


async def openai_responses(question):
    items = [{"role": "user", "content": question}]
    while True:
        response = await async_gpt.responses.create(input=items, **RESPONSES)
        if not (results := response_turn(response)):
            return response.output_text
        items += [*response.output, *results]


def openai_responses_streamed(question):
    items = [{"role": "user", "content": question}]
    while True:
        *_, last = gpt.responses.create(input=items, stream=True, **RESPONSES)
        if not (results := response_turn(last.response)):
            return last.response.output_text
        items += [*last.response.output, *results]


def claude_turn(reply):
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": lookup(**block.input)}
        for block in reply.content
        if block.type == "tool_use"
    ]
    return [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def anthropic_messages(question):
    messages = [{"role": "user", "content": question}]
    while (reply := claude.messages.create(messages=messages, **CLAUDE)).stop_reason == "tool_use":
        messages += claude_turn(reply)
    return reply.content[-1].text


async def anthropic_streamed(question):
    messages = [{"role": "user", "content": question}]
    while True:
        async with async_claude.messages.stream(messages=messages, **CLAUDE) as stream:
            reply = await stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        messages += claude_turn(reply)


def gemini(question):
    return google.chats.create(**GEMINI).send_message(question).text


async def gemini_async(question):
    return (await google.aio.chats.create(**GEMINI).send_message(question)).text


async def gemini_streamed(question):
    async for chunk in await google.aio.chats.create(**GEMINI).send_message_stream(question):
        yield "".join(part.text or "" for part in chunk.parts or ())


def llama_turn(calls):
    results = [
        {"role": "tool", "tool_name": "lookup", "content": lookup(**call.function.arguments)}
        for call in calls
    ]
    return [{"role": "assistant", "tool_calls": calls}, *results]


def ollama_chat(question):
    messages = opening(question)
    while (message := llama.chat("qwen3", messages, tools=[lookup]).message).tool_calls:
        messages += llama_turn(message.tool_calls)
    return message.content


async def ollama_streamed(question):
    messages = opening(question)
    while True:
        stream = await async_llama.chat("qwen3", messages, tools=[lookup], stream=True)
        pieces = [chunk.message async for chunk in stream]
        if not (calls := [call for piece in pieces for call in piece.tool_calls or ()]):
            return "".join(piece.content or "" for piece in pieces)
        messages += llama_turn(calls)
