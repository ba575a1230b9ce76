import asyncio
from xml.etree import ElementTree

from fairtrial import compare, evaluate

MARKUP = '<img src=x onerror="alert(1)"></div> & $5 or $6'


def test_a_run_draws_itself_as_html_in_which_a_models_text_stays_text(project):
    async def cell():
        variants = {"plain": str, "<b>": lambda question: MARKUP}
        return evaluate(
            [{"id": "<i>", "input": "a", "reference": "a"}], None, ["exact"], variants=variants
        )

    run = asyncio.run(cell())
    page = ElementTree.fromstring(run._repr_html_())

    assert MARKUP in "".join(page.itertext()) and run.id in "".join(page.itertext())
    assert not {"img", "b", "i"} & {each.tag for each in page.iter()}
    assert "1.000" in [each.text for each in page.iter("td")]
    assert "mathjax_ignore" in page.get("class")
    assert ElementTree.fromstring(compare(run)._repr_html_()).find(".//table") is not None
