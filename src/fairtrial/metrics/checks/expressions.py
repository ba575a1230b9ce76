"""Whether an answer is mathematically equal to the reference."""

import atexit
import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
import unicodedata
from pathlib import Path
from typing import Any

from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import CallFailed, CallTimedOut, missing_extra
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.final_answers import RETRACTION, last_marked, without_citations
from fairtrial.metrics.checks.matching import NO_REFERENCE, acceptable, any_of, plain, shown
from fairtrial.metrics.checks.quantities import SCALES, plain_powers
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

LIMIT_SECONDS = 10.0

_DELIMITED = r"\$\$(.+?)\$\$|\\\[((?:(?!\\\[).)+?)\\\]|\\\(((?:(?!\\\().)+?)\\\)"
_DELIMITED += r"|(?<![\\\w])\$(?! )([^$\n]+?)(?<![\\ ])\$(?!\d)"
_SPACED_DOLLARS = r"(?<!\S)\$ ([^$\n]*[\\^][^$\n]*) \$"
_COMMAND = r"\\(?:text\w*|mathrm|mbox|operatorname|begin|end)\{[^{}]*\}|\\[A-Za-z]+|\\."
# What is not mathematics: the end of a sentence, and a word that stands between spaces.
_PROSE = (
    r"[.!?:;](?=\s|\Z)|\n|[^\W\d_πθα-ω]{4,}|[\u3000-\ud7ff\uff00-\uffef]"
    r"|(?<![\w^])(?!(?:or|and|not|sin|cos|tan|log|ln|exp|pi)\b)[^\W\d_]{2,3}(?![\w^])"
    r"|\b[aAI](?= [a-z]{2})|'[a-z]+\b"
)
_TOKEN = re.compile(
    rf"(?s:{_DELIMITED})|{_SPACED_DOLLARS}|{_COMMAND}|sqrt|(?P<prose>{_PROSE})",
)
_EDGES = re.compile(r"\A(?:[\s*_`\",=)]|and\b|or\b)+|(?:[\s*_`\",(]|\band|\bor){1,9}\Z")
_HAS_A_VALUE = re.compile(r"[\d\\^=<>]|\A[A-Za-z]\Z|\w ?[+/] ?\w")
_SCALED = re.compile(rf"(?<=\d) ?(?:\\text\{{ ?)?({'|'.join(SCALES)})\b\}}?", re.IGNORECASE)
_GROUPED = re.compile(
    r"(?<![\d.])[1-9]\d{0,2}(?:(?:[ \u00a0\u2009\u202f]|\\,|\{,\}|,\\! ?)\d{3})+(?!\d)"
)
# Currency signs, a chat template's tokens, HTML's tags, and GSM8K's notes for a calculator.
_NOT_MATHEMATICS = re.compile(r"\\\$|[€£¥₹]|<\|\w+\|>|</?(?:b|i|p|br|em|strong)>|<<[^<>\n]*>>")
_ROOT = re.compile(r"(?:√|(?<!\\)\bsqrt|(?<=\d)sqrt) ?(?:\(([^()]*)\)|([\d.]+|\w))")
_POWER = re.compile(r"(?<=[\w)])(?:\^|\*\*)(?:\(([^()]*)\)|(-?\d+(?:\.\d+)?))")
_EXPONENT = re.compile(r"(?<=\d)[eE]([-+]?\d+)\b")
_FRACTION = re.compile("[¼-¾⅐-⅞]")
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm ", "∪": r"\cup ", "°": r"^\circ "}
)


def _check() -> None:
    if importlib.util.find_spec("math_verify") is None:
        raise missing_extra("the metric `math`", "math")


@metric(needs=("answer", "reference"), check=_check)
async def math(item: Item, ctx: EvalContext) -> float | None:
    r"""Whether the answer's final expression equals the reference, or one of a list of references.

    It compares fractions, roots, formulas, equations, inequalities, intervals, sets, tuples and
    matrices, in LaTeX or plain text, with Math-Verify, which the extra `math` installs.
    `\frac{\sqrt{2}}{2}` equals `1/\sqrt{2}`, and a decimal must agree to six places.

    The final expression is the one that is marked, by `\boxed{}`, `####`, `A:` or `The answer is`,
    or else the last. A comparison that takes more than ten seconds is an error.

    Example:
        metrics: [math]
    """
    references = acceptable(item.get("reference"))
    if not references:
        return not_applicable(NO_REFERENCE)
    _check()
    if not (given := _final_expression(item.get("answer"))):
        return Reading(0, "the answer is empty")
    expected = [_reference(one) for one in references]
    if given in expected or await in_thread(lambda: _WORKER.is_equal(expected, given)):
        return 1.0
    return Reading(0, f"expected {any_of(expected)}, got {shown(given)}")


def _reference(value: Any) -> str:
    """Return a reference's mathematics: the whole text, unless a mark or delimiters select part."""
    text = _as_latex(plain(value))
    has_prose = re.search(r"(?<![\\{\w])[^\W\d_]{2,} +[^\W\d_]{2,}\b(?![^{]*\})", text)
    if last_marked(text) or has_prose or re.search(_DELIMITED, text, re.DOTALL):
        return _final_expression(value)
    return text.removesuffix(".")


def _final_expression(value: Any) -> str:
    text = _as_latex(plain(value))
    if marked := last_marked(text):
        if marked.is_enclosed:
            return re.sub(r"(?<!\\)\$", "", marked.text)
        rest = f"{marked.text}\n{marked.after}"
        stated = next(iter(_expressions(rest)), None)
        if stated and stated[0] < 3 and not RETRACTION.search(rest):
            return stated[1]
    found = [expression for _, expression in _expressions(without_citations(text))]
    if not found or re.fullmatch(r"\d+!", text):
        return text.removesuffix(".")
    # A lone letter is usually a remark, as in "for all $n$".
    return next((each for each in reversed(found) if not each.isalpha()), found[-1])


def _expressions(text: str) -> list[tuple[int, str]]:
    """Return each stretch of mathematics between words, without delimiters, and where it starts."""
    found, parts, start, position = [], [], 0, 0
    is_delimited = False
    for token in (*_TOKEN.finditer(text), None):
        parts.append(text[position : token.start() if token else None])
        position = token.end() if token else len(text)
        if token and not token["prose"]:
            inside = next(filter(None, token.groups()), None)
            is_delimited |= bool(inside)
            parts.append(inside or token[0])
            continue
        stretch = _EDGES.sub("", "".join(parts)).removesuffix(".")
        if stretch and (is_delimited or _HAS_A_VALUE.search(stretch)):
            found.append((start, re.sub(r"(?<!\\)\$", "", stretch).strip()))
        parts, start, is_delimited = [], position, False
    return found


def _as_latex(text: str) -> str:
    """Rewrite the plain ways of writing that Math-Verify would drop or misread."""
    text = _GROUPED.sub(lambda found: re.sub(r"\D", "", found[0]), _NOT_MATHEMATICS.sub("", text))
    text = _SCALED.sub(lambda found: rf" \times {SCALES[found[1].casefold()]}", text)
    text = _ROOT.sub(lambda found: rf"\sqrt{{{found[1] or found[2]}}}", text)
    text = _POWER.sub(lambda found: f"^{{{found[1] or found[2]}}}", text)
    text = _EXPONENT.sub(r" \\times 10^{\1}", text)
    text = re.sub(
        r"(?<![\\A-Za-z])pi\b", r"\\pi ", re.sub(r" ?\b(?:per ?cent(?:age)?|pct)\b", r"\\%", text)
    )
    text = _FRACTION.sub(
        lambda found: r"\frac{{{}}}{{{}}}".format(
            *unicodedata.normalize("NFKD", found[0]).split("⁄")
        ),
        text,
    )
    return plain_powers(text).translate(_SIGNS).strip()


class _Worker:
    """The one process that compares expressions, started on first use and after a timeout."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._started_by: int | None = None

    def is_equal(self, references: list[str], answer: str) -> bool:
        with self._lock:
            process = self._running()
            assert process.stdin is not None
            assert process.stdout is not None
            with contextlib.suppress(OSError):
                print(
                    json.dumps([LIMIT_SECONDS, references, answer]), file=process.stdin, flush=True
                )
            if reply := process.stdout.readline():
                return bool(json.loads(reply))
            assert process.stderr is not None
            said = process.stderr.read().strip().rpartition("\n")[2]
            self.close()
        if said or process.returncode != 1:
            raise CallFailed(f"Math-Verify ended on {shown(answer)}: {said or process.returncode}")
        raise CallTimedOut(f"{shown(answer)} could not be compared in {LIMIT_SECONDS:g}s")

    def close(self) -> None:
        if self._process is not None and self._started_by == os.getpid():
            with contextlib.suppress(OSError), self._process as process:
                process.kill()
        self._process = None

    def _running(self) -> "subprocess.Popen[str]":
        if self._started_by is None:
            atexit.register(self.close)
        if self._started_by != os.getpid() or not self._process or self._process.poll() is not None:
            self.close()
            self._started_by = os.getpid()
            self._process = subprocess.Popen(
                # With -P, this folder's numbers.py does not hide Python's.
                [sys.executable, "-P", "-W", "ignore", Path(__file__).with_name("math_worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,  # So that Ctrl-C lets the scores in flight finish.
            )
        return self._process


_WORKER = _Worker()
