"""Tell a request to a model from any other HTTP request, without parsing its body."""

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
    found = _ROUTE.search(path) if method.upper() == "POST" else None
    if found is None or "count-tokens" in path:
        return None
    if (
        _IS_SURE.search(path)
        or body is None
        or b'"model"' in body
        or b'"anthropic_version"' in body
    ):
        return found.lastgroup
    # A prompt that is stored at OpenAI brings its own model.
    return found.lastgroup if found[0] == "/responses" and b'"pmpt_' in body else None
