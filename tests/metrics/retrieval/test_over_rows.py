import math
import random

import pytest
import pytrec_eval

from fairtrial.core.errors import InputError
from fairtrial.formats.trec import trec_rows
from fairtrial.metrics.retrieval import (
    citation_precision,
    hit_at_k,
    map_score,
    mean_latency_ms,
    mrr,
    ndcg,
    no_answer_rate,
    precision_at_k,
    recall_at_k,
)
from tests.support.data import real_data

CUTS = (5, 10, 15, 20, 30, 100, 200, 500, 1000)


def by_trec_name(rows, level):
    """Forty-four of trec_eval's measures."""
    values = {
        "map": map_score(rows, None, min_grade=level),
        "recip_rank": mrr(rows, None, min_grade=level),
        "set_P": precision_at_k(rows, None, min_grade=level),
        "set_recall": recall_at_k(rows, None, min_grade=level),
        "ndcg": ndcg(rows, None),
    }
    for k in (1, 5, 10):
        values[f"success_{k}"] = hit_at_k(rows, k, min_grade=level)
    for k in CUTS:
        values[f"P_{k}"] = precision_at_k(rows, k, min_grade=level)
        values[f"recall_{k}"] = recall_at_k(rows, k, min_grade=level)
        values[f"map_cut_{k}"] = map_score(rows, k, min_grade=level)
        values[f"ndcg_cut_{k}"] = ndcg(rows, k)
    return values


@pytest.mark.parametrize(
    ("output", "qrels", "run", "level"),
    [
        ("out.test.aq", "qrels.test", "results.test", 1),
        ("out.test.aqc", "qrels.test", "results.trunc", 1),
        ("out.test.aql", "qrels.rel_level", "results.test", 2),
    ],
)
def test_measures_equal_the_published_outputs_of_trec_eval(output, qrels, run, level):
    folder = real_data("retrieval")
    lines = map(str.split, (folder / output).read_text().splitlines())
    published = {(measure, topic): value for measure, topic, value in lines}
    rows = trec_rows(folder / qrels, folder / run)
    assert [row["id"] for row in rows] == ["301", "302", "303"]
    for topic, chosen in [("all", rows), *((row["id"], [row]) for row in rows)]:
        for measure, value in by_trec_name(chosen, level).items():
            assert f"{value:.4f}" == published[measure, topic], (measure, topic)


@pytest.mark.parametrize("level", [1, 2])
def test_measures_equal_pytrec_eval_on_random_queries_with_ties(level):
    rng = random.Random(level)
    sources = [f"d{number}" for number in range(40)]
    qrels, run = {}, {}
    for topic in map(str, range(150)):
        qrels[topic] = {s: rng.randint(0, 3) for s in rng.sample(sources, rng.randint(1, 25))}
        run[topic] = {s: rng.randint(-4, 4) / 2 for s in rng.sample(sources, rng.randint(1, 40))}
    families = {"map", "recip_rank", "set_P", "set_recall", "ndcg"}
    families |= {"success", "P", "recall", "map_cut", "ndcg_cut"}
    oracle = pytrec_eval.RelevanceEvaluator(qrels, families, relevance_level=level).evaluate(run)

    for topic, scores in run.items():
        retrieved = [{"source_id": source, "score": score} for source, score in scores.items()]
        retrieved.append({**retrieved[0], "score": retrieved[0]["score"] - rng.random()})
        ours = by_trec_name([{"retrieved": retrieved, "gold": qrels[topic]}], level)
        assert ours == pytest.approx(oracle[topic], abs=1e-12)


def test_a_worked_example():
    rows = [{"retrieved": ["x", "a", "y", "b"], "gold": ["a", "b", "c", "c"]}]
    assert (hit_at_k(rows, 1), hit_at_k(rows, 2)) == (0, 1)
    assert (recall_at_k(rows, 2), precision_at_k(rows, 8)) == (1 / 3, 1 / 4)
    assert (mrr(rows), mrr(rows, 1)) == (1 / 2, 0)
    assert (map_score(rows, 2), map_score(rows, 2, capped=True)) == (1 / 6, 1 / 4)
    assert ndcg(rows, 2) == pytest.approx((1 / math.log2(3)) / (1 + 1 / math.log2(3)))


def ranked(*pairs):
    return [{"rank": rank, "source_id": source} for rank, source in pairs]


@pytest.mark.parametrize(
    ("retrieved", "rank"),
    [
        (["x", "x", "x", "7"], 2),
        ([8, 7.0], 2),
        ('["x", "7"]', 2),
        ("7", 1),
        ({"7": 0.1, "x": 0.9}, 2),
        (ranked((3, "7"), (1, "x"), (2, "x"), (4, "7")), 2),
        (ranked((5, "7")), 5),
        (ranked((0, "x"), (1, "7")), 2),
        (ranked((1, "x"), (1, "7")), 2),
        ([{"id": "7", "rank": 1, "score": 0.1}, {"id": "x", "rank": 2, "score": 0.9}], 1),
        ([{"id": "7", "score": 1}, {"id": "x", "score": "1.0"}], 2),
    ],
)
def test_each_shape_of_result_gives_the_right_rank(retrieved, rank):
    assert mrr([{"retrieved": retrieved, "gold": ["7"]}]) == 1 / rank


@pytest.mark.parametrize("measure", [hit_at_k, recall_at_k, precision_at_k, mrr, map_score, ndcg])
def test_no_gold_is_left_out_and_no_results_score_nothing(measure):
    no_gold, right = {"retrieved": ["a"], "gold": []}, {"retrieved": ["a"], "gold": ["a"]}
    assert measure([], 1) is None
    assert measure([no_gold], 1) is None
    assert measure([no_gold, right, {"retrieved": [], "gold": ["a"]}], 1) == 0.5


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"retrieved": [{"source_id": "x", "is_gold": True}]}, "says otherwise"),
        ({"retrieved": [{"source_id": "a", "is_gold": False}]}, "says otherwise"),
        ({"retrieved": [{"text": "words"}]}, "has no id"),
        ({"retrieved": [{"id": "a", "score": 1}, "b"]}, "only some"),
        ({"retrieved": [{"id": "a", "score": math.nan}]}, "Give a number"),
        ({"gold": "a; b"}, "one id or several"),
        ({"gold": {"a": "high"}}, "Give a number"),
    ],
)
def test_a_doubtful_row_is_named(change, problem):
    good = {"retrieved": ["a"], "gold": ["a"]}
    with pytest.raises(InputError, match=f"^row 2: .*{problem}"):
        mrr([good, good | change])


@pytest.mark.parametrize("k", [0, -1, 2.5, True])
def test_a_bad_cut_is_refused(k):
    with pytest.raises(InputError, match="k is"):
        hit_at_k([], k)


def test_no_answer_rate_counts_only_rows_that_say():
    unanswered = [{"answer": " "}, {"answer": None}, {"answer": "Sorry", "no_answer": True}]
    answered = [{"answer": 0}, {"no_answer": False}, {"answer": "Paris", "no_answer": "FALSE"}]
    assert [no_answer_rate(rows) for rows in (unanswered, answered, [{}])] == [1, 0, None]


def test_citations_are_pooled():
    rows = [
        {"citations": [{"is_gold": True}]},
        {"citations": ["a", "x", {"source_id": "y"}], "gold": ["a"]},
        {"citations": []},
    ]
    assert citation_precision(rows) == 2 / 4
    assert citation_precision(rows[2:]) is None


def test_latency_is_over_the_rows_that_have_it():
    rows = [{"search_ms": 0}, {"search_ms": "12.5"}, {"search_ms": None}, {}]
    assert mean_latency_ms(rows, "search_ms") == 6.25
    assert mean_latency_ms(rows, "answer_ms") is None


def test_distances_under_the_name_of_score_are_not_ranked_backwards():
    def row(key):
        return {"retrieved": [{"id": n, key: n / 10} for n in range(4)], "gold": [0]}

    with pytest.raises(InputError, match="as distances do"):
        mrr([row("score")])
    assert mrr([row("distance")]) == 1
    assert mrr([{"retrieved": {n: n / 10 for n in range(4)}, "gold": [0]}]) == 1 / 4


@pytest.mark.parametrize(
    ("name", "is_gold"),
    [
        ("refund/index.md", True),
        ("/srv/docs/refund/index.md", True),
        ("C:\\docs\\refund\\index.md", True),
        ({"source": "https://example.test/refund/index.md", "rank": 1}, True),
        ({"source_id": "7", "names": {"id": "7", "source": "docs/refund/index.md"}}, True),
        ("index.md", False),
        ("no-refund/index.md", False),
    ],
)
def test_gold_after_two_stars_matches_the_end_of_a_path(name, is_gold):
    row = {"retrieved": [name], "gold": ["**/refund/index.md"]}
    assert hit_at_k([row], 1) == is_gold


def test_gold_without_stars_matches_only_the_whole_id_and_citations_follow_suit():
    row = {"retrieved": ["docs/a.md"], "citations": ["docs/a.md", "docs/b.md"]}
    assert hit_at_k([row | {"gold": ["a.md"]}], 1) == 0
    assert citation_precision([row | {"gold": ["**/a.md"]}]) == 0.5
