"""A small log whose counts can be worked out by eye.

    case  calls (! fails)           reward
    a     get! get update           1
    b     get get get update!       0
    c     update                    1

So 2 of 8 results are errors, 1 of those 2 is put right, and 3 of 8 calls are in a loop.
"""

import json


def conversation(task, calls, reward=1, walks=False, **more):
    """With `walks`, each call has arguments of its own."""
    messages = [{"role": "user", "content": f"Do {task}."}]
    for number, call in enumerate(calls.split()):
        function = {"name": call.rstrip("!"), "arguments": json.dumps({"n": number * walks})}
        asked = {"id": f"c{number}", "type": "function", "function": function}
        result = "Error: not found" if call.endswith("!") else "fine"
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": asked["id"], "content": result},
        ]
    messages.append({"role": "assistant", "content": f"Done with {task}."})
    return {"task_id": task, "trial": 0, "reward": reward, "traj": messages, **more}


LOG = [
    conversation("a", "get! get update"),
    conversation("b", "get get get update!", reward=0),
    conversation("c", "update"),
]
INSIGHTS = """
    ## Insight: i1 — It updates before it reads
    ## Insight: i2 — Its tone is curt
"""
