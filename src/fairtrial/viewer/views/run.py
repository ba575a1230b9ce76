"""A run: its verdict, its metrics, and the grid of its cases."""

from fairtrial.store.browsing import find_cases
from fairtrial.viewer.export import run_page
from fairtrial.viewer.grid import filters_of, query_of, rows_at, sorts_of
from fairtrial.viewer.pages import as_bytes
from fairtrial.viewer.results import results_of
from fairtrial.viewer.visit import File, Page, Visit

CASES_A_PAGE = 50


def show(visit: Visit) -> Page:
    run, paging = visit.run(), visit.page(CASES_A_PAGE)
    positions = list(find_cases(run, query_of(visit, run), paging.skip, paging.size + 1))
    grid = {
        "rows": list(rows_at(run, positions[: paging.size])),
        "paging": paging,
        "more": len(positions) > paging.size,
        "sorts": sorts_of(run),
        "filters": filters_of(visit),
    }
    return Page("run.html", results_of(run) | grid)


def export(visit: Visit) -> File:
    run = visit.run()
    return File(as_bytes(run_page(run)), "text/html; charset=utf-8", f"report-{run.id}.html")
