import dataclasses
from typing import TypedDict

import openai
import pydantic
import pytest

from tests.support.agents.playing import played
from tests.support.provider_replies import Say

ASKED = "Is it Paris or Lyon?"


async def returning(value):
    return await played({"function": lambda _: value}, ASKED)


async def test_the_sources_beside_an_answer_are_no_part_of_it():
    trace = await returning(("I cannot tell", ["Lyon is in France"]))

    assert (trace.answer, trace.output["details"]) == ("I cannot tell", ["Lyon is in France"])
    assert (await returning(("Paris", "Lyon"))).answer == ["Paris", "Lyon"]


class City(pydantic.BaseModel):
    name: str


@pytest.mark.slow
@pytest.mark.parametrize("output_type", [str, City])
async def test_pydantic_ais_result_gives_its_output(output_type):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    given = (
        {"custom_output_text": "Lyon"}
        if output_type is str
        else {"custom_output_args": {"name": "Lyon"}}
    )
    agent = Agent(TestModel(**given), output_type=output_type)

    async def answer(question):
        result = await agent.run(question)
        return result if output_type is str else {"answer": result}

    trace = await played({"function": answer}, ASKED)

    assert trace.answer == ("Lyon" if output_type is str else {"name": "Lyon"})


@pytest.mark.slow
@pytest.mark.parametrize("how", ["run", "streamed", "unread"])
async def test_openai_agents_result_gives_its_final_output(provider, how):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner

    provider.script("Lyon")
    client = openai.AsyncOpenAI(base_url=provider.url, api_key="k")
    agent = Agent(name="a", model=OpenAIChatCompletionsModel("m", client))
    config = RunConfig(tracing_disabled=True)

    async def answer(question):
        if how == "run":
            return await Runner.run(agent, question, run_config=config)
        result = Runner.run_streamed(agent, question, run_config=config)
        if how == "streamed":
            async for _ in result.stream_events():
                pass
        return result

    async with client:
        trace = await played({"function": answer}, ASKED)

    assert (trace.status, trace.answer) == ("ok", "Lyon")
    assert len(trace.model_calls) == 1


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("api", ["chat", "chat helper", "responses", "messages", "messages helper"])
async def test_a_stream_that_is_returned_unread_is_joined_and_timed(provider, api, is_async):
    import anthropic

    vendor, name = (anthropic, "Anthropic") if "messages" in api else (openai, "OpenAI")
    make = getattr(vendor, f"Async{name}" if is_async else name)
    client = make(base_url=provider.root, api_key="k")
    chat = {"model": "m", "messages": [{"role": "user", "content": ASKED}], "max_tokens": 9}
    start = {
        "chat": lambda: client.chat.completions.create(**chat, stream=True),
        "chat helper": lambda: client.chat.completions.stream(**chat),
        "responses": lambda: client.responses.create(model="m", input=ASKED, stream=True),
        "messages": lambda: client.messages.create(**chat, stream=True),
        "messages helper": lambda: client.messages.stream(**chat),
    }[api]
    provider.script("It is Lyon")
    trace = await played({"function": lambda _: start()}, ASKED)
    await client.close() if is_async else client.close()

    assert (trace.status, trace.answer, len(trace.model_calls)) == ("ok", "It is Lyon", 1)
    assert 0 < trace.first_token_ms <= trace.duration_ms


@pytest.mark.slow
@pytest.mark.parametrize(
    "part",
    [
        "state",
        "v2",
        "messages",
        "last",
        "wrapped",
        "chunks",
        "stream values",
        "stream updates",
        "stream messages",
    ],
)
async def test_a_langgraph_state_gives_its_last_reply(provider, part):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    @tool
    def atlas(city: str) -> str:
        """Look a city up."""
        return "Paris is in the north"

    model = ChatOpenAI(model="m", base_url=provider.url, api_key="k")
    graph = StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([atlas])).set_entry_point("agent")
    graph.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    if part != "chunks":
        provider.script(Say(tools=[("atlas", {"city": "Paris"})]))
    provider.script("It is Lyon")

    def answer(question):
        if part == "chunks":
            return model.stream(question)
        asked = {"messages": [("user", question)]}
        if part.startswith("stream"):
            return graph.compile().stream(asked, stream_mode=part.split()[1])
        if part == "v2":
            return graph.compile().invoke(asked, version="v2")
        state = graph.compile().invoke(asked)
        last = state["messages"][-1]
        return {"messages": state["messages"], "last": last, "wrapped": {"answer": last}}.get(
            part, state
        )

    trace = await played({"function": answer}, ASKED)

    assert trace.answer == "It is Lyon"
    if part in ("state", "v2", "messages"):
        assert [(call.name, call.result) for call in trace.tool_calls] == [
            ("atlas", "Paris is in the north")
        ]


@pytest.mark.slow
async def test_langchains_structured_output_with_its_raw_reply_gives_what_was_parsed(provider):
    from langchain_openai import ChatOpenAI

    provider.script({"name": "Lyon"})
    model = ChatOpenAI(model="m", base_url=provider.url, api_key="k")
    asking = model.with_structured_output(City, include_raw=True)
    trace = await played({"function": lambda question: asking.invoke(question)}, ASKED)
    assert trace.answer == {"name": "Lyon"}


async def test_records_that_each_quote_the_question_stay_a_list():
    rows = [{"query": ASKED, "city": "Lyon"}, {"query": ASKED, "city": "Nice"}]
    assert (await returning(rows)).answer == rows


@pytest.mark.slow
async def test_a_graphs_own_state_gives_the_key_that_holds_its_answer():
    from langchain_core.documents import Document
    from langgraph.graph import StateGraph

    class State(TypedDict):
        question: str
        documents: list
        generation: str

    graph = StateGraph(State).add_node(
        "rag", lambda _: {"documents": [Document("Paris")], "generation": "Lyon"}
    )
    run = graph.set_entry_point("rag").compile().invoke

    assert (await played({"function": lambda q: run({"question": q})}, ASKED)).answer == "Lyon"


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_generator_of_an_sdks_chunks_is_joined(provider, api):
    provider.script("It is Lyon")

    def answer(question):
        with openai.OpenAI(base_url=provider.url, api_key="k") as client:
            if api == "responses":
                yield from client.responses.create(model="m", input=question, stream=True)
            else:
                asked = [{"role": "user", "content": question}]
                yield from client.chat.completions.create(model="m", messages=asked, stream=True)

    assert (await played({"function": answer}, ASKED)).answer == "It is Lyon"


@dataclasses.dataclass
class Turn:
    prompt: str
    reply: str


class Opaque:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return f"Opaque({vars(self)})"


CHAT = [{"role": "user", "content": ASKED}, {"role": "assistant", "content": "Lyon"}]


@pytest.mark.parametrize(
    "result",
    [
        CHAT,
        {"messages": CHAT},
        {"input": ASKED, "output": "Lyon"},
        {"query": ASKED, "result": "Lyon", "source_documents": ["Paris"]},
        {"output": {"message": CHAT[1]}, "stopReason": "end_turn"},
        {"model": "m", "response": "Lyon", "done": True, "context": [1, 2]},
        Turn(ASKED, "Lyon"),
        Opaque(asked=ASKED, text="Lyon"),
    ],
    ids=lambda result: repr(result)[:30],
)
async def test_a_result_that_repeats_the_question_gives_only_its_answer(result):
    assert (await returning(result)).answer == "Lyon"


@pytest.mark.parametrize(
    "result",
    [Opaque(asked=ASKED, said="Lyon"), {"question": ASKED, "docs": ["Paris"], "draft": "Lyon"}],
)
async def test_a_dump_with_the_question_and_no_known_answer_fails(result):
    trace = await returning(result)

    assert (trace.status, trace.answer) == ("failed", None)
    assert "Return the answer's text" in trace.failures[0].message


async def test_structured_output_stays_whole_but_for_the_question():
    dialogue = [{"role": "user", "content": "Where to?"}, CHAT[1]]
    for whole in ({"query": ASKED, "year": 2020}, {"text": "a", "result": "b"}, dialogue):
        assert (await returning(whole)).answer == whole
    assert (await returning({"question": ASKED, "city": "Lyon"})).answer == {"city": "Lyon"}
