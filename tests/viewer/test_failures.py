"""The page of failures by category, and a category on its trial."""

import json

import pytest

from fairtrial import evaluate, explain
from tests.support.browser import PHONE, chromium, overflows, serious_findings, viewer, watched_page
from tests.support.failing import bot, cases, judge
from tests.support.provider import Provider

pytestmark = pytest.mark.browser

MARKED = "<b id=injected>rude</b> & more"


@pytest.fixture
def runs(project, monkeypatch):
    """Two runs that a judge has explained, and one that none has."""
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-the-loopback-provider")
    (project / "c.yaml").write_text(json.dumps(["ignored the date", "gave up", MARKED]))
    answers = [bot(range(70), range(70, 75)), bot(range(52), range(70, 75), [80]), bot(range(4))]
    runs = [evaluate(cases(90), answer, ["exact"], repeats=2) for answer in answers]
    with Provider(reply=judge) as provider:
        for run in runs[:2]:
            model = {"model": "openai/mock", "base_url": provider.url}
            explain(run, judge=model, categories="c.yaml")
    return runs


@pytest.fixture
def page(runs):
    with viewer(runs[0].store) as address, chromium() as browser:
        with watched_page(browser, address, base_url=address) as (page, faults):
            yield page
        assert faults == []


def test_from_a_category_to_its_trials_and_back(page, runs):
    page.goto(f"/runs/{runs[1].id}")
    page.get_by_role("link", name="Failures").click()
    page.get_by_text("52 of 58 failures: ignored the date").wait_for()
    assert page.locator("tbody th").all_inner_texts()[-1] == MARKED
    page.get_by_role("link", name="ignored the date").click()
    page.locator("#trials").wait_for()
    assert page.locator("#trials li").count() == 50
    assert serious_findings(page) == []
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name="Case q51").click()

    card = page.locator(".category")
    assert "It used the year 2019." in card.inner_text()
    card.get_by_role("link", name="Step 2").click()
    assert "As of 2019" in page.locator(":target").inner_text()
    page.get_by_role("link", name="repeat 1").click()
    card.get_by_text("stands for this case").wait_for()
    card.get_by_role("link", name="ignored the date").click()
    page.locator("#trials").wait_for()
    page.set_viewport_size(PHONE)
    assert not overflows(page)

    page.goto(f"/runs/{runs[1].id}/trials/60")
    assert card.count() == 0
    page.goto(f"/compare?baseline={runs[0].id}&variant={runs[1].id}")
    row = page.get_by_role("row").filter(has_text="ignored the date")
    assert row.get_by_role("cell").all_inner_texts()[1:3] == ["70", "52"]

    page.goto(f"/runs/{runs[2].id}/failures")
    page.get_by_role("link", name='answered "As of 2019').click()
    page.get_by_role("link", name="Case q3").click()
    assert "As of 2019" in card.inner_text()
