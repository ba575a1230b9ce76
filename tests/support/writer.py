"""Documents of numbered facts, and a scripted model that writes and checks questions on them."""

import json
import random
import re
from pathlib import Path

FACT = re.compile(r"Locker (\d+) opens with the code (\w+)\.")
FILLER = [
    "towel",
    "bench",
    "shower",
    "mirror",
    "floor",
    "door",
    "light",
    "coat",
    "shoe",
    "bag",
    "water",
    "soap",
]
UNKNOWN = "The documents do not say."


def fact(number):
    return f"Locker {number} opens with the code k{number * 7919 % 100003}."


def write_documents(folder, documents, sections=3, facts=4):
    """Write pages whose sections are long enough to be a passage each."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    numbers = iter(range(100, 10**9))
    for page in range(documents):
        parts = [
            f"## Hall {page}-{section}\n\n"
            + " ".join(fact(next(numbers)) for _ in range(facts))
            + " Staff are glad to help with anything else. "
            + " ".join(random.Random(f"{page} {section}").choices(FILLER, k=170))
            for section in range(sections)
        ]
        Path(folder, f"page{page}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def blocks(prompt, name):
    return re.findall(rf"<{name}(?:_\d+)?-\w+>\n(.*?)\n</{name}", prompt, re.DOTALL)


def is_check(prompt):
    return prompt.startswith("Check")


def written(prompt):
    """Return a question about the first fact of each passage that has not been asked about."""
    asked = set(re.findall(r"\d+", " ".join(blocks(prompt, "earlier"))))
    found = [
        next((each for each in FACT.finditer(passage) if each[1] not in asked), None)
        for passage in blocks(prompt, "passage")
    ]
    if not all(found):
        return {"question": "", "reference": "", "quotations": []}
    lockers = " and ".join(each[1] for each in found)
    reply = {"question": f"How do I get into {lockers}?"}
    reply["reference"] = " and ".join(each[2] for each in found)
    if "that they do not" in prompt:
        reply = {"question": f"How wide is {lockers}?", "reference": UNKNOWN}
    return reply | {"quotations": [each[0] for each in found]}


def reply_to(prompt):
    good = {"reason": "It holds.", "label": "good"}
    return json.dumps(good if is_check(prompt) else written(prompt))


class Scripted:
    """The same model, in the process. `change` takes the prompt and the reply, and alters it."""

    def __init__(self, change=lambda prompt, reply: reply):
        self.change = change
        self.prompts = []

    async def chat_json(self, system, user, max_tokens):
        self.prompts.append(user)
        return self.change(user, json.loads(reply_to(user)))
