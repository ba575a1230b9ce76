"""An ACP agent that calls a model, and names its tool differently from its requests."""

import asyncio

import acp
from acp import schema
from plain import answer


class Agent:
    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        text, tokens = answer(prompt[0].text)
        block = schema.TextContentBlock(type="text", text=text)
        for update in (
            schema.ToolCallStart(session_update="tool_call", tool_call_id="c", title="Look it up"),
            schema.AgentMessageChunk(session_update="agent_message_chunk", content=block),
        ):
            await self.client.session_update(session_id=session_id, update=update)
        usage = schema.Usage(input_tokens=tokens, output_tokens=1, total_tokens=tokens + 1)
        return schema.PromptResponse(stop_reason="end_turn", usage=usage)


asyncio.run(acp.run_agent(Agent()))
