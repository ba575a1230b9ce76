import socket
import threading
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer

from fairtrial.store.store import Store
from fairtrial.viewer import server
from fairtrial.viewer.guard import token_for
from fairtrial.viewer.views import runs as runs_view
from tests.support.cli import fairtrial, spawn


@pytest.mark.parametrize(
    "host", ["rebound.invalid", "localhost.invalid", "127.0.0.1.invalid:80", "[", ""]
)
def test_a_request_for_another_host_is_refused(site, host):
    assert site.send("/", headers={"Host": host}).status == 403


@pytest.mark.parametrize("host", ["localhost:9", "LOCALHOST", "127.0.0.1:9", "[::1]:9"])
def test_a_forwarded_port_of_this_machine_is_served(site, host):
    assert site.send("/", headers={"Host": host}).status == 200


@pytest.mark.parametrize("origin", [None, "null", "http://other.invalid", "http://127.0.0.1:9"])
def test_a_write_from_another_origin_stores_nothing(site, store, runs, origin):
    headers = {"Origin": origin} if origin else {}
    assert site.send(f"/runs/{runs.sums}/queues", b"metric=lenient", headers).status == 403
    with Store(store) as opened:
        assert opened.db.execute("SELECT count(*) FROM queues").fetchone() == (0,)


def test_every_reply_has_a_policy_that_allows_nothing_inline_or_remote(site, runs):
    for path in ("/", "/nowhere", "/static/viewer.js", f"/runs/{runs.sums}/labels.csv"):
        headers = site.get(path).headers
        policy = headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert not any(word in policy for word in ("unsafe", "http", "*"))
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_only_an_address_beyond_loopback_takes_a_token():
    assert [token_for(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    tokens = {token_for(host) for host in ("0.0.0.0", "::", "192.0.2.1", "box.invalid", "")}
    assert len(tokens) == 5
    assert all(len(token) >= 32 for token in tokens)


async def test_the_token_admits_once_and_then_leaves_the_address(store):
    app, jar = server.make_app(store, "right"), aiohttp.CookieJar(unsafe=True)
    async with TestClient(TestServer(app, host="127.0.0.1"), cookie_jar=jar) as client:
        for path in ("/", "/?token=wrong", "/?token=é", "/?token=", "/static/style.css"):
            assert (await client.get(path)).status == 403
        admitted = await client.get("/?token=right&suite=sums")
        assert (admitted.status, admitted.url.path_qs) == (200, "/?suite=sums")
        assert "HttpOnly" in admitted.history[0].headers["Set-Cookie"]
        assert (await client.get("/", headers={"Host": "box.invalid"})).status == 200
        foreign = {"Origin": "http://other.invalid"}
        assert (await client.post("/runs/latest/queues", headers=foreign)).status == 403


async def test_the_address_given_out_holds_the_token_that_is_asked_for(store, monkeypatch):
    monkeypatch.setattr(server, "token_for", lambda _: "made")
    async with (
        server.serving(store, port=0) as address,
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as client,
    ):
        assert (await client.get(address.removesuffix("?token=made"))).status == 403
        assert (await client.get(address)).status == 200


def test_a_request_cannot_name_a_file_to_read(site, store, runs):
    file = store.with_name("baseline.json")
    assert fairtrial("compare", runs.first, "--promote", file, "--store", store).code == 0
    reply = site.get("/compare", baseline=str(file), variant=runs.third)
    assert (reply.status, "opens no baseline files" in reply.text) == (400, True)
    assert site.get("/static/..%2Fguard.py").status in (403, 404)


def test_a_slow_view_does_not_hold_up_the_others(site, runs, monkeypatch):
    entered, released = threading.Event(), threading.Event()

    def stall(visit):
        entered.set()
        released.wait(60)
        return [], {"suite": []}

    monkeypatch.setattr(runs_view, "matching_runs", stall)
    slow = threading.Thread(target=site.get, args=["/"])
    slow.start()
    assert entered.wait(60)
    assert site.get(f"/runs/{runs.sums}").status == 200
    assert slow.is_alive()
    released.set()
    slow.join()


def test_the_command_prints_a_loopback_address_and_serves_it(site, store, runs):
    with spawn("view", runs.sums[:6], "--no-open", "--port", 0, "--store", store) as process:
        try:
            address = urlsplit(process.stdout.readline().strip())
            assert (address.hostname, address.path) == ("127.0.0.1", f"/runs/{runs.sums}")
            site.address = f"http://{address.netloc}"
            assert "Metrics" in site.get(address.path).text
        finally:
            process.terminate()


def test_a_taken_port_and_a_missing_store_are_told_plainly(store, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = fairtrial("view", "--no-open", "--port", taken.getsockname()[1], "--store", store)
    assert (result.code, "is taken" in result.err) == (2, True)
    assert "there is no store" in fairtrial("view", "--store", tmp_path / "none.db").err


async def test_where_the_usual_port_is_taken_another_serves(store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "USUAL_PORT", taken.getsockname()[1])
        async with server.serving(store) as address, aiohttp.ClientSession() as client:
            assert urlsplit(address).port != server.USUAL_PORT
            assert (await client.get(address)).status == 200
