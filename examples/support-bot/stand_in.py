"""A stand-in for OpenAI's chat API, so that the example runs with no key. It is no model.

It replies with the sentence of the help pages that shares the most words with the question, or
with that sentence's whole passage if the system prompt asks for "two sentences". A word counts
as a token. Run it as `python stand_in.py [PORT]`.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[a-z0-9]{3,}", text.lower())}


def reply_to(system: str, question: str) -> str:
    found = [
        (sentence, passage)
        for passage in re.findall(r"^\[.*?\] (.*)", system, re.MULTILINE)
        for sentence in re.split(r"(?<=\.) ", passage)
    ]
    if not found:
        return "I do not know."
    sentence, passage = max(found, key=lambda pair: len(stems(pair[0]) & stems(question)))
    return passage if "two sentences" in system else sentence


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = {message["role"]: message["content"] for message in request["messages"]}
        text = reply_to(said.get("system", ""), said["user"])
        read, written = len(" ".join(said.values()).split()), len(text.split())
        message = {"role": "assistant", "content": text}
        reply = {
            "id": "stand-in",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8765), Handler) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
