"""Find texts that are the same or nearly so, but for numbers and words echoed from the input."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:['’]\w+)?")
_LONGEST = 2000
_ALIKE = 0.6
_FEWEST_SHARED = 2
_CANDIDATES = 300
_MOST_CLUSTERS = 20
_IN_NEARLY_ALL = 0.8


class Text(NamedTuple):
    """A text, with its words and those of them that the input did not supply."""

    text: str
    words: frozenset[str]
    own: frozenset[str]

    @property
    def plain(self) -> str:
        """Return the text without what two equal answers may differ in."""
        return " ".join(self.text.casefold().split()).rstrip(".!")


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def text_of(text: str, given: str = "") -> Text:
    """Prepare a text for comparison. `given` is the input that the text replies to."""
    text = text[:_LONGEST]
    words = frozenset(filter(_is_wording, words_in(text)))
    return Text(text, words, words.difference(words_in(given[:_LONGEST])))


def are_alike(one: Text, other: Text) -> bool:
    shared = len(one.words & other.words)
    if shared < _FEWEST_SHARED:
        return not (one.words ^ other.words) and (shared > 0 or one.text == other.text)
    apart = len(one.own - other.words) + len(other.own - one.words)
    # Two texts that only echo their inputs have no wording in common.
    has_wording = not one.own.isdisjoint(other.own) or one.words == other.words
    return has_wording and shared >= _ALIKE * (shared + apart)


def clusters_of(texts: Sequence[Text], fewest: int) -> list[list[int]]:
    """Return the indexes of each set of at least `fewest` alike texts, in time linear in them."""
    left, clusters = list(range(len(texts))), list[list[int]]()
    while len(left) >= fewest and len(clusters) < _MOST_CLUSTERS:
        # A cluster that is large enough to report has members in an even sample.
        sample = [texts[index] for index in left[:: len(left) // _CANDIDATES + 1]]
        leader = max(sample, key=lambda text: sum(are_alike(text, other) for other in sample))
        members = [index for index in left if are_alike(leader, texts[index])]
        if len(members) < fewest:
            break
        clusters.append(members)
        left = sorted(set(left).difference(members))
    return clusters


def pattern_of(texts: Sequence[Text]) -> str:
    """Return the commonest text, with an ellipsis for each stretch that the texts differ in."""
    commonest = Counter(text.text for text in texts).most_common(1)[0][0]
    counts = Counter(word for text in texts for word in set(words_in(text.text)))

    def kept(word: re.Match[str]) -> str:
        return word[0] if counts[word[0].casefold()] >= _IN_NEARLY_ALL * len(texts) else "…"

    return re.sub(r"…(\W*…)+", "…", " ".join(_WORD.sub(kept, commonest).split()))


def _is_wording(word: str) -> bool:
    return not any(map(str.isdigit, word))
