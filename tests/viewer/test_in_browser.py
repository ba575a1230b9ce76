"""The viewer in a real Chromium. Each test also fails on a console error or an outside request."""

import json
import threading

import pytest

from fairtrial import evaluate, score
from fairtrial.core.trace import TraceBuilder
from tests.support.browser import (
    LAPTOP,
    PHONE,
    chromium,
    overflows,
    serious_findings,
    watched_page,
)

pytestmark = pytest.mark.browser


@pytest.fixture
def browser():
    # Playwright keeps an event loop running, which must not outlast the test.
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with watched_page(browser, site.address, base_url=site.address) as (page, faults):
        yield page
    assert faults == []


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def label_ten(page, key):
    for _ in range(10):
        press(page, key)
    page.get_by_text("You have labelled every item").wait_for()
    return float(page.locator(".corrected").inner_text())


def test_from_a_verdict_to_its_cause_and_a_new_case(page):
    page.goto("/")
    page.get_by_role("link", name="sums").click()
    assert page.locator(".verdict h2").inner_text().endswith("Fail")
    page.get_by_role("link", name="Failed 18").click()
    page.wait_for_url("**show=failed*")
    assert page.locator(".cases tbody tr").count() == 18

    row = page.get_by_role("row").filter(has=page.get_by_text("q4", exact=True))
    row.get_by_role("link", name="Failed").click()
    page.get_by_text("expected 5, got 105", exact=True).wait_for()
    press(page, "j")
    assert page.locator("h1").inner_text() == "Case q8"
    page.get_by_text("Save as a case").click()
    page.get_by_label("One that I write").check()
    page.get_by_label("The reference").fill("nine")
    with page.expect_download() as saving:
        page.get_by_role("button", name="Download").click()
    case = json.loads(saving.value.path().read_text())
    assert (case["input"], case["reference"]) == ("8 + 1", "nine")

    page.locator("h1").click()
    press(page, "u")
    assert "show=failed" in page.url
    page.get_by_label("Run", exact=True).get_by_role("link", name="Compare").click()
    assert page.locator(".moved ins").first.inner_text() == "105"


def test_ten_labels_by_keyboard_change_the_corrected_estimate(page, runs):
    page.goto(f"/runs/{runs.first}/labels")
    page.get_by_label("Your name").fill("Ann Lee")
    page.get_by_label("Trials").fill("10")
    with page.expect_navigation():
        page.get_by_role("button", name="Start labelling").click()
    page.keyboard.press("n")
    page.keyboard.type("far off, pf")
    page.keyboard.press("Escape")
    all_failed = label_ten(page, "f")

    press(page, "z")
    assert "9 of 10 by Ann Lee" in page.locator("main").inner_text()
    press(page, "p")
    one_passed = float(page.locator(".corrected").inner_text())
    assert all_failed < one_passed < 0.3  # As scored it is 0.9.
    page.get_by_role("link", name="the run", exact=True).click()
    assert float(page.locator(".corrected").inner_text()) == one_passed
    assert "far off, pf" in page.request.get(f"/runs/{runs.first}/labels.csv").text()


def test_a_run_in_progress_updates_itself(page, store):
    waiting, released = threading.Event(), threading.Event()

    def target(asked):
        waiting.set()
        released.wait(120)
        return asked

    cases = [{"input": "a", "reference": "a"}]
    running = threading.Thread(target=lambda: evaluate(cases, target, ["exact"], store=store))
    running.start()
    try:
        assert waiting.wait(120)
        page.goto("/")
        page.get_by_text("Running: 0 of 1").wait_for()
        page.goto("/runs/latest")
        page.get_by_text("0 of 1 trial scored").wait_for()
    finally:
        released.set()
        running.join()
    page.get_by_text("1 of 1 trial passed").wait_for()
    page.get_by_role("link", name="Passed").wait_for()
    assert page.locator("[data-live]").count() == 0


def test_a_score_leads_to_its_step_deep_in_a_long_trace(page, store):
    trace = TraceBuilder()
    for n in range(600):
        trace.tool_call("look", {"n": n}, result="seen\n" * (n % 9), is_error=n == 499)
    page.goto(f"/runs/{score([trace.build()], ['agent.tool_errors'], store=store).id}/trials/0")
    page.get_by_label("Step 500").click()
    page.wait_for_timeout(500)  # The steps around it are laid out only now, and could push it away.
    assert 0 <= page.locator(".step:target").bounding_box()["y"] < LAPTOP["height"]


def test_what_a_model_says_stays_inert(page, runs):
    for view in ("", "/trials/0", "/compare"):
        page.goto(f"/runs/{runs.markup}{view}")
        assert "<script>alert(1)</script>" in page.locator("main").inner_text()
        assert (
            page.locator("main :is(script, img, u, i, #injected, [href^=javascript])").count() == 0
        )


def test_the_exported_file_reads_from_disk_without_scripts(browser, site, runs, tmp_path):
    for run, words in ((runs.agent, "reader speaks"), (runs.markup, "alert(1)")):
        file = tmp_path / f"{run}.html"
        file.write_bytes(site.get(f"/runs/{run}/report.html").body)
        with watched_page(browser, file.as_uri(), java_script_enabled=False) as (page, faults):
            page.goto(file.as_uri())
            page.locator(".cases a").first.click()
            page.locator(".step", has_text=words).first.wait_for()
        with watched_page(browser, file.as_uri()) as (page, more_faults):
            page.goto(file.as_uri())
            page.locator(".cases a").first.click()
            assert (
                page.locator(".bar").evaluate("bar => getComputedStyle(bar).borderBottomStyle")
                == "solid"
            )
            assert page.locator("#injected, [href^=javascript]").count() == 0
            assert serious_findings(page) == []
        assert faults + more_faults == []


@pytest.mark.parametrize(("size", "scheme"), [(LAPTOP, "light"), (PHONE, "dark")])
def test_every_view_fits_and_has_no_serious_axe_finding(page, site, runs, size, scheme):
    queue = site.post(f"/runs/{runs.sums}/queues", metric="lenient", labeller="ann").url
    for place in range(1, 25):
        site.post(queue, place=place, choice="pass")
    pair = site.post(f"/runs/{runs.sums}/queues", metric="better", kind="ab", labeller="ann").url
    views = ["?show=changed", "/compare", "/leaderboard", "/slices", "/labels", "/trials/4"]
    paths = [
        *("/", "/trends?suite=nightly", f"/compare?baseline={runs.first}&variant={runs.third}"),
        *(f"/runs/{runs.sums}{view}" for view in views),
        *(f"/runs/{runs.agent}/{view}" for view in ("audit", "trials/0")),
        *(f"/runs/{runs.agent}/events?metric=agent.tool_errors", f"/runs/{runs.markup}/trials/0"),
        *(queue, pair),
    ]
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    findings = {}
    for path in paths:
        page.goto(path)
        findings[path] = serious_findings(page) + ["it scrolls sideways"] * overflows(page)
    assert {path: own for path, own in findings.items() if own} == {}
