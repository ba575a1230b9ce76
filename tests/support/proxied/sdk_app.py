"""An ordinary app on OpenAI's SDK, or on Anthropic's with streaming if the question says so."""

import sys

question = sys.stdin.read()
messages = [{"role": "user", "content": question}]

if "anthropic" in question:
    from anthropic import Anthropic

    client = Anthropic()
    while True:
        with client.messages.stream(
            model="claude-haiku-4-5", max_tokens=99, messages=messages
        ) as s:
            reply = s.get_final_message()
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            break
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "sunny"} for c in calls]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
    print(reply.content[-1].text)
else:
    from openai import OpenAI

    client = OpenAI()
    while True:
        reply = client.chat.completions.create(model="gpt-6.1-sol", messages=messages)
        messages.append(said := reply.choices[0].message)
        if not said.tool_calls:
            break
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
            for call in said.tool_calls
        ]
    print(said.content)
