from tests.support.openai_evals import model  # noqa: F401
