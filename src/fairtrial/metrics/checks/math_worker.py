"""Compare mathematical answers with Math-Verify, as a program of its own.

Math-Verify's time limits need signals, which work only on the main thread and cannot stop a huge
power from being worked out. This process ends itself when a comparison takes too long.
Each line of input is `[seconds, references, answer]` in LaTeX, and each line of output a boolean.
"""

import faulthandler
import json
import logging
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

_DIGITS = 6


def main() -> None:
    logging.disable()
    is_equal(["x^2"], "1.5x")  # Loads the parser, which must not count against the first answer.
    replies = sys.stdout
    # The parser prints its complaints, which would fill a pipe that nobody reads.
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        for line in sys.stdin:
            seconds, references, answer = json.loads(line)
            # Its thread needs no interpreter lock, so it fires during any calculation.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            verdict = is_equal(references, answer)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(verdict), file=replies, flush=True)


def is_equal(references: list[str], answer: str) -> bool:
    from math_verify import verify  # type: ignore[import-untyped]

    given = _parsed(answer)
    return any(
        verify(expected, given, float_rounding=_places([*expected, *given]), timeout_seconds=None)
        for expected in map(_parsed, references)
    )


def _parsed(latex: str) -> list[Any]:
    """Return the expression and its text; only the text, if it cannot be parsed as a whole."""
    from math_verify import LatexExtractionConfig, parse

    return list(
        parse(
            rf"$\boxed{{{latex}}}$",
            [LatexExtractionConfig(boxed_match_priority=0)],
            extraction_mode="first_match",
            parsing_timeout=None,
        )
    )


def _places(parsed: list[Any]) -> int:
    """Return how many decimal places must agree. At a fixed six, 1e-7 would equal 2e-7 and 0."""
    import sympy  # type: ignore[import-untyped]

    places = _DIGITS
    for each in parsed:
        if isinstance(each, sympy.Expr) and each.is_number:
            try:
                leading_zeros = -int(sympy.log(abs(each.doit().evalf()), 10).evalf())
            except (TypeError, ValueError, OverflowError):  # Zero and infinity have no digits.
                continue
            places = max(places, _DIGITS + leading_zeros)
    return places


if __name__ == "__main__":
    main()
