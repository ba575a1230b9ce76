import pytest

from tests.support.trackers import fenced


@pytest.fixture
def no_hosted_service(tmp_path_factory):
    with fenced(tmp_path_factory.mktemp("home")):
        yield
