import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import ConfigError
from agentpier.providers.ollama_host import ollama_url


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("localhost", "http://localhost:11434"),
        ("127.0.0.1:11434", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("[::1]", "http://[::1]:11434"),
        ("::1", "http://[::1]:11434"),
        ("[::1]:1337", "http://[::1]:1337"),
        (' "gpu-box" ', "http://gpu-box:11434"),
        ("' gpu_box:80 '", "http://gpu_box:80"),
        ("http://example.com", "http://example.com:80"),
        ("https://example.com/", "https://example.com:443"),
        ("https://example.com:8443/ollama/", "https://example.com:8443/ollama"),
        ("example.com/ollama", "http://example.com:11434/ollama"),
        ("ollama.com", "https://ollama.com:443"),
    ],
)
def test_the_value_is_read_as_ollama_reads_it(value, url):
    assert ollama_url(value) == url


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("http://0.0.0.0:9000", "http://127.0.0.1:9000"),
        ("[::]", "http://[::1]:11434"),
        ("[::]:9000", "http://[::1]:9000"),
    ],
)
def test_a_bind_address_becomes_loopback(value, url):
    assert ollama_url(value) == url


@pytest.mark.parametrize(
    "value",
    ["ftp://box", "box:port", "box:66000", "box:0", "two words", "[nope]", "http://me:hunter2@box"],
)
def test_an_unusable_value_is_an_error_that_does_not_repeat_it(value):
    with pytest.raises(ConfigError, match="OLLAMA_HOST") as error:
        ollama_url(value)
    assert value not in error.value.message


@given(st.text("htps:/[]. 01a'@", max_size=24))
def test_any_value_gives_a_config_error_or_a_url_that_reads_as_itself(value):
    try:
        url = ollama_url(value)
    except ConfigError:
        return
    assert ollama_url(f"{url}/") == url
