"""Cut documents into passages, put those in an order that spreads, and search them."""

import heapq
import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from fairtrial.core.jsontext import fingerprint
from fairtrial.core.secrets import redact
from fairtrial.features.generate.documents import Document
from fairtrial.features.generate.wording import letters_in, terms_in

# In characters. A small set of documents is cut finer, since each passage is one unit of evidence.
_SIZES = (1500, 600, 200)
_ENOUGH_PASSAGES = 30
_FEWEST_LETTERS = 20
# Where to cut, best first: between paragraphs, sentences, lines and words.
_BREAKS = tuple(
    map(re.compile, (r"\n\s*\n", r"[.!?:;][ \t]*\n", r"[.!?]\s|[。！？।؟]", r"\n", r"\s"))
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_GOLDEN = (math.sqrt(5) - 1) / 2
# These bound the work of one search, however many passages there are.
_MOST_TERMS = 40
_MOST_POSTINGS = 400
_SAMPLED = 50


@dataclass(eq=False, slots=True)
class Passage:
    source: str
    number: int
    """Its place in its document, from 1."""
    section: str
    """The document's title and the headings above the passage."""
    text: str
    copies: list[str] = field(default_factory=list)
    """The other documents that have the same text under the same headings."""

    @property
    def name(self) -> str:
        return f"{self.source}#{self.number}"

    @property
    def shown(self) -> str:
        """Return the passage as a model is shown it."""
        return f"[{' > '.join(filter(None, (self.source, self.section)))}]\n{self.text}"


def passages_of(documents: Sequence[Document]) -> list[Passage]:
    """Return each distinct passage, in the order in which to ask about them.

    Every document comes once before any comes twice. After that each comes in proportion to its
    length, and the passages taken from one are evenly spaced in it.
    """
    for size in _SIZES:
        by_text: dict[str, Passage] = {}
        by_document: dict[str, list[Passage]] = defaultdict(list)
        for passage in (each for document in documents for each in _cut(document, size)):
            if len(letters := letters_in(passage.text)) < _FEWEST_LETTERS:
                continue
            if (first := by_text.setdefault(letters, passage)) is passage:
                by_document[passage.source].append(passage)
            elif passage.section == first.section:  # Under another product's name it is no copy.
                first.copies.append(passage.source)
        if len(by_text) >= _ENOUGH_PASSAGES:
            break
    ranked = []
    for source, passages in by_document.items():
        start = int(fingerprint(source)[:8], 16) / 16**8
        spaced = sorted(passages, key=lambda each: (start + each.number * _GOLDEN) % 1)
        ranked += [((turn / len(spaced), start), each) for turn, each in enumerate(spaced)]
    return [passage for _, passage in sorted(ranked, key=lambda pair: pair[0])]


def _cut(document: Document, size: int) -> Iterator[Passage]:
    text, headings, title = document.content
    text = _CONTROLS.sub(" ", text).rstrip()
    offsets = [heading.offset for heading in headings]
    trail: dict[int, str] = {0: title}
    start = number = passed = 0
    while start < len(text):
        end = _end_of_passage(text, start, size, offsets)
        while passed < len(headings) and offsets[passed] <= start:
            _, level, name = headings[passed]
            trail = {depth: above for depth, above in trail.items() if depth < level}
            trail[level] = name
            passed += 1
        if part := text[start:end].strip():
            number += 1
            section = " > ".join(dict.fromkeys(name[:200] for name in trail.values() if name))
            yield Passage(document.name, number, redact(section), redact(part))
        start = end


def _end_of_passage(text: str, start: int, size: int, headings: Sequence[int]) -> int:
    shortest, longest = start + size // 3, start + size
    if len(text) <= longest + size // 3:
        return len(text)
    last = bisect_right(headings, longest) - 1
    if last >= 0 and headings[last] >= shortest:
        return headings[last]
    # A long paragraph may run over, which is better than cutting a small passage mid-sentence.
    for kind in _BREAKS:
        if ends := [found.end() for found in kind.finditer(text, shortest, longest)]:
            return ends[-1]
        if found := kind.search(text, longest, longest + max(size // 3, 300)):
            return found.end()
    return longest


class Index:
    """Finds the passages that share the most rare words with a text."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages
        self.characters = sum(len(passage.text) for passage in passages)
        self._postings: dict[str, list[int]] = defaultdict(list)
        self._weights = []
        for position, passage in enumerate(passages):
            terms = set(terms_in(passage.shown))
            self._weights.append((len(terms) + 50) ** -0.3)
            for term in terms:
                self._postings[term].append(position)

    def nearest(self, text: str, most: int, *but: Container[Passage]) -> list[Passage]:
        """Return up to `most` passages, best first, leaving out those in any of `but`."""

        def is_wanted(position: int) -> bool:
            return not any(self.passages[position] in left_out for left_out in but)

        postings = [
            found
            for term in dict.fromkeys(terms_in(text))
            if (found := self._postings.get(term)) and (len(found) > 1 or is_wanted(found[0]))
        ]
        scores: dict[int, float] = defaultdict(float)
        # A common word is sampled. Each text gets its own sample, or the same passages would win.
        start = int(fingerprint(text)[:8], 16)
        for found in heapq.nsmallest(_MOST_TERMS, postings, key=len):
            rarity = math.log(1 + len(self.passages) / len(found))
            step = 1 if len(found) <= _MOST_POSTINGS else len(found) // _SAMPLED
            for position in found[start % step :: step]:
                scores[position] += rarity * self._weights[position]
        ranked = filter(is_wanted, sorted(scores, key=scores.__getitem__, reverse=True))
        return [self.passages[position] for position in islice(ranked, most)]


def gold_names(documents: Sequence[Document]) -> dict[str, str]:
    """Return each document's id for `gold`: `**/` and the shortest end of its path that is unique.

    That matches a retriever's name for the file, whatever folder the retriever counts from.
    """

    def endings(document: Document) -> list[str]:
        parts = (document.path.parts[-document.name.count("/") - 2], *document.name.split("/"))
        return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]

    counts = Counter(ending for document in documents for ending in endings(document))
    return {
        each.name: "**/" + next((end for end in endings(each) if counts[end] == 1), each.name)
        for each in documents
    }
