"""A task with a rule to be found: a scripted model, and a scripted proposer that reads reasons."""

import hashlib
import re
import zlib

from tests.support.cli import write

RULE = "Reply in capitals."
ORIGINAL = "---\nname: echo\nversion: 1\nparams: {temperature: 0}\n---\nRepeat the word.\n"
CHECKS = """
    from fairtrial import Reading

    def right(item):
        if item["answer"] == item["reference"]:
            return 1
        return Reading(0, "The house style is: Reply in capitals.")
"""


def set_up(project, provider, *, cases=50, checks=CHECKS, more="", group=None):
    rows = [
        {"id": f"c{n}", "input": f"word{n}x", "reference": f"WORD{n}X"}
        | ({"group": group(n)} if group else {})
        for n in range(cases)
    ]
    suite = (
        "name: echo\ncases: cases.jsonl\nmetrics: ['checks.py:right']\n"
        f"target: {{model: openai/mock, base_url: '{provider.url}', system: echo.md,\n"
        f"  max_retries: 0, price: {{input: 100, output: 100}}}}\n{more}"
    )
    files = {"cases.jsonl": rows, "checks.py": checks, "echo.md": ORIGINAL, "suite.yaml": suite}
    write(project, files)


def is_proposal(request):
    return "<revised>" in request.prompt


def system_of(request):
    return request.messages[0]["content"]


def words_in(requests):
    """The cases whose input or reference these requests hold anywhere."""
    found = (re.findall(r"word(\d+)x", str(each.body), re.IGNORECASE) for each in requests)
    return {f"c{number}" for numbers in found for number in numbers}


def obeys_the_rule(request):
    return request.prompt.upper() if RULE in system_of(request) else request.prompt


def tosses_a_coin(request):
    """Right half of the time, afresh for each prompt and case."""
    coin = hashlib.sha256(f"{system_of(request)}|{request.prompt}".encode()).digest()[0] % 2
    return request.prompt.upper() if coin else request.prompt


def learns_from_reasons(request):
    """It knows no rule of its own: it copies out what the reasons call the house style."""
    template = re.search(r"<template>\n(.*)\n</template>", request.prompt, re.DOTALL)[1]
    rules = set(re.findall(r'house style is: ([^"]*)"', request.prompt))
    return f"<revised>{' '.join([template, *sorted(rules)])}</revised>"


def rewords(request):
    return f"<revised>Repeat the word. Note {zlib.crc32(request.prompt.encode())}.</revised>"


def scripted(model=obeys_the_rule, proposer=learns_from_reasons):
    return lambda request: (proposer if is_proposal(request) else model)(request)
