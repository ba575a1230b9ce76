"""Proxies, certificates, and the life of connections."""

import asyncio
import base64
import contextlib
import socket
import ssl
import subprocess
import sys

import pytest
import trustme

from fairtrial.core.errors import AccessDenied, Unavailable
from tests.support.provider import Provider, Raw
from tests.support.provider_fixtures import client_of, question

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture
def secure(provider, tmp_path, monkeypatch):
    """A provider whose certificate is signed by the authority in `ca.pem`."""
    for name in CA_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Provider(tls=context) as running:
        yield running


@pytest.mark.parametrize("variable", CA_VARIABLES)
async def test_a_ca_variable_is_trusted(secure, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert (await client_of(secure).chat(question("1 + 2"))).text == "3"


async def test_an_unknown_authority_stops_the_run_with_the_fix(secure):
    with pytest.raises(AccessDenied, match=r"not trusted.*SSL_CERT_FILE"):
        await client_of(secure).chat(question())
    assert secure.requests == []


async def test_a_missing_ca_file_is_named(secure, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "gone.pem"))
    with pytest.raises(AccessDenied, match=r"gone\.pem.*REQUESTS_CA_BUNDLE"):
        await client_of(secure).chat(question())


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
async def test_plain_requests_go_to_the_proxy(provider, monkeypatch, variable):
    with Provider(reply="from the proxy") as proxy:
        monkeypatch.setenv(variable, f"127.0.0.1:{proxy.port}")
        assert (await client_of(provider).chat(question())).text == "from the proxy"
    assert proxy.requests[0].path == f"{provider.url}/chat/completions"


@pytest.mark.parametrize(
    ("no_proxy", "text"),
    [("localhost, 127.0.0.1", "3"), ("x, 127.0.0.0/8", "3"), ("10.0.0.0/8", "from the proxy")],
)
async def test_no_proxy_is_honoured(provider, monkeypatch, no_proxy, text):
    with Provider(reply="from the proxy") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.root)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert (await client_of(provider).chat(question("1 + 2"))).text == text


async def test_secure_requests_tunnel_through_the_proxy_with_its_password(
    secure, tmp_path, monkeypatch
):
    heads = []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        client = client_of(secure, api_key="sk-for-the-provider-alone")
        assert (await client.chat(question("1 + 2"))).text == "3"
        await client.aclose()

    assert heads[0].startswith(f"CONNECT 127.0.0.1:{secure.port} ")
    assert base64.b64encode(b"me:p@ss").decode() in heads[0]
    assert "sk-for" not in heads[0]
    assert "proxy-authorization" not in secure.requests[0].headers


async def test_a_proxy_that_wants_a_password_stops_the_run(secure, monkeypatch):
    with Provider(reply=Raw(407)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.root)
        with pytest.raises(AccessDenied, match="proxy refused"):
            await client_of(secure).chat(question())


async def test_a_socks_proxy_is_named_as_unusable(provider, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{provider.port}")
    with pytest.raises(AccessDenied, match="NO_PROXY"):
        await client_of(provider).chat(question())


async def test_a_connection_that_is_never_made_is_unavailable_and_no_timeout(provider):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # It never answers the handshake.
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/v1"
        with pytest.raises(Unavailable, match="could not connect"):
            await client_of(provider, base_url=url, timeout=1, max_retries=0).chat(question())


async def test_a_cookie_does_not_reach_the_next_call(provider):
    provider.script(Raw(200, {"choices": [{"message": {}}]}, {"Set-Cookie": "session=1"}))
    client = client_of(provider, base_url=f"http://localhost:{provider.port}/v1")
    await client.chat(question())
    await client.chat(question())
    assert "cookie" not in provider.requests[1].headers


NEVER_CLOSED = """
import asyncio, gc, sys
from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.concurrency import block_on

def new_client():
    return ModelClient(ModelSettings(model="openai/m", base_url=sys.argv[1]), concurrency=1)

async def ask(client):
    calls = [client.chat(Request([ChatMessage("user", "1 + 2")])) for _ in range(3)]
    print(*(reply.text for reply in await asyncio.gather(*calls)))

async def drop():
    await ask(new_client())
    gc.collect()
    await asyncio.sleep(0.01)

client = new_client()
asyncio.run(ask(client))
asyncio.run(ask(client))
block_on(ask(client))
asyncio.run(drop())
asyncio.run(client.aclose())
by_hand = asyncio.new_event_loop()
by_hand.run_until_complete(ask(client))
by_hand.close()
asyncio.new_event_loop().run_until_complete(ask(client))
"""


def test_a_client_serves_loop_after_loop_and_needs_no_closing(provider):
    command = [sys.executable, "-c", NEVER_CLOSED, provider.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3 3 3\n" * 6, "")


def test_making_a_client_imports_nothing_heavy():
    code = (
        "import sys; from fairtrial.clients.models import *; import fairtrial.clients.embedders;"
        "assert not ModelClient(ModelSettings(model='m', base_url='http://127.0.0.1:1')).priced;"
        "print({'aiohttp', 'genai_prices', 'numpy', 'pydantic_ai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
