"""Tell a request to a model from any other HTTP request, without parsing its body."""

import functools
import re

# The first five groups are named for the module in `clients/wire` that reads the reply.
_ROUTE = re.compile(
    r"""(?: (?P<openai_chat> /completions )
    | (?P<openai_responses> /responses(?:/compact)? )
    | (?P<anthropic> /messages | :(?:streamR|r)awPredict | /invoke(?:-with-response-stream)? )
    | (?P<gemini> :(?:streamG|g)enerateContent )
    | (?P<ollama> /api/(?:chat|generate) )
    | (?P<embeddings> /embeddings | /api/embed | :embedContent | :batchEmbedContents )
    | (?P<interactions> /interactions )
    | (?P<media> /images/(?:generations|edits) | /audio/(?:speech|transcriptions|translations) )
    )/?$""",
    re.VERBOSE,
)
_IS_SURE = re.compile(r":\w+$|/chat/completions|/deployments/|/v1/(audio|images)/")


def model_api(method: str, path: str, body: bytes | None = None) -> str | None:
    """Return the name of the API if the request calls a model, and `None` otherwise.

    Many services have a `/messages` or an `/api/chat`, so the body must name a model too.
    With no `body`, only the method and the path are judged.
    """
    api, is_sure = _route(path)
    if api is None or method.upper() != "POST":
        return None
    if is_sure or body is None or b'"model"' in body or b'"anthropic_version"' in body:
        return api
    # A prompt that is stored at OpenAI brings its own model.
    return api if api == "openai_responses" and b'"pmpt_' in body else None


@functools.lru_cache(maxsize=256)
def _route(path: str) -> tuple[str | None, bool]:
    """Return the API that a path may belong to, and whether the path alone proves it."""
    found = None if "count-tokens" in path else _ROUTE.search(path)
    return found.lastgroup if found else None, _IS_SURE.search(path) is not None
