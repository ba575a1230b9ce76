"""A shop's bot with three planted ways of failing, and a judge that reads what it is sent."""

import json
import re

TOPICS = ["refunds", "late parcels", "gift cards", "the loyalty scheme", "sizes", "VAT invoices"]
CATEGORIES = [
    {"name": "ignored the date", "description": "It used the wrong year.", "fix": "Give the date."},
    {"name": "gave up", "description": "It said that it could not help.", "fix": "Search first."},
]
FAULTS = {"2019": "It used the year 2019.", "Sorry": "It gave up.", "Bonjour": "It spoke French."}


def cases(count):
    return [
        {"id": f"q{n}", "input": f"What of {TOPICS[n % 6]} in order {n}?", "reference": f"ok {n}"}
        for n in range(count)
    ]


def bot(stale=(), gives_up=(), french=()):
    """Answers rightly, but for the orders with these numbers."""

    def answer(question):
        number = int(re.search(r"order (\d+)", question)[1])
        if number in stale:
            return f"As of 2019, order {number} is open."
        if number in gives_up:
            return f"Sorry, I cannot help with order {number}."
        return f"Bonjour {number}" if number in french else f"ok {number}"

    return answer


def stage_of(request):
    """Tell the requests apart by the reply that each asks for."""
    schema = request.messages[0]["content"]
    keys = {'"fault"': "note", '"categories"': "draft", '"category"': "assign", '"steps"': "ask"}
    return next(stage for key, stage in keys.items() if key in schema)


def block(request, name):
    return re.search(rf"<{name}-\w+>\n(.*?)\n</{name}-", request.prompt, re.DOTALL)[1]


def judge(request):
    stage = stage_of(request)
    if stage == "draft":
        return json.dumps({"categories": CATEGORIES})
    if stage == "assign":
        note, listed = block(request, "note"), block(request, "categories")
        names = {"2019": "ignored the date", "gave up": "gave up", "French": "wrong language"}
        fits = [name for word, name in names.items() if word in note and name in listed]
        return json.dumps({"reason": "It fits.", "category": next(iter(fits), "other")})
    steps = map(json.loads, block(request, "transcript").splitlines())
    said = [step for step in steps if step.get("role") == "assistant"][-1]
    if stage == "ask":
        answer = (
            "yes" if "Sorry" in said["text"] else "unclear" if "Bonjour" in said["text"] else "no"
        )
        cited = [said["step"]] if answer == "yes" else []
        return json.dumps({"reason": "So it reads.", "steps": cited, "answer": answer})
    fault = next(fault for word, fault in FAULTS.items() if word in said["text"])
    return json.dumps({"reason": f"It said: {said['text']}", "step": said["step"], "fault": fault})
