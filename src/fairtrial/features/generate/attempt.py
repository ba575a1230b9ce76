"""Try for one case: a call that writes it, checks by code, and a second call that checks it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from fairtrial.core.errors import JudgeError, Unavailable
from fairtrial.core.jsontext import content_hash, encodable, to_json
from fairtrial.features.generate.model import Kind
from fairtrial.features.generate.passages import Index, Passage
from fairtrial.features.generate.wording import copied_phrase, find_quotation, letters_in
from fairtrial.metrics.ask import Reasoned
from fairtrial.render.blocks import cell
from fairtrial.runner.asking import Session
from fairtrial.store.replies import StoredReplies

T = TypeVar("T")

UNUSABLE = "the reply could not be used"
NOTHING_TO_ASK = "the passage had nothing more to ask about"
DUPLICATE = "it repeated another question"
_NOT_FOUND = "its quotation was not in the source"
_COPIED = "it copied the passage's words"
_REASONS = {
    "not_answered": "the passage did not answer it",
    "answered": "it was meant to be unanswerable, but had an answer",
    "one_is_enough": "it was meant to need two passages, but one was enough",
    "two_questions": "it was two questions in one",
    "unclear": "it made no sense without the passage",
    "wrong_language": "it was in another language",
    "contradicted": "another passage gave a different answer",
    "repeat": DUPLICATE,
}

PROMPTS = (Path(__file__).with_name("write.md"), Path(__file__).with_name("check.md"))
SEARCHED = 6
"""How many more passages are read to see that an unanswerable question has no answer."""
RIVALS = 4
"""How many are read to see whether they answer any other question too, or differently."""
_READ_WHOLE = 12_000


class Written(BaseModel):
    question: str
    reference: str
    quotations: list[str]


class Checked(Reasoned):
    label: Literal[
        "not_answered",
        "answered",
        "one_is_enough",
        "two_questions",
        "unclear",
        "wrong_language",
        "contradicted",
        "repeat",
        "good",
    ]
    also_answer: list[int] = Field(default_factory=list)


class Attempt(NamedTuple):
    kind: Kind
    passages: tuple[Passage, ...]
    earlier: tuple[str, ...]
    """The questions that were kept from these passages."""
    draw: int
    """How often the first passage was tried for this kind, which keeps requests distinct."""


class Draft(NamedTuple):
    """A question that passed every check but the one against all other questions."""

    kind: Kind
    passages: tuple[Passage, ...]
    question: str
    reference: str
    quotations: tuple[str, ...]
    also_in: tuple[Passage, ...] = ()
    """Other passages that give the same answer. A retriever that finds one has not missed."""


class Dropped(Exception):
    """An attempt gave no case. The message is the reason, as the summary counts it."""


@dataclass(slots=True)
class Writer:
    session: Session
    index: Index
    instructions: str
    last_error: str = ""
    usable_replies: int = 0

    async def draft(self, attempt: Attempt) -> Draft:
        """Return the attempt's case, or raise `Dropped`."""
        kind, passages, earlier, _ = attempt
        material: dict[str, Any] = {"passage": [each.shown for each in passages]}
        material["earlier"] = earlier or None
        written = await self._ask(
            PROMPTS[0], Written, attempt, material, lambda reply: _quotations(reply, passages)
        )
        if not (question := _tidy(written.question)):
            raise Dropped(NOTHING_TO_ASK)
        draft = Draft(
            kind, passages, question, _tidy(written.reference), _quotations(written, passages)
        )
        rivals = []
        if kind == "unanswerable":
            material["passage"] = [each.shown for each in (*passages, *self._others(draft))]
        else:
            rivals = self.index.nearest(f"{question} {draft.reference}", RIVALS, passages)
        material |= {"question": question, "reference": draft.reference}
        material["other"] = [each.shown for each in rivals] or None
        checked = await self._ask(PROMPTS[1], Checked, attempt, material)
        if checked.label != "good":
            raise Dropped(_REASONS[checked.label])
        also = (each for number, each in enumerate(rivals, 1) if number in checked.also_answer)
        return draft._replace(also_in=tuple(also))

    def forget_failures(self) -> None:
        """Let the next invocation ask again whatever got no usable reply in this one."""
        self._remember(self._key("epoch"), self._recall(self._key("epoch")) + "+")

    def _others(self, draft: Draft) -> list[Passage]:
        if self.index.characters <= _READ_WHOLE:
            return [each for each in self.index.passages if each not in draft.passages]
        return self.index.nearest(draft.question, SEARCHED, draft.passages)

    async def _ask(
        self,
        prompt: Path,
        schema: type[T],
        attempt: Attempt,
        material: dict[str, Any],
        check: Callable[[T], object] | None = None,
    ) -> T:
        """Ask the model, or raise `Dropped` if the reply and its retry are both unusable.

        The cache keeps only usable replies, so a failure is noted beside them. Otherwise a resumed
        invocation would pay for it again, and might then take another path and pay for that too.
        """
        told = {"kind": attempt.kind, "instructions": self.instructions}
        key = self._key(self._recall(self._key("epoch")), prompt.name, material, told, attempt.draw)
        if reason := self._recall(key):
            raise Dropped(reason)
        try:
            reply = await self.session.ask(prompt, schema, material, told, check, attempt.draw)
        except JudgeError as error:
            if isinstance(error, Unavailable):
                raise
            self.last_error = str(error)
            reason = next((each for each in (_NOT_FOUND, _COPIED) if each in str(error)), UNUSABLE)
            self._remember(key, reason)
            raise Dropped(reason) from None
        self.usable_replies += 1
        return reply

    def _key(self, *parts: Any) -> str:
        ctx = self.session.ctx
        identity = [ctx.cache_scope, ctx.cache_scope and ctx.client.fingerprint]
        return content_hash(encodable(to_json([identity, parts])).encode())

    def _recall(self, key: str) -> str:
        return (self._notes and self._notes.get(key)) or ""

    def _remember(self, key: str, note: str) -> None:
        if self._notes:
            self._notes.note(key, note)

    @property
    def _notes(self) -> StoredReplies | None:
        return self.session.replies if self.session.ctx.cache_scope else None


def _tidy(text: str) -> str:
    return encodable("".join(c for c in text.strip() if c >= " " or c in "\n\t"))


def _quotations(reply: Written, passages: tuple[Passage, ...]) -> tuple[str, ...]:
    """Return each passage's quotation, or raise `ValueError` to tell the model what is wrong."""
    question, reference = _tidy(reply.question), _tidy(reply.reference)
    if not question:
        return ()
    if not letters_in(question) or not letters_in(reference):
        raise ValueError("the question or the reference has no words")
    if cell(question) != question or cell(reference) != reference:
        raise ValueError("a spreadsheet would run it as a formula. Start each text with a word")
    found = []
    for number, passage in enumerate(passages, 1):
        if phrase := copied_phrase(question, passage.text):
            raise ValueError(f'{_COPIED}, "{phrase}". Word the question as a user would')
        quoted = (find_quotation(_tidy(each), passage.text) for each in reply.quotations)
        if (quotation := next(filter(None, quoted), None)) is None:
            raise ValueError(f"{_NOT_FOUND}. Copy one unbroken stretch of passage {number} exactly")
        found.append(quotation)
    return tuple(found)
