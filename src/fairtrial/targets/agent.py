"""A model that answers one turn, calling its tools and sub-agents as often as it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fairtrial.clients.chat import ChatMessage, ChatModel, Reply, Request, Tool, ToolRequest
from fairtrial.core.errors import CallFailed, CallTimedOut, Unavailable, describe, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.formats.prompts import Prompt
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.messages import render
from fairtrial.targets.tools.box import Toolbox
from fairtrial.targets.tools.tool import ReadyTool

MAX_RESULT_CHARACTERS = 100_000

_TASK = {
    "type": "object",
    "properties": {
        "task": {
            "type": "string",
            "description": "What to do, in full: the sub-agent sees nothing of this conversation.",
        }
    },
    "required": ["task"],
}


@dataclass(frozen=True, slots=True)
class Agent:
    """An agent's prompt and tools. The main agent has no name, and alone has sub-agents."""

    system: Prompt | None
    toolbox: Toolbox
    name: str | None = None
    description: str = ""
    sub_agents: Mapping[str, "Agent"] = field(default_factory=dict)


class AgentTurn:
    """One turn's work, in which the main agent and its sub-agents share `max_steps`."""

    def __init__(
        self, client: ChatModel, model: str, conversation: Conversation, max_steps: int
    ) -> None:
        self._client = client
        self._model = model
        self._conversation = conversation
        self._trace = conversation.trace
        self._max_steps = max_steps
        self._steps = 0

    async def answer(
        self, agent: Agent, messages: list[ChatMessage], parent: str | None = None
    ) -> str:
        """Return the agent's final reply. Every message on the way is appended to `messages`."""
        tools = await agent.toolbox.open(self._conversation, reserved=agent.sub_agents)
        offered = [tool.definition for tool in tools.values()]
        for name, sub_agent in agent.sub_agents.items():
            offered.append(Tool(name, f"A sub-agent. {sub_agent.description}", _TASK))
        while True:
            reply = await self._call_model(Request(tuple(messages), tools=offered), agent, parent)
            said = self._trace.message("assistant", reply.text, agent=agent.name, parent=parent)
            messages.append(reply.as_message())
            if not reply.tool_requests:
                return reply.text
            for request in reply.tool_requests:
                is_partial = reply.stop == "cut_off" and request is reply.tool_requests[-1]
                messages.append(await self._call_tool(request, tools, agent, said, is_partial))

    async def _call_model(self, request: Request, agent: Agent, parent: str | None) -> Reply:
        if self._steps == self._max_steps:
            raise CallFailed(
                f"the agent was still calling tools after {self._max_steps} model calls, "
                "which is its `max_steps`"
            )
        self._steps += 1
        conversation, trace = self._conversation, self._trace
        started = conversation.now_ms()
        step = {"model": self._model, "agent": agent.name, "parent": parent, "start_ms": started}
        try:
            reply = await self._client.chat(request)
        except (CallFailed, CallTimedOut, Unavailable) as error:
            spent_ms = conversation.note_failed_call(error, started)
            # The provider may bill for work we never saw.
            if isinstance(error, CallTimedOut):
                trace.model_call(duration_ms=spent_ms, **step)
            elif any(failure.kind == "timeout" for failure in error.failures):
                trace.model_call(**step)
            raise
        conversation.note_retries(reply.failures)
        for failure in reply.failures:
            if failure.kind == "timeout":
                trace.model_call(**step)
        conversation.spent_ms += reply.duration_ms
        step["model"] = reply.model or self._model
        trace.model_call(usage=reply.usage, stop=reply.stop, duration_ms=reply.duration_ms, **step)
        return reply

    async def _call_tool(
        self,
        request: ToolRequest,
        tools: Mapping[str, ReadyTool],
        agent: Agent,
        said: str,
        is_partial: bool,
    ) -> ChatMessage:
        """Run a tool or sub-agent. A tool's error goes to the model; a model's ends the turn."""
        conversation = self._conversation
        started = conversation.now_ms()
        step = self._trace.tool_call(
            request.name, request.arguments, parent=said, agent=agent.name, start_ms=started
        )
        result: Any
        if is_partial:  # Its arguments can look whole: half a file, or a path without its end.
            result, failed = "the call was cut off at the token limit, and was not run", True
        elif request.name in agent.sub_agents:
            result, failed = await self._delegate(agent.sub_agents[request.name], request, step)
        else:
            try:
                result, failed = await _run(request, tools, agent, conversation), False
            except (CallFailed, CallTimedOut) as error:
                result, failed = describe(error), True
            conversation.spent_ms += conversation.now_ms() - started
        text = as_text(result)
        if len(text) > MAX_RESULT_CHARACTERS:
            left_out = len(text) - MAX_RESULT_CHARACTERS
            result = text = f"{text[:MAX_RESULT_CHARACTERS]}\n[{left_out:,} more characters]"
        duration_ms = round(conversation.now_ms() - started, 3)
        self._trace.amend(step, result=text if result is None else result, is_error=failed)
        self._trace.amend(step, duration_ms=duration_ms)
        return ChatMessage("tool", text, answers=request, is_error=failed)

    async def _delegate(self, agent: Agent, request: ToolRequest, step: str) -> tuple[Any, bool]:
        task = request.arguments.get("task") if isinstance(request.arguments, dict) else None
        if not isinstance(task, str) or not task.strip():
            return f'{request.name} needs a "task", in words', True
        messages = [ChatMessage("user", task)]
        if agent.system is not None:
            system = render(agent.system, self._conversation.case, self._conversation.input)
            messages.insert(0, ChatMessage("system", system))
            self._trace.message("system", system, agent=agent.name, parent=step)
        self._trace.message("user", task, agent=agent.name, parent=step)
        try:
            return await self.answer(agent, messages, parent=step), False
        except Exception:
            self._trace.amend(step, is_error=True)
            raise


async def _run(
    request: ToolRequest, tools: Mapping[str, ReadyTool], agent: Agent, conversation: Conversation
) -> Any:
    if request.name not in tools:
        nearest = did_you_mean(request.name, [*tools, *agent.sub_agents])
        raise CallFailed(f'there is no tool "{request.name}".{nearest}')
    if not isinstance(request.arguments, dict):
        raise CallFailed("the arguments are not a JSON object")
    return await tools[request.name].run(request.arguments, conversation)
