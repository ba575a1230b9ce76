"""Find the public data sets that some tests read in place."""

import os
from pathlib import Path

from tests.support.skipping import lacking

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("FAIRTRIAL_TEST_DATA", ROOT.parent / "shared" / "data"))


def real_data(name):
    """The path of a data file. Where it is absent the test is skipped, but never in CI."""
    path = DATA / name
    if not path.exists():
        lacking(f"the public data set {name} is not here; set FAIRTRIAL_TEST_DATA to its folder")
    return path
