"""Proxies, private authorities and wrong addresses, all on loopback."""

import base64

import pytest

from tests.support.process import serving
from tests.support.raw_server import private_tls
from tests.support.targets import ONE_PER_WIRE, TARGETS
from tests.support.tunnel import PASSWORD, tunnelling
from tests.support.upstream import KEY, Failure, Raw, Reply

PAGE = "<!doctype html><html><body>Welcome</body></html>"


@pytest.fixture
async def proxy():
    async with tunnelling() as proxy:
        yield proxy


@pytest.fixture
def target(request, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return TARGETS[getattr(request, "param", "openai")]


@pytest.fixture
async def fake(target, tmp_path):
    """The target's fake, behind a certificate from a private authority."""
    context, ca_file = private_tls(tmp_path)
    async with target.fake(ssl_context=context) as fake:
        fake.default, fake.ca_file = Reply("Hi"), str(ca_file)
        yield fake


every_wire = pytest.mark.parametrize("target", ONE_PER_WIRE, indirect=True)


def config(target, fake, **changes):
    section = {"base_url": fake.base_url, "ca_file": fake.ca_file, "retries": 0, **target.section}
    return {"providers": {target.provider: section | changes}}


def error_of(response):
    return response.status_code, response.json()["error"]["code"]


@every_wire
async def test_https_goes_through_the_proxy_which_sees_no_key(start, target, fake, proxy):
    gateway = await start(config(target, fake), {"HTTPS_PROXY": proxy.url})
    assert (await gateway.chat(target.model, stream=True)).choices[0].message.content == "Hi"
    assert proxy.heads[0].startswith(f"CONNECT {fake.url.removeprefix('https://')} ")
    assert base64.b64encode(f"ada:{PASSWORD}".encode()).decode() in proxy.heads[0]
    assert KEY not in "".join(proxy.heads) + proxy.carried.decode("latin-1")
    assert "proxy-authorization" not in fake.headers[0]


@pytest.mark.parametrize(
    ("name", "exempt", "is_proxied"),
    [
        ("https_proxy", "", True),
        ("ALL_PROXY", "", True),
        ("HTTP_PROXY", "", False),
        ("HTTPS_PROXY", "internal.test", True),
        ("HTTPS_PROXY", "internal.test, 127.0.0.1", False),
        ("HTTPS_PROXY", "*", False),
    ],
)
async def test_the_variables_choose_the_way(start, target, fake, proxy, name, exempt, is_proxied):
    gateway = await start(config(target, fake), {name: proxy.url, "NO_PROXY": exempt})
    assert (await gateway.post(target.model)).status_code == 200
    assert bool(proxy.heads) == is_proxied


async def test_plain_http_to_this_machine_skips_the_proxy(start, upstream, proxy):
    section = {"base_url": upstream.base_url, "api_key": KEY}
    gateway = await start({"providers": {"local": section}}, {"ALL_PROXY": proxy.url})
    upstream.script(Reply("Hi"))
    assert (await gateway.post("local/any")).status_code == 200
    assert not proxy.heads


async def test_a_proxys_refusal_is_explained_without_its_password(start, target, fake, proxy):
    proxy.refuses = True
    gateway = await start(config(target, fake), {"HTTPS_PROXY": proxy.url})
    response = await gateway.post(target.model)
    assert error_of(response) == (502, "upstream_unreachable")
    assert "Proxy Authentication Required" in response.text
    assert PASSWORD not in response.text + str(gateway.events)


@every_wire
async def test_an_unknown_authority_gets_no_request(start, target, fake):
    response = await (await start(config(target, fake, ca_file=None))).post(target.model)
    assert error_of(response) == (502, "upstream_unreachable")
    assert "certificate verify failed" in response.text
    assert not fake.requests


async def test_a_certificate_for_another_name_is_refused(start, target, fake):
    elsewhere = fake.base_url.replace("127.0.0.1", "localhost")
    response = await (await start(config(target, fake, base_url=elsewhere))).post(target.model)
    assert (response.status_code, fake.requests) == (502, [])
    assert "not valid for 'localhost'" in response.text


async def test_ssl_cert_file_names_a_private_authority(target, fake, proxy, tmp_path):
    variables = {"SSL_CERT_FILE": fake.ca_file, "HTTPS_PROXY": proxy.url}
    async with serving(
        tmp_path / "child", config(target, fake, ca_file=None), variables
    ) as gateway:
        assert (await gateway.chat(target.model)).choices[0].message.content == "Hi"
    assert proxy.heads


@every_wire
async def test_a_redirect_is_not_followed(start, target, fake, upstream):
    fake.script(Failure(307, "Moved", {"location": f"{upstream.base_url}/chat/completions"}))
    response = await (await start(config(target, fake))).post(target.model)
    assert (response.status_code, len(fake.requests), upstream.requests) == (502, 1, [])


@every_wire
async def test_a_missing_route_is_blamed_on_the_address(start, target, fake, subtests):
    gateway = await start(config(target, fake))
    invalid = {"error": {"message": "Invalid URL (POST /v1/v1/chat/completions)"}}
    for body in ("404 page not found", "", {"detail": "Not Found"}, invalid):
        with subtests.test(body=str(body)):
            fake.default = Raw(body, 404, "text/plain")  # On any route that is tried next, too.
            error = (await gateway.post(target.model)).json()["error"]
            assert (error["code"], "base URL" in error["message"]) == (
                "upstream_bad_response",
                True,
            )


async def test_a_web_page_is_blamed_on_the_address(start, target, fake, subtests):
    gateway = await start(config(target, fake))
    for status, stream in [(200, False), (200, True), (404, False), (404, True)]:
        with subtests.test(status=status, stream=stream):
            fake.script(Raw(PAGE, status, "text/html; charset=utf-8"))
            response = await gateway.post(target.model, stream=stream)
            assert response.status_code in {502, status} - {200}
            assert "base URL" in response.text
            assert "<html>" not in response.text
