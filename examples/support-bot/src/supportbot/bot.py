"""Answer a customer's question from the help pages."""

import os

from openai import OpenAI

from .retriever import search

SYSTEM = """You answer questions for Larkspur Cycles, a bike hire.
Use only the help pages below, and answer in one sentence.

{pages}"""

client = OpenAI()


def answer(question: str) -> str:
    pages = "\n".join(f"[{passage.source}] {passage.text}" for passage in search(question))
    reply = client.chat.completions.create(
        model=os.environ["SUPPORTBOT_MODEL"],
        messages=[
            {"role": "system", "content": SYSTEM.format(pages=pages)},
            {"role": "user", "content": question},
        ],
        max_completion_tokens=1000,
    )
    return reply.choices[0].message.content or ""
