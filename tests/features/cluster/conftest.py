from tests.runner.conftest import model, provider  # noqa: F401
