"""Ordinary apps on three frameworks, with agents made at import. None knows of Fairtrial."""

import agents
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

SYSTEM = "You track orders."


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"order {order} is in Oslo"


pydantic_gpt = pydantic_ai.Agent("openai:gpt-4o-mini", instructions=SYSTEM, tools=[lookup])
pydantic_claude = pydantic_ai.Agent(
    "anthropic:claude-haiku-4-5", instructions=SYSTEM, tools=[lookup]
)


async def pydantic_openai(question):
    return (await pydantic_gpt.run(question)).output


async def pydantic_anthropic_streamed(question):
    async with pydantic_claude.run_stream(question) as result:
        return await result.get_output()


agent = agents.Agent(
    name="Orders", model="gpt-4o-mini", instructions=SYSTEM, tools=[agents.function_tool(lookup)]
)


async def openai_agents(question):
    return (await agents.Runner.run(agent, question)).final_output


async def openai_agents_streamed(question):
    result = agents.Runner.run_streamed(agent, question)
    async for _ in result.stream_events():
        pass
    return result.final_output


def graph_on(model):
    model = model.bind_tools([lookup])

    def think(state):
        return {"messages": [model.invoke([("system", SYSTEM), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([lookup]))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    return graph.add_edge("tools", "think").compile()


gpt_graph = graph_on(ChatOpenAI(model="gpt-4o-mini"))
claude_graph = graph_on(ChatAnthropic(model="claude-haiku-4-5", streaming=True))


def langgraph_openai(question):
    return gpt_graph.invoke({"messages": [("user", question)]})["messages"][-1].text


async def langgraph_anthropic_streamed(question):
    return (await claude_graph.ainvoke({"messages": [("user", question)]}))["messages"][-1].text
