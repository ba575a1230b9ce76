"""Choose the kind of sandbox that a suite's settings ask for."""

from pathlib import Path

from fairtrial.sandbox.bubblewrap import open_bubblewrap
from fairtrial.sandbox.protocol import SandboxFactory, Unconfined
from fairtrial.sandbox.settings import SandboxSettings


def open_sandbox(settings: SandboxSettings | None, folder: Path) -> SandboxFactory:
    """Check the settings, and return the function that makes each trial's sandbox.

    Paths in the settings are relative to `folder`, where a trial with no workspace runs too.
    Raises `InputError` if the sandbox cannot work here: it is never silently left out.
    """
    if settings is None:
        return lambda workspace: Unconfined(workspace or folder)
    return open_bubblewrap(settings, folder)
