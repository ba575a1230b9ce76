"""Choose what to ask about, round after round, until there are enough cases.

Each round is planned only from the outcomes of those before, and never from the order in which
replies came. So the same command makes the same requests again, and finds them in the cache.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from fairtrial.features.generate.attempt import (
    DUPLICATE,
    NOTHING_TO_ASK,
    UNUSABLE,
    Attempt,
    Draft,
    Dropped,
    Writer,
)
from fairtrial.features.generate.model import Kind
from fairtrial.features.generate.passages import Passage
from fairtrial.features.generate.wording import Questions, are_versions, letters_in
from fairtrial.runner.asking import NotCached

ATTEMPTS_A_CASE = 4
_SPARE_ATTEMPTS = 20
# After this many misses in a row, a passage gets no more questions of that kind.
_MISSES_OF_A_PASSAGE = 3
# After this many, a case of a harder kind becomes a direct one.
_MISSES_OF_A_SLOT = 4
# With this many failures and no usable reply at all, the fault is the model's or its settings'.
_HOPELESS = 12
_MOST_EARLIER = 20
_PARTNERS = 8


@dataclass(slots=True)
class _Slot:
    """A case that is wanted."""

    kind: Kind
    misses: int = 0
    draft: Draft | None = None


def kinds_in_order(count: int, shares: Mapping[Kind, float]) -> list[Kind]:
    """Return each case's kind, so that any first few of them are near the shares too."""
    given: Counter[Kind] = Counter()
    kinds = []
    for number in range(1, count + 1):
        kinds.append(max(shares, key=lambda kind: shares[kind] * number - given[kind]))
        given[kinds[-1]] += 1
    return kinds


class Rounds:
    def __init__(self, writer: Writer, kinds: list[Kind]) -> None:
        self.dropped: Counter[str] = Counter()
        self.uncached: list[Attempt] = []
        """In a dry run, the attempts that would have taken a call."""
        self.attempts_left = ATTEMPTS_A_CASE * len(kinds) + _SPARE_ATTEMPTS
        self.is_hopeless = False
        self._writer = writer
        self._passages = writer.index.passages
        self._slots = list(map(_Slot, kinds))
        self._questions = Questions()
        self._facts: set[tuple[str, ...]] = set()
        self._asked: dict[Passage, list[str]] = defaultdict(list)
        self._uses: Counter[Passage] = Counter()
        self._draws: Counter[tuple[Passage, Kind]] = Counter()
        self._misses: Counter[tuple[Passage, Kind]] = Counter()
        self._partners: dict[Passage, Passage] = {}
        self._joined: dict[Passage, Passage] = {}

    @property
    def drafts(self) -> list[Draft]:
        return [slot.draft for slot in self._slots if slot.draft]

    def group_of(self, draft: Draft) -> str:
        """Return the passage's name. Two passages that share a question count as the first."""
        return self._joined.get(draft.passages[0], draft.passages[0]).name

    async def run(self) -> None:
        session = self._writer.session
        while not (session.stopped or self.uncached) and (planned := self._plan()):
            outcomes = await self._try_all([attempt for _, attempt in planned])
            for (slot, attempt), outcome in zip(planned, outcomes, strict=True):
                if outcome is not None:
                    self._record(slot, attempt, outcome)

    def _plan(self) -> list[tuple[_Slot, Attempt]]:
        """Give each open slot a passage of its own, the least used first.

        A passage is asked about once in a round, so that the writer sees what it gave before.
        """
        order = sorted(self._passages, key=self._uses.__getitem__)
        busy: set[Passage] = set()
        waiting = {
            kind: (each for each in order if each not in busy)
            for kind in ("direct", "several-passage", "unanswerable")
        }

        def take(kind: Kind) -> tuple[Passage, ...] | None:
            for passage in waiting[kind]:
                if self._misses[passage, kind] < _MISSES_OF_A_PASSAGE:
                    if kind != "several-passage":
                        return (passage,)
                    if partner := self._partner_of(passage, busy):
                        return (passage, partner)
            return None

        planned: list[tuple[_Slot, Attempt]] = []
        for slot in self._slots:
            if slot.draft or len(planned) >= self.attempts_left:
                continue
            passages = take(slot.kind)
            if passages is None and not busy:  # No later round will have one of this kind either.
                slot.kind = "direct"
                passages = take(slot.kind)
            if passages:
                busy.update(passages)
                earlier = [asked for each in passages for asked in self._asked[each]]
                shown = tuple(dict.fromkeys(earlier))[-_MOST_EARLIER:]
                draw = self._draws[passages[0], slot.kind]
                planned.append((slot, Attempt(slot.kind, passages, shown, draw)))
        return planned

    def _partner_of(self, passage: Passage, busy: set[Passage]) -> Passage | None:
        """Return a related passage. Each has one partner at most, so that groups stay small."""
        if partner := self._partners.get(passage):
            return None if partner in busy else partner
        if len(self._partners) >= max(2, len(self._passages) // 2):
            return None
        index = self._writer.index
        for other in index.nearest(passage.shown, _PARTNERS, [passage], busy, self._partners):
            if not are_versions(passage.text, other.text):
                self._partners |= {passage: other, other: passage}
                return other
        self._misses[passage, "several-passage"] += 1
        return None

    async def _try_all(self, attempts: list[Attempt]) -> list[Draft | str | None]:
        """Return each attempt's draft, or the reason why it has none, or `None` if not made."""
        writer, session = self._writer, self._writer.session
        outcomes: list[Draft | str | None] = [None] * len(attempts)
        drafted, failed = len(self.drafts), self.dropped[UNUSABLE]

        async def work(position: int) -> None:
            nonlocal drafted, failed
            try:
                outcomes[position] = await writer.draft(attempts[position])
                drafted += 1
            except NotCached:
                self.uncached.append(attempts[position])
            except Dropped as reason:
                outcomes[position] = str(reason)
                failed += str(reason) == UNUSABLE
                if failed >= _HOPELESS and not writer.usable_replies:
                    self.is_hopeless, session.stopped = True, writer.last_error or UNUSABLE
            session.report("Writing cases", drafted, len(self._slots))

        await session.each(None, range(len(attempts)), len(attempts), work)
        return outcomes

    def _record(self, slot: _Slot, attempt: Attempt, outcome: Draft | str) -> None:
        first, tried = attempt.passages[0], (attempt.passages[0], attempt.kind)
        self.attempts_left -= 1
        self._draws[tried] += 1
        self._uses.update(attempt.passages)
        if isinstance(outcome, Draft) and not self._is_new(outcome):
            outcome = DUPLICATE
        if isinstance(outcome, Draft):
            slot.draft, self._misses[tried] = outcome, 0
            for passage in attempt.passages:
                self._asked[passage].append(outcome.question)
            if len(attempt.passages) > 1 and first not in self._joined:
                self._joined |= dict.fromkeys(attempt.passages, first)
            return
        self.dropped[outcome] += 1
        if first not in self._joined and len(attempt.passages) > 1:
            for passage in attempt.passages:
                del self._partners[passage]
        if outcome == UNUSABLE:  # That says nothing about the passage or the kind.
            return
        self._misses[tried] += _MISSES_OF_A_PASSAGE if outcome == NOTHING_TO_ASK else 1
        slot.misses += 1
        if slot.misses >= _MISSES_OF_A_SLOT:
            slot.kind = "direct"

    def _is_new(self, draft: Draft) -> bool:
        """Note a draft, unless another has its question, or its answer from the same words."""
        fact = tuple(map(letters_in, (draft.reference, *draft.quotations)))
        if (draft.kind != "unanswerable" and fact in self._facts) or not self._questions.add(
            draft.question
        ):
            return False
        self._facts.add(fact)
        return True
