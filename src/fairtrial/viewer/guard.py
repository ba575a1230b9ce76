"""Decide who may use the viewer, and keep displayed content from running as code."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from fairtrial.core.jsontext import encodable

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, a browser would send our own forms with the Origin "null".
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str) -> str | None:
    """Return a new access token, or `None` if only this machine can reach the address."""
    return None if is_loopback(host) else secrets.token_urlsafe(24)


def guard(token: str | None) -> Middleware:
    """Admit a request by its token or, with none, by its Host. A write needs our own Origin."""
    # Cookies ignore ports, so two viewers on one machine need a name each.
    cookie = f"fairtrial-{secrets.token_hex(4)}"

    def is_token(given: str) -> bool:
        return secrets.compare_digest(encodable(given).encode(), (token or "").encode())

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if token is None:
            # Otherwise any site could point a name of its own at this machine, and read the store.
            if not is_loopback(_parts(f"//{host}")[0]):
                raise web.HTTPForbidden(text="This viewer answers only at localhost or 127.0.0.1.")
        elif request.method == "GET" and is_token(request.query.get("token", "")):
            address = str(request.rel_url.without_query_params("token"))
            onward = web.HTTPSeeOther("/" + address.lstrip("/"))
            onward.set_cookie(cookie, token, httponly=True, samesite="Lax")
            raise onward
        elif not is_token(request.cookies.get(cookie, "")):
            raise web.HTTPForbidden(
                text="This viewer needs its token. Open the address that `fairtrial view` printed."
            )
        origin = request.headers.get("Origin")
        is_read = request.method in ("GET", "HEAD")
        if not (is_read if origin is None else host and _parts(origin)[1] == host.lower()):
            raise web.HTTPForbidden(text="This request did not come from the viewer's own pages.")
        return await handler(request)

    return admit


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _parts(url: str) -> tuple[str, str]:
    """Return an address's host name, and the host name with the port."""
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return "", ""
    return parts.hostname or "", parts.netloc
