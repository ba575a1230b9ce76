import inspect
import sqlite3
import sys
from types import SimpleNamespace

import pytest

from fairtrial import InputError, evaluate
from fairtrial.core.usercode import load_object
from fairtrial.targets.documents import documents_in, keys_for_metrics
from tests.support.cli import write

RETRIEVER = """
    import asyncio, functools, time

    def found(query):
        time.sleep(0.002)
        return [{"source": f"docs/{query}.md", "text": f"All about {query}."}]

    def search(query, k=3):
        return found(query)

    async def asearch(query):
        await asyncio.sleep(0.002)
        return found(query)

    def stream(query):
        yield from found(query)

    async def astream(query):
        yield found(query)[0]

    @functools.lru_cache
    def cached(query):
        return found(query)

    def retrying(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)
        return wrapper

    @retrying
    def decorated(query):
        return found(query)

    def recursive(query):
        return found(query) if query.islower() else recursive(query.lower())

    class Tool:
        def __init__(self, function):
            self.invoke = lambda query: function(query)

    @Tool
    def tool(query):
        return found(query)

    class Store:
        def search(self, query):
            return found(query)

        __call__ = search

        @functools.cache
        def remembered(self, query):
            return found(query)

    store, other = Store(), Store()
"""
IMPORTS = """
from concurrent.futures import ThreadPoolExecutor
import asyncio, threading
from . import retriever
from .retriever import *
from .retriever import search as renamed
POOL, TOOLS = ThreadPoolExecutor(2), {"find": store.search}
"""


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def run(project, name, body, *, imports=IMPORTS, cases=12, metrics=(), **settings):
    kind = "async def" if "await" in body or "async" in body else "def"
    bot = f"{imports}\n{kind} answer(q):\n    {body}\n    return 'ok'"
    write(
        project, {"src/kb/__init__.py": "", "src/kb/retriever.py": RETRIEVER, "src/kb/bot.py": bot}
    )
    target = {"function": "kb.bot:answer", "contexts": f"src/kb/retriever.py:{name}", **settings}
    rows = [{"input": f"q{n}", "gold": [f"q{n}.md"]} for n in range(cases)]
    return evaluate(rows, target, ["retrieval.mrr", *metrics], repeats=2)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("search", "retriever.search(q).clear()"),
        ("search", "renamed(query=q)"),
        ("search", "POOL.submit(search, q).result()"),
        ("search", "t = threading.Thread(target=search, args=[q]); t.start(); t.join()"),
        ("search", "await asyncio.get_running_loop().run_in_executor(None, search, q)"),
        ("asearch", "assert asyncio.iscoroutinefunction(asearch); await asearch(q)"),
        ("stream", "assert len(list(stream(q))) == 1"),
        ("astream", "[each async for each in astream(q)]"),
        ("cached", "cached(q); cached.cache_info()"),
        ("decorated", "decorated(q)"),
        ("recursive", "recursive(q.upper())"),
        ("tool", "tool.invoke(q)"),
        ("store.search", "other.search('no'); TOOLS['find'](q)"),
        ("Store.search", "other.search(q)"),
        ("store", "other('no'); store(q)"),
        ("store.remembered", "store.remembered(q)"),
    ],
)
def test_each_trial_gets_its_own_results_however_the_retriever_is_called(project, name, body):
    result = run(project, name, body, capture=False)

    assert result.metrics["retrieval.mrr"].value == 1
    for trial in result.trials():
        assert trial.trace.output["contexts"] == [f"All about {trial.case.input}."]
        assert len(trial.trace.output["retrievals"]) == 1


def test_a_retriever_that_is_imported_late_is_seen(project):
    result = run(project, "search", "from .retriever import search; search(q, 5)", imports="")

    output = next(iter(result.trials())).trace.output
    assert output["retrievals"][0]["arguments"] == {"query": "q0", "k": 5}
    assert output["search_ms"] > 0


@pytest.mark.parametrize("name", ["search", "cached", "store.remembered"])
def test_the_app_sees_the_same_signature_and_nothing_stays_patched(project, name):
    body = f"import inspect; assert 'query' in inspect.signature({name}).parameters; {name}(q)"
    assert run(project, name, body).metrics["retrieval.mrr"].value == 1

    after = load_object(f"kb.bot:{name}", project)
    is_cached = type(getattr(after, "__func__", after)).__name__ == "_lru_cache_wrapper"
    assert is_cached or (after.__code__.co_varnames[0], vars(after)) == ("query", {})
    assert inspect.getsourcefile(inspect.unwrap(after)).endswith("retriever.py")


def test_several_calls_add_up_and_no_call_retrieved_nothing(project):
    result = run(project, "search", "q == 'q0' and (search('x'), search(q), search('x'))", cases=2)

    assert [trial.trace.output["contexts"] for trial in result.trials()][1:3] == [
        ["All about x.", "All about q0."],
        [],
    ]
    assert result.metrics["retrieval.mrr"].value == (1 / 2 + 0) / 2
    flags = [[note.flag for note in trial.trace.notes] for trial in result.trials()]
    assert flags[1:3] == [[], ["retriever_not_called"]]


def test_a_call_that_belongs_to_no_trial_gives_no_score_of_zero(project):
    body = "import contextvars; contextvars.Context().run(search, q)"

    summary = run(project, "search", body, cases=1).metrics["retrieval.mrr"]

    assert (summary.scored, summary.errors) == (0, 2)


@pytest.mark.parametrize(
    ("name", "problem"), [("serch", 'Did you mean "search"'), ("time", "cannot be recorded")]
)
def test_a_name_that_is_no_function_is_refused(project, name, problem):
    with pytest.raises(InputError, match=problem):
        run(project, name, "pass")


TEXT = "Refunds take five working days."


def rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    found = database.execute("SELECT 'a' AS id, ? AS body", [TEXT]).fetchall()
    database.close()
    return found


@pytest.mark.parametrize(
    "result",
    [
        [{"id": "a", "content": TEXT, "score": 0.1}],
        [("a", TEXT, 0.3)],
        [(0.3, {"doc_id": "a", "text": TEXT})],
        {"a": TEXT},
        (["a"], [TEXT]),
        ([{"id": "a", "text": TEXT}], [0.3]),
        [(SimpleNamespace(page_content=TEXT, metadata={"source": "a"}, id=None), 0.3)],
        {"ids": [["a"]], "documents": [[TEXT]], "metadatas": None, "distances": [[0.3]]},
        {"matches": [{"id": "a", "score": 0.3, "metadata": {"text": TEXT}}]},
        SimpleNamespace(points=[SimpleNamespace(id="a", payload={"text": TEXT})]),
        {"hits": {"total": 1, "hits": [{"_id": "a", "_source": {"body": TEXT}}]}},
        {"data": [{"filename": "a", "content": [{"type": "text", "text": TEXT}]}]},
        rows(),
    ],
    ids=lambda result: repr(result)[:24],
)
def test_results_in_any_stores_shape_give_texts_and_names(result):
    assert keys_for_metrics(documents_in(result)) == {"contexts": [TEXT], "retrieved": ["a"]}


@pytest.mark.parametrize("result", [TEXT, [TEXT], [(TEXT, 0.3)], [[TEXT]]])
def test_passages_without_names_are_not_matched_against_gold_ids(result):
    assert keys_for_metrics(documents_in(result)) == {"contexts": [TEXT]}


@pytest.mark.parametrize(("gold", "rank"), [("b.md", 2), ("docs/b.md", 2), ("c3", 3)])
def test_results_are_ranked_by_the_kind_of_name_that_the_gold_uses(project, gold, rank):
    def search(query):
        chunks = [("c1", "a"), ("c2", "a"), ("c3", "b")]
        return [{"id": id, "text": id, "metadata": {"source": f"docs/{s}.md"}} for id, s in chunks]

    target = {"function": lambda q: str(search(q)), "contexts": search}
    result = evaluate([{"input": "q", "gold": [gold]}], target, ["retrieval.mrr"])

    assert result.metrics["retrieval.mrr"].value == pytest.approx(1 / rank)
