import base64

from fairtrial import evaluate
from fairtrial.formats.cases import CaseReader


def read_back(reply, folder):
    assert reply.status == 200, reply.text
    (folder / "saved.jsonl").write_bytes(reply.body)
    return list(CaseReader("saved.jsonl", folder, has_target=True))


def test_the_failures_become_cases_that_a_suite_runs(site, runs, tmp_path):
    cases = read_back(site.post(f"/runs/{runs.third}/cases?show=failed", all=1), tmp_path)
    assert [(case.id, case.input, case.reference) for case in cases] == [
        (f"n{n}", f"say {n}", "yes") for n in range(20, 40)
    ]
    again = evaluate(tmp_path / "saved.jsonl", lambda _: "yes", ["exact"], store=tmp_path / "b.db")
    assert again.metrics["exact"].numerator == 20


def test_a_stored_answer_becomes_the_reference_only_when_asked(site, runs, tmp_path):
    def reference(**form):
        (case,) = read_back(site.post(f"/runs/{runs.waiting}/cases", case=1, **form), tmp_path)
        return case.reference

    assert reference() is None
    assert reference(reference="answer") == "@1"
    assert reference(reference="written", written="007") == "007"


def test_a_logged_trace_gives_its_users_words_and_images(site, runs, tmp_path):
    (case,) = read_back(site.post(f"/runs/{runs.agent}/cases", case=0), tmp_path)
    words, kept, remote = case.input[0]["content"]
    assert words["text"] == "Fix the greeting"
    assert case.blobs[kept["blob"]].startswith(b"\x89PNG")
    assert remote["url"] == "https://images.invalid/b.png"


def test_a_case_comes_back_as_it_was(site, store, tmp_path):
    image = "data:image/gif;base64," + base64.b64encode(b"GIF89a").decode()
    given = [
        {"id": "1", "turns": [{"say": "hi", "metrics": ["exact"]}], "reference": "hi"},
        {"id": "2", "input": [{"role": "user", "content": [{"type": "image", "url": image}]}]},
        {"id": "3", "input": {"a": 1}, "reference": ["x", "y"], "tags": ["t"], "topic": "fares"},
    ]
    run = evaluate(given, lambda _: "hi", store=store)
    saved = read_back(site.post(f"/runs/{run.id}/cases", case=[0, 1, 2, 2]), tmp_path)
    assert [case.fingerprint() for case in saved] == [
        case.fingerprint() for case in CaseReader(given, tmp_path, has_target=True)
    ]


def test_saving_nothing_says_so(site, runs):
    for form in ({}, {"case": 999}, {"case": "../x"}, {"case": 0, "reference": "written"}):
        assert site.post(f"/runs/{runs.sums}/cases", **form).status == 400
