"""The benchmark's provider: OpenAI's chat format alone, at a fraction of any client's cost.

The tests' provider does far more, and would take a core from the contenders at 512 in flight.
A base URL is `/LATENCY_MS/CONTENDER/v1`. The target's model gives the sum that it is asked for,
and the judge's passes the answer, in the form that the contender's judge expects.
"""

import asyncio
import json
import re

import uvloop
from work import JUDGE

VERDICTS = {
    "fairtrial": json.dumps({"reason": "It is right.", "label": "pass"}),
    "inspect": "It is right.\n\nGRADE: C",
    "pydantic": json.dumps({"reason": "It is right.", "pass": True, "score": 1.0}),
    "deepeval": json.dumps({"reason": "It is right.", "score": 10}),
    "promptfoo": json.dumps({"reason": "It is right.", "pass": True, "score": 1.0}),
    "floor": "pass",
}
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
ADDITION = re.compile(rb"(\d+) \+ (\d+)")


class Connection(asyncio.Protocol):
    calls = 0
    """Since `GET /calls` last asked."""

    def connection_made(self, transport):
        self.transport = transport
        self.received = b""

    def data_received(self, data):
        self.received += data
        head, blank_line, body = self.received.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not blank_line or (length and len(body) < int(length[1])):
            return
        self.received = b""
        path = head.split(b" ", 2)[1].decode()
        if path == "/calls":
            self.send(Connection.calls)
            Connection.calls = 0
            return
        Connection.calls += 1
        _, latency_ms, contender, _ = path.split("/", 3)
        reply = completion(body, contender)
        asyncio.get_running_loop().call_later(int(latency_ms) / 1000, self.send, reply)

    def send(self, value):
        body = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        if not self.transport.is_closing():
            self.transport.write(head % len(body) + body)


def completion(body, contender):
    request = json.loads(body)
    if request["model"] == JUDGE:
        text = VERDICTS[contender]
    else:
        text = str(sum(map(int, ADDITION.search(body).groups())))
    message, stop = {"role": "assistant", "content": text}, "stop"
    if tools := request.get("tools"):
        function = {"name": tools[0]["function"]["name"], "arguments": text}
        message |= {"content": None}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        stop = "tool_calls"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 2, "total_tokens": 14},
    }


async def serve():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve())
