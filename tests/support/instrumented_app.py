"""An application that calls the official SDKs, instrumented, and prints what was recorded.

A tracer provider is set for good, so this runs in a process of its own.
"""

import asyncio
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fairtrial import record, record_tool
from tests.support.provider import Fault, Provider, Raw, Say

QUESTION = {"role": "user", "content": "Add two and three"}
CHUNK = {"id": "streamed", "object": "chat.completion.chunk", "created": 1, "model": "gpt-mock"}
CHUNKS = [
    {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Fi"}}]},
    {"choices": [{"index": 0, "delta": {"content": "ve"}, "finish_reason": "stop"}]},
    {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 1, "total_tokens": 5}},
]
STREAM = "".join(f"data: {json.dumps(CHUNK | one)}\n\n" for one in CHUNKS) + "data: [DONE]\n\n"


@record_tool
def add(a, b):
    return a + b


def openai_loop(client):
    first = client.chat.completions.create(model="gpt-mock", messages=[QUESTION])
    said = first.choices[0].message
    result = add(**json.loads(said.tool_calls[0].function.arguments))
    answer = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": str(result)}
    messages = [QUESTION, said.model_dump(exclude_none=True), answer]
    second = client.chat.completions.create(model="gpt-mock", messages=messages)
    return first.usage.prompt_tokens + second.usage.prompt_tokens


def anthropic_loop(client):
    first = client.messages.create(model="claude-mock", max_tokens=50, messages=[QUESTION])
    use = first.content[-1]
    result = {"type": "tool_result", "tool_use_id": use.id, "content": str(add(**use.input))}
    messages = [
        QUESTION,
        {"role": "assistant", "content": [use.model_dump(exclude_none=True)]},
        {"role": "user", "content": [result]},
    ]
    second = client.messages.create(model="claude-mock", max_tokens=50, messages=messages)
    return first.usage.input_tokens + second.usage.input_tokens


def main(package):
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracers)
    instrumentors = [
        importlib.import_module(f"{package}.openai").OpenAIInstrumentor(),
        importlib.import_module(f"{package}.anthropic").AnthropicInstrumentor(),
    ]
    for instrumentor in instrumentors:
        instrumentor.instrument()

    found, trials = {}, {}
    with Provider() as provider:
        gpt = openai.OpenAI(base_url=provider.url, api_key="x", max_retries=0)
        claude = anthropic.Anthropic(base_url=provider.root, api_key="x", max_retries=0)
        for name, loop, client in [
            ("openai", openai_loop, gpt),
            ("anthropic", anthropic_loop, claude),
        ]:
            provider.script(Say(tools=[("add", {"a": 2, "b": 3})]), "It is five")
            with trace.get_tracer("app").start_as_current_span("request"), record() as recording:
                found[f"{name}_input_tokens"] = loop(client)
            trials[name] = recording.trial
        found["exported"] = exported(exporter)
        for loop, client in [(openai_loop, gpt), (anthropic_loop, claude)]:
            provider.script(Say(tools=[("add", {"a": 2, "b": 3})]), "It is five")
            with trace.get_tracer("app").start_as_current_span("request"):
                loop(client)
        found["exported_unrecorded"] = exported(exporter)
        found["same_provider"] = trace.get_tracer_provider() is tracers

        provider.script(Fault("context-length"))
        try:
            with record() as recording:
                openai_loop(gpt)
        except openai.BadRequestError:
            trials["rejected"] = recording.trial

        provider.script(Raw(body=STREAM, headers={"Content-Type": "text/event-stream"}))
        with record() as recording:
            list(gpt.chat.completions.create(model="gpt-mock", messages=[QUESTION], stream=True))
        trials["streamed"] = recording.trial

        provider.latency_s = 0.05
        trials |= in_threads(gpt) | asyncio.run(in_tasks(provider))

        for instrumentor in instrumentors:
            instrumentor.uninstrument()
        provider.script(Say(tools=[("add", {"a": 2, "b": 3})]), "It is five")
        with record() as recording:
            anthropic_loop(claude)
        trials["own spans"] = recording.trial
    print(json.dumps(found | {"trials": {name: one.to_json() for name, one in trials.items()}}))


def exported(exporter):
    spans = exporter.get_finished_spans()
    exporter.clear()
    return [[span.name, span.parent is None, sorted(span.attributes)] for span in spans]


def in_threads(gpt):
    def one(number):
        with record() as recording:
            messages = [{"role": "user", "content": f"{number} + 0"}]
            gpt.chat.completions.create(model="gpt-mock", messages=messages)
        return f"thread {number}", recording.trial

    with ThreadPoolExecutor(5) as pool:
        return dict(pool.map(one, range(5)))


async def in_tasks(provider):
    async def one(number):
        async with record() as recording:
            messages = [{"role": "user", "content": f"{number} + 0"}]
            await claude.messages.create(model="claude-mock", max_tokens=50, messages=messages)
        return f"task {number}", recording.trial

    async with anthropic.AsyncAnthropic(base_url=provider.root, api_key="x") as claude:
        # They all lie in one trace of the application's.
        with trace.get_tracer("app").start_as_current_span("batch"):
            return dict(await asyncio.gather(*map(one, range(5))))


if __name__ == "__main__":
    main(sys.argv[1])
