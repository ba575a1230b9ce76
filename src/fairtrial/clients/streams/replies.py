"""Ask a model for a stream, and read the stream as its wire format reads a whole reply."""

from fairtrial.clients.faults import Response, fault_inside
from fairtrial.clients.providers import Endpoint
from fairtrial.clients.retries import RetryableError
from fairtrial.clients.streams.stream import Joined, join_stream
from fairtrial.clients.wire.format import ParsedReply, Post, WireFormat
from fairtrial.core.errors import CallError


def ask_for_stream(endpoint: Endpoint, post: Post, *, asks_usage: bool) -> str:
    """Change a request's body to ask for a stream, and return the URL to send it to."""
    if post.path.endswith(":generateContent"):
        url = endpoint.url(post.path.replace(":generateContent", ":streamGenerateContent"))
        return f"{url}{'&' if endpoint.query else '?'}alt=sse"
    post.body["stream"] = True
    if asks_usage and post.path == "/chat/completions":
        post.body["stream_options"] = {"include_usage": True}
    return endpoint.url(post.path.replace(":rawPredict", ":streamRawPredict"))


def read_stream(wire: WireFormat, response: Response) -> ParsedReply:
    """Return the reply, or raise. A stream that ends without its closing mark is retried."""
    if _is_whole_reply(response):
        return wire.read(response.json())
    joined = join_stream(response.body, response.arrivals)
    if joined.error:
        raise _broken(fault_inside(joined.error), joined)
    if not joined.closed:
        why = f" ({response.broke_off})" if response.broke_off else ""
        if joined.events or not response.body:
            raise _broken(RetryableError(f"the stream ended before the reply did{why}"), joined)
        raise ValueError("the body holds no event")
    parsed = wire.read(joined.body)
    parsed.first_token_ms = joined.first_token_ms
    return parsed


def _broken(fault: Exception, joined: Joined) -> Exception:
    """Return the error of a stream, marked as billed if the model had begun to reply."""
    if isinstance(fault, RetryableError | CallError):
        fault.billed = joined.shape is not None
    return fault


def _is_whole_reply(response: Response) -> bool:
    """Return whether the server ignored the request for a stream."""
    if not response.headers.get("content-type", "").startswith("application/json"):
        return False
    try:
        reply = response.json()
    except ValueError:
        return False
    return isinstance(reply, dict) and reply.get("done") is not False
