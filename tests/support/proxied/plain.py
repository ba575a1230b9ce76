"""A command with no SDK, so that it starts quickly. Its argument says how it answers."""

import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

KEY = "sk-from-the-apps-own-vault-0123456789"


def ask(messages, **more):
    body = json.dumps({"model": "gpt-6.1-sol", "messages": messages, **more}).encode()
    headers = {"Authorization": f"Bearer {os.environ.get('KEY', KEY)}"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return json.load(reply)


def answer(question):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    tokens = 0
    while True:
        reply = ask(messages)
        tokens += reply["usage"]["prompt_tokens"]
        messages.append(said := reply["choices"][0]["message"])
        if not said.get("tool_calls"):
            return said["content"], tokens
        for call in said["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "sunny"})


def main(manner):
    question = sys.stdin.read()
    while manner == "stubborn":
        try:
            answer(question)
        except Exception:
            continue
        with Path("progress.txt").open("a") as file:
            file.write("x")
    try:
        text, tokens = answer(question)
    except urllib.error.HTTPError as error:
        text, tokens = f"Sorry: {error.read().decode()}", 0
    except OSError:
        text, tokens = "Sorry.", 0
    if manner == "json":
        calls = [{"name": "weather", "arguments": {"city": "Oslo"}}]
        text = json.dumps({"answer": text, "usage": {"input_tokens": tokens}, "tool_calls": calls})
    elif manner == "codex":
        item = {"id": "1", "type": "command_execution", "command": "weather", "exit_code": 0}
        events = [
            {"type": "thread.started", "thread_id": "t"},
            {"type": "turn.started"},
            {"type": "item.completed", "item": item},
            {"type": "item.completed", "item": {"id": "2", "type": "agent_message", "text": text}},
            {"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": 1}},
        ]
        text = "\n".join(map(json.dumps, events))
    elif manner == "claude":
        use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
        events = [
            {"type": "system", "subtype": "init"},
            {"type": "assistant", "message": {"id": "m1", "content": [use]}},
            {"type": "assistant", "message": {"id": "m2", "content": text}},
            {"type": "result", "result": text, "usage": {"input_tokens": tokens}},
        ]
        text = "\n".join(json.dumps(event | {"session_id": "s"}) for event in events)
    print(text)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "text")
