"""Search the help pages, a paragraph at a time."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


@dataclass(frozen=True)
class Passage:
    source: str
    text: str


def stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[a-z0-9]+", text.lower())}


PASSAGES = [
    Passage(page.name, " ".join(paragraph.split()))
    for page in sorted(DOCS.glob("*.md"))
    for paragraph in page.read_text(encoding="utf-8").split("\n\n")
    if not paragraph.startswith("#")
]
COUNTS = Counter(stem for passage in PASSAGES for stem in stems(passage.text))


def search(query: str, k: int = 3) -> list[Passage]:
    """Return the k passages that share the most rare words with the query."""

    def score(passage: Passage) -> float:
        shared = sorted(stems(query) & stems(passage.text))
        return sum(math.log(len(PASSAGES) / COUNTS[stem]) for stem in shared)

    return sorted(PASSAGES, key=score, reverse=True)[:k]
