"""What a released version stored opens whole. Later versions may show more, and never less."""

import gzip
import json

import pytest

from fairtrial import compare
from fairtrial.store.database import DEFAULT_PATH
from tests.support.old_store import FOLDER, contents


def assert_holds(now, then, path):
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, path
            assert_holds(now[key], value, (*path, key))
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, (*path, index))
    elif path[1] != "report" or path[-1] != "reason":  # A gate's wording may improve.
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


@pytest.mark.parametrize("version", [6])
def test_a_released_store_opens_whole(project, version):
    def unpacked(suffix):
        return gzip.decompress((FOLDER / f"format-{version}{suffix}").read_bytes())

    DEFAULT_PATH.parent.mkdir()
    DEFAULT_PATH.write_bytes(unpacked(".db.gz"))
    then = json.loads(unpacked(".json.gz"))

    assert_holds(contents(), then, ())

    judged = next(run for run, shown in then.items() if shown["labels"])
    assert {each.pairs for each in compare("main", f"{judged}:model").comparisons} == {4}
