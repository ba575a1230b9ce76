"""Open a target from plain settings, and play a case against it."""

import asyncio
import contextlib
import sys
import time
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from fairtrial.core.case import Case, Turn
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import content_hash
from fairtrial.sandbox.registry import open_sandbox
from fairtrial.sandbox.settings import SandboxSettings
from fairtrial.targets.play import play
from fairtrial.targets.registry import open_target
from fairtrial.targets.settings import TargetSettings
from tests.support.skipping import lacking

HERE = Path(__file__).parent
PNG = b"\x89PNG not really"

_SETTINGS = TypeAdapter(TargetSettings)


def opened(settings, folder=HERE):
    return open_target(_SETTINGS.validate_python(settings), Path(folder), 4)


async def played(settings, case="hello", folder=HERE):
    """The trace, after the check that a run makes first. Text stands for a case with that input."""
    case = case if isinstance(case, Case) else Case(input=case)
    target = opened(settings, folder)
    try:
        target.check(case)
        return await play(target, case)
    finally:
        await target.aclose()


def scenario(*says, files=None, **more):
    contents = {path: text.encode() for path, text in (files or {}).items()}
    return Case(
        turns=[Turn(say=say) for say in says],
        files={path: content_hash(data) for path, data in contents.items()},
        blobs={content_hash(data): data for data in contents.values()},
        **more,
    )


def with_image(text):
    image = {"type": "image", "media_type": "image/png", "blob": content_hash(PNG)}
    content = [{"type": "text", "text": text}, image]
    return Case(input=[{"role": "user", "content": content}], blobs={content_hash(PNG): PNG})


def python(script, *arguments):
    """The command for a script in this folder."""
    return [sys.executable, str(HERE / script), *map(str, arguments)]


def model(provider, **more):
    return {"model": "openai/mock", "base_url": provider.url, **more}


def pids_in(file):
    """The processes that a test's own agent wrote down."""
    return [int(line) for line in file.read_text().split()] if file.exists() else []


def survivors(file):
    """Those of them that still run after a while. They are ended, so that a failure leaves none."""
    deadline = time.monotonic() + 10
    while (alive := list(filter(_runs, pids_in(file)))) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in alive:
        with contextlib.suppress(psutil.Error):
            psutil.Process(pid).kill()
    return alive


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.02)


def require_bubblewrap():
    try:
        open_sandbox(SandboxSettings(), HERE)
    except InputError as error:
        lacking(str(error))


def _runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
