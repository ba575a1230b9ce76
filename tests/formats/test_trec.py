import gzip

import pytest

from fairtrial.core.errors import InputError
from fairtrial.formats.trec import TrecFiles, read_trec, trec_rows

QRELS = "007 0 a 2\n007 0 é 0\n8 0 c 1\n"
RUN = "007 Q0 a 1 0.5 mine\n9 Q0 z 1 1 mine\n007 Q0 é 2 0.5 mine and more\n007 Q0 b 3 1e1 mine\n"
ROWS = [
    {
        "id": "007",
        "input": "007",
        "answer": "b é a",
        "retrieved": ["b", "é", "a"],
        "gold": {"a": 2, "é": 0},
    },
    {"id": "8", "input": "8", "answer": "", "retrieved": [], "gold": {"c": 1}},
]


def saved(folder, qrels=QRELS, run=RUN, save=str.encode):
    (folder / "qrels").write_bytes(save(qrels))
    (folder / "run").write_bytes(save(run))
    return folder / "qrels", folder / "run"


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: f"# A comment\n\n{text}\n \n".encode(),
        lambda text: text.replace(" a ", ' "a" ').replace("007", '"007"').encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_results_are_ordered_by_score_then_id_however_saved(tmp_path, save):
    assert trec_rows(*saved(tmp_path, save=save)) == ROWS


def test_a_header_and_three_columns_are_read(tmp_path):
    qrels = "query-id\tcorpus-id\tscore\n007\ta\t2\n007\té\t0\n8\tc\t1.0\n"
    assert trec_rows(*saved(tmp_path, qrels, "qid Q0 doc rank score tag\n" + RUN)) == ROWS


def test_topics_on_one_side_only_are_noticed(tmp_path):
    saved(tmp_path)
    notices = []
    rows = list(read_trec(TrecFiles(qrels="qrels", run="run"), tmp_path, notice=notices.append))
    assert [row.place for row in rows] == [f"{tmp_path / 'qrels'}:{line}" for line in (1, 3)]
    assert [notice.split(": ", 1)[1] for notice in notices] == [
        "topics with no judgements are left out: 9.",
        "judged topics with no results score 0: 8.",
    ]


@pytest.mark.parametrize(
    ("qrels", "run", "problem"),
    [
        (RUN, QRELS, "qrels:1: this line has 6 columns"),
        (QRELS, QRELS, "run:1: this line has 4 columns"),
        (QRELS + "8 0 5\n", RUN, "qrels:4: this line has 3 columns"),
        (QRELS + "8 0 c 2\n", RUN, "qrels:4: .* another grade"),
        (QRELS + "8 0 d 0.5\n", RUN, "qrels:4: .* whole number"),
        (QRELS, RUN + RUN, "run:5: .* listed twice"),
        (QRELS, "8 Q0 c 1 0,5 mine", 'run:1: the score is "0,5"'),
        (QRELS, "8 Q0 c 1 nan mine", 'run:1: the score is "nan"'),
        (QRELS, "8 Q0 my doc 1 0.5 mine", 'run:1: the rank is "doc"'),
        (QRELS, "7 Q0 a 1 1 mine", 'such as "7".* has "007"'),
        ("\n", RUN, "no judgements"),
        (QRELS, "", "no results"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, qrels, run, problem):
    with pytest.raises(InputError, match=problem):
        trec_rows(*saved(tmp_path, qrels, run))
