"""The viewer filters a run's cases by how they changed."""

import pytest

from fairtrial import evaluate
from fairtrial.store.database import store_path
from tests.render.test_changes import write_shop
from tests.support.browser import (
    PHONE,
    chromium,
    overflows,
    serious_findings,
    viewer,
    watched_page,
)
from tests.support.cli import fairtrial
from tests.support.replays import numbered
from tests.viewer.conftest import Client


def cases_at(address, run, kind):
    return Client(address).get(f"/runs/{run}?show={kind}").cases


def test_cases_that_only_look_changed_have_their_own_filters(project):
    variants = {"old": lambda number: number != "0", "new": lambda number: number != "1"}
    cases = numbered(3, lambda _: {"reference": "true"})
    run = evaluate(cases, variants=variants, metrics=["exact"]).id

    with viewer(store_path(None)) as address:
        assert cases_at(address, run, "looks_broken") == ["c1"]
        assert cases_at(address, run, "looks_fixed") == ["c0"]
        assert cases_at(address, run, "broken") == []


@pytest.mark.browser
def test_from_a_verdict_to_the_broken_fixed_and_flaky_cases(project):
    write_shop(project)
    run = fairtrial("run", "--json").json["run"]
    expected = {"Broken 4": ["c1", "c2", "c3", "c4"], "Fixed 1": ["c7"], "Flaky 1": ["c9"]}

    with (
        viewer(store_path(None)) as address,
        chromium() as browser,
        watched_page(browser, address, base_url=address) as (page, faults),
    ):
        page.goto(f"/runs/{run}")
        assert page.locator(".decision").inner_text().startswith("new is worse than old")
        first = page.locator(".changes .moved").first
        assert "right 1" in first.inner_text() and "<b>wrong</b> 1" in first.inner_text()
        assert serious_findings(page) == []

        for chip, ids in expected.items():
            with page.expect_navigation():
                page.locator("#kinds").get_by_role("link", name=chip).click()
            assert page.locator(".cases tbody th code").all_inner_texts() == ids

        page.goto(f"/runs/{run}/compare")
        page.get_by_text("Two questions:").wait_for()

        page.goto(f"/runs/{run}?show=broken")
        with page.expect_navigation():
            page.locator(".cases tbody tr").first.locator(".marks a").last.click()
        with page.expect_navigation():
            page.keyboard.press("j")
        assert page.locator("h1").inner_text() == "Case c2"

        page.set_viewport_size(PHONE)
        page.goto(f"/runs/{run}")
        assert not overflows(page)
    assert faults == []
