"""Serve a store on loopback, and drive the Chromium that is on PATH."""

import asyncio
import shutil
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from fairtrial.viewer.server import serving

_CHROMIUMS = ("chromium", "chromium-browser", "google-chrome")
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}


@contextmanager
def viewer(store):
    """The viewer in a thread of its own; gives its address, with no slash at the end."""
    started = Future()

    async def serve():
        try:
            async with serving(Path(store), port=0, page="") as address:
                stop = asyncio.Event()
                started.set_result((address, asyncio.get_running_loop(), stop))
                await stop.wait()
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    address, loop, stop = started.result()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


@contextmanager
def chromium():
    """It fails, and never skips, where there is none."""
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, _CHROMIUMS)), None)
    if path is None:
        raise RuntimeError(f"none of {', '.join(_CHROMIUMS)} is on PATH. Install Chromium.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, home, **context):
    """A page, and a list of its console errors and of its requests to anywhere but `home`.

    Such a request is stopped before it leaves the browser.
    """
    faults = []

    def admit(route):
        if route.request.url.startswith((home, "data:")):
            route.continue_()
        else:
            faults.append(f"a request to {route.request.url}")
            route.abort()

    with browser.new_context(**{"viewport": LAPTOP, **context}) as opened:
        opened.route("**/*", admit)
        page = opened.new_page()
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
        yield page, faults


def serious_findings(page):
    """What axe finds serious or critical in the page as it stands."""
    from axe_playwright_python.sync_playwright import Axe

    # Without `preload`, axe would fetch the stylesheet itself, which an exported page forbids.
    options = {"resultTypes": ["violations"], "preload": False}
    return [
        f"{violation['id']}: {node['html'][:200]} {node['failureSummary']}"
        for violation in Axe().run(page, options=options).response["violations"]
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"][:3]
    ]


def overflows(page):
    """Whether the page scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
