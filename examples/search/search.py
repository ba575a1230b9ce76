"""Answer a question with the handbook's best sentence, found in one of two ways."""

import math
import re
from collections import Counter
from pathlib import Path

HANDBOOK = [
    (page.stem, line)
    for page in sorted(Path(__file__).with_name("handbook").glob("*.md"))
    for line in page.read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
FILLER = {"a", "an", "the", "is", "are", "in", "on", "of", "for", "to", "can", "when", "i"}


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def stems(text: str) -> set[str]:
    return {re.sub(r"(ings?|ed|es|s|e)$", "", word) for word in words(text) - FILLER}


SENTENCES_WITH = Counter(stem for _, sentence in HANDBOOK for stem in stems(sentence))


def by_shared_words(question: str) -> dict[str, str]:
    """The sentence that has the most words in common with the question."""
    page, sentence = max(HANDBOOK, key=lambda entry: len(words(question) & words(entry[1])))
    return {"answer": sentence, "page": page}


def by_rare_stems(question: str) -> dict[str, str]:
    """The same over word stems, with a rare stem counting for more than a common one."""

    def weight(entry: tuple[str, str]) -> float:
        shared = stems(question) & stems(entry[1])
        return sum(math.log(len(HANDBOOK) / SENTENCES_WITH[stem]) for stem in sorted(shared))

    page, sentence = max(HANDBOOK, key=weight)
    return {"answer": sentence, "page": page}


def right_page(item: dict) -> bool:
    """A metric of our own: the answer came from the page that the case names."""
    return item["page"] == item["source"]
