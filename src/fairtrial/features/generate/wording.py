"""Compare wording in any script: find a quotation, a copied phrase or a repeated question."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# In a script with no spaces, each character counts as a word.
_WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.V1)
_IS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
# Models quote the text that a reader sees, without the addresses of links, or tags.
_MARKUP = r"\]\([^()\n]{0,500}\)|</?[a-zA-Z][^<>\n]{0,500}>|&[a-z]{2,6};"
_LETTER = regex.compile(rf"{_MARKUP}|([A-Za-z0-9]+)(?!\p{{M}})|([\p{{L}}\p{{N}}]\p{{M}}*)")
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_CLOSING = regex.compile(r"""(?:\]\([^()\n]{0,500}\))?[%+)”"»]*[.!?。！？]?""")

_SHORTEST_QUOTATION = 8
_COPIED_WORDS = 7
_COPIED_CHARACTERS = 16
_STEM = 6
_ALIKE = 0.8


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_in(text: str) -> list[str]:
    return _WORD.findall(_folded(text))


def letters_in(text: str) -> str:
    """Return only the letters and digits, in lower case."""
    return _NOT_LETTERS.sub("", _folded(text))


def terms_in(text: str) -> Iterator[str]:
    """Yield what a search goes by: the start of each word, or each pair of unspaced characters."""
    before = ""
    for word in words_in(text):
        if not word.isascii() and _IS_UNSPACED.match(word):
            yield before + word
            before = word
        else:
            yield word[:_STEM] if word.isalpha() else word
            before = ""


def find_quotation(quoted: str, passage: str) -> str | None:
    """Return the passage's own text for a quotation, or `None` if the passage does not hold it.

    Only the letters and digits must agree, since models tidy spaces, punctuation and markup.
    """
    sought, (letters, spans) = _letters_and_spans(quoted)[0], _letters_and_spans(passage)
    at = letters.find(sought)
    if at < 0 or len(sought.encode()) < _SHORTEST_QUOTATION:
        return None
    start, end = spans[at][0], spans[at + len(sought) - 1][1]
    if start and unicodedata.category(passage[start - 1]) in ("Sc", "Ps", "Pi"):
        start -= 1
    closing = _CLOSING.match(passage, end)
    return passage[start : closing.end() if closing else end]


@functools.lru_cache(maxsize=256)
def _letters_and_spans(text: str) -> tuple[str, list[tuple[int, int]]]:
    """Return the letters and digits outside markup, in lower case, and where each came from."""
    letters: list[str] = []
    spans: list[tuple[int, int]] = []
    for found in _LETTER.finditer(text):
        if found[1]:
            letters.append(found[1].lower())
            spans += pairwise(range(found.start(), found.end() + 1))
        elif found[2]:
            letters.append(_folded(found[2]))
            spans += [found.span()] * len(letters[-1])
    return "".join(letters), spans


def copied_phrase(question: str, passage: str) -> str | None:
    """Return a long run of the question's words that the passage has too, if there is one."""
    words, source = words_in(question), f" {' '.join(words_in(passage))} "
    is_unspaced = 2 * sum(bool(_IS_UNSPACED.match(word)) for word in words) > len(words)
    length = _COPIED_CHARACTERS if is_unspaced else _COPIED_WORDS
    for start in range(len(words) - length + 1):
        if f" {(phrase := ' '.join(words[start : start + length]))} " in source:
            return phrase.replace(" ", "") if is_unspaced else phrase
    return None


def are_versions(one: str, other: str) -> bool:
    """Return whether two passages are mostly the same text, as in two editions of a contract."""
    phrases, others = ({*pairwise(pairwise(words_in(text)))} for text in (one, other))
    return 2 * len(phrases & others) > min(len(phrases), len(others))


class Questions:
    """A set of questions that refuses one with the same numbers and nearly the same words."""

    def __init__(self) -> None:
        self._by_term: dict[tuple[frozenset[str], str], list[frozenset[str]]] = defaultdict(list)

    def add(self, question: str) -> bool:
        """Add a question and return `True`, unless it repeats one that is here."""
        terms = frozenset(terms_in(question)) or frozenset([question])
        numbers = frozenset(term for term in terms if any(map(str.isdigit, term)))
        # Two alike sets share one of their first terms, in any fixed order. Long terms are rarest.
        first = sorted(terms, key=lambda term: (-len(term), term))
        keys = [(numbers, term) for term in first[: len(terms) - int(_ALIKE * len(terms)) + 1]]
        for other in (other for key in keys for other in self._by_term[key]):
            if len(terms & other) >= _ALIKE * len(terms | other):
                return False
        for key in keys:
            self._by_term[key].append(terms)
        return True
