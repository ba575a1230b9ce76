"""Tell a test session of the recordings that begin. Every pytest run imports this: keep it bare."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairtrial.capture.record import Recording

# Not a context variable, since a test's threads and fixtures each have a context of their own.
listeners: list[Callable[["Recording"], None]] = []
"""The last listener is called with each recording that is not nested in another."""
