"""A real ACP agent, on the official library: `acp_agent.py [PID_FILE]`. Each prompt is an order."""

import asyncio
import os
import sys
from pathlib import Path

import acp
from acp import schema
from unruly import start_children

OPTIONS = [
    schema.PermissionOption(option_id=kind, name=kind, kind=kind)
    for kind in ("allow_always", "allow_once", "reject_once")
]


class Agent:
    turns = 0

    def on_connect(self, conn):
        self.client = conn

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        if os.environ.get("LOGGED_OUT"):
            raise acp.RequestError.auth_required()
        self.cwd = Path(cwd)
        return schema.NewSessionResponse(session_id="session-7")

    async def prompt(self, session_id, prompt, **_):
        self.turns += 1
        self.session = session_id
        order, _, rest = prompt[0].text.partition(" ")
        if order == "write":
            await self.write(rest)
        elif order == "crash":
            await self.say("About to go.")
            print("out of memory", file=sys.stderr, flush=True)
            os._exit(9)
        elif order == "fail":
            raise acp.RequestError.internal_error({"details": rest})
        elif order == "hang":
            await asyncio.sleep(600)
        while order == "flood":
            await self.say("and so on " * 100_000)
        await self.say("Turn ", f"{self.turns} had {len(prompt)} part(s).")
        # Running totals, in which the cache is apart from the input.
        usage = schema.Usage(
            input_tokens=10 * self.turns,
            cached_read_tokens=100 * self.turns,
            output_tokens=5 * self.turns,
            total_tokens=115 * self.turns,
        )
        return schema.PromptResponse(
            stop_reason=rest if order == "stop" else "end_turn", usage=usage
        )

    async def write(self, path):
        await self.say("Writing it.")
        await self.tell(
            schema.ToolCallStart(
                session_update="tool_call", tool_call_id="c1", title="Write a file"
            )
        )
        asked = schema.ToolCallUpdate(tool_call_id="c1", raw_input={"path": path})
        answer = await self.client.request_permission(self.session, asked, OPTIONS)
        allowed = answer.outcome.option_id == "allow_once"
        if allowed:
            (self.cwd / path).write_text("written\n")
        await self.tell(
            schema.ToolCallProgress(
                session_update="tool_call_update",
                tool_call_id="c1",
                status="completed" if allowed else "failed",
                content=[
                    schema.ContentToolCallContent(type="content", content=block(str(allowed)))
                ],
            )
        )

    async def say(self, *chunks):
        for chunk in chunks:
            await self.tell(
                schema.AgentMessageChunk(session_update="agent_message_chunk", content=block(chunk))
            )

    async def tell(self, update):
        await self.client.session_update(session_id=self.session, update=update)


def block(text):
    return schema.TextContentBlock(type="text", text=text)


if __name__ == "__main__":
    if sys.argv[1:]:
        start_children(sys.argv[1])
    print("a banner that is no message", flush=True)
    asyncio.run(acp.run_agent(Agent()))
