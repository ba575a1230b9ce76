"""Tell a test session of the recordings that begin. Every pytest run imports this: keep it bare."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairtrial.recording.recording import Recording

# Not a context variable, since a test's threads and fixtures each have a context of their own.
listeners: list[Callable[["Recording"], None]] = []
"""The last one hears of each recording that does not lie in another."""
