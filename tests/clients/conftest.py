from tests.support.provider_fixtures import provider  # noqa: F401
