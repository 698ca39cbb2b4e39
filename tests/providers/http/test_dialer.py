"""Addresses, logins and proxies. tests/providers/test_network.py has them on every wire."""

import asyncio
import os
import socket

import pytest
from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.providers.spec import Endpoint
from tests.support.raw_server import RawServer, answer, private_tls
from tests.support.tunnel import tunnelling


@pytest.mark.parametrize("is_proxy_secure", [False, True])
async def test_a_tunnel_is_opened_once_and_kept(tls, is_proxy_secure):
    async with RawServer(*tls) as server, tunnelling(tls[0] if is_proxy_secure else None) as proxy:
        server.endpoint = replace(server.endpoint, proxy=proxy.url)
        assert [await server.fetch("x" * size) for size in (1, 600_000, 1)] == [b"hi"] * 3
        assert len(proxy.heads) == 1
        assert b"proxy-authorization" not in b"".join(server.heads)


async def test_plain_http_through_a_proxy_names_the_address_and_signs_in_each_time(server):
    proxy = server.url.replace("//", "//a:%62@")
    server.endpoint = Endpoint(base_url="http://c:d@models.test/v1?x=1", proxy=proxy)
    for _ in range(2):
        await server.fetch()
    first, second = server.heads
    assert first == second
    assert first.startswith(b"get http://models.test/v1/?x=1 http/1.1\r\nhost: models.test\r\n")
    assert b"\r\nproxy-authorization: basic ytpi\r\n" in first
    assert b"\r\nauthorization: basic yzpk\r\n" in first


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "http://a:secret@127.0.0.1:port"])
async def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(server, proxy):
    server.endpoint = replace(server.endpoint, proxy=proxy)
    with pytest.raises(UpstreamError, match="proxy") as failure:
        await server.fetch()
    assert "secret" not in failure.value.message
    assert not server.connections


async def test_each_address_of_a_name_is_tried_after_one_lookup(server, monkeypatch):
    lookups = []

    async def getaddrinfo(loop, host, port, **_):
        lookups.append(host)
        hosts = ("::1", "127.0.0.1") if host.endswith(".test") else (host,)
        return [socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0] for host in hosts]

    monkeypatch.setattr(type(asyncio.get_running_loop()), "getaddrinfo", getaddrinfo)
    server.endpoint = Endpoint(base_url=f"http://bücher.test:{server.port}")
    assert await asyncio.gather(*(server.fetch() for _ in range(5))) == [b"hi"] * 5
    assert lookups.count("xn--bcher-kva.test") == 1


async def test_an_authority_is_read_again_when_it_changes_and_kept_when_it_goes(
    tls, tmp_path, monkeypatch
):
    monkeypatch.setattr("agentpier.providers.http.dialer._KEEP_LOOKUP_SECONDS", -1)
    _, ca_file = private_tls(tmp_path)
    os.utime(ca_file, (0, 0))
    async with RawServer(tls[0], ca_file) as server:
        server.reply = answer(b"hi", b"connection: close")
        with pytest.raises(UpstreamError, match="certificate verify failed"):
            await server.fetch()
        ca_file.write_bytes(tls[1].read_bytes())
        assert await server.fetch() == b"hi"
        ca_file.unlink()
        assert await server.fetch() == b"hi"


async def test_a_handshake_that_hangs_is_given_up(server, tls, monkeypatch):
    monkeypatch.setattr("agentpier.providers.http.dialer._OPEN_SECONDS", 0.05)
    server.endpoint = Endpoint(base_url=server.url.replace("http", "https"), ca_file=tls[1])
    with pytest.raises(UpstreamError, match="took too long"):
        await server.fetch()


@pytest.mark.parametrize("headers", [{"a": "b\r\nc: d"}, {"a": "b\n"}, {"a: b\r\nc": "d"}])
async def test_a_header_cannot_start_another(server, headers):
    with pytest.raises(InvalidRequest, match="HTTP forbids"):
        await server.fetch(headers=headers)
    assert not server.connections


async def test_neither_a_path_nor_a_header_can_reframe_the_request(server):
    await server.transport.fetch(server.endpoint, "/a b/é%3A", {"Content-Length": "9"}, {})
    assert server.heads[0].startswith(b"post /a%20b/%c3%a9%3a http/1.1\r\n")
    assert server.heads[0].count(b"content-length") == 1
