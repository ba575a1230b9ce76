from tests.targets.conftest import no_workspace_is_left, provider  # noqa: F401
