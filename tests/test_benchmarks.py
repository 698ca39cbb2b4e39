"""The benchmark's figures mean something only if its checks notice a wrong answer."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmark needs Linux", allow_module_level=True)

from benchmarks import depth
from benchmarks.gateways import GATEWAYS, MODELS, Site, agentpier
from benchmarks.load import closed_loop, once, open_loop
from benchmarks.processes import BenchmarkError
from benchmarks.script import Script
from benchmarks.upstream import upstream
from benchmarks.work import LARGE, MESSAGES, RESPONSES, SMALL, Client, word_times


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with (
        upstream(tmp_path_factory.mktemp("upstream")) as provider,
        agentpier(Site(tmp_path_factory.mktemp("gateway"), provider.url)) as process,
    ):
        yield process


@pytest.mark.parametrize("model", MODELS.values())
def test_a_large_prompt_crosses_each_wire_and_costs_cpu(gateway, model):
    before = gateway.cpu_seconds()
    assert len(closed_loop(Client(gateway.port, {}, model).plain(LARGE), 0, connections=3)) == 3
    assert gateway.cpu_seconds() > before


@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES])
def test_a_fixed_rate_sends_every_request(gateway, dialect):
    assert len(open_loop(Client(gateway.port, {}).plain(SMALL, dialect), 0.1, rate=100)) == 10


@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES])
def test_a_stream_is_timed_in_each_dialect(gateway, dialect):
    call = Client(gateway.port, {}).frames(Script(chunks=5), dialect)
    assert dialect.last_frame in once(call).body


@pytest.mark.parametrize("model", MODELS.values())
def test_each_word_of_a_stream_has_its_times(gateway, model):
    times = word_times(once(Client(gateway.port, {}, model).stream(Script(chunks=5, gap=0.002))))
    assert [sent <= arrived for sent, arrived in times] == [True] * 5


def test_the_relay_passes_on_whole_answers_and_streams(tmp_path):
    with (
        upstream(tmp_path / "upstream") as provider,
        GATEWAYS["relay"].process(Site(tmp_path / "relay", provider.url)) as relay,
    ):
        client = Client(relay.port, {})
        assert len(closed_loop(client.plain(LARGE), 0, connections=3)) == 3
        assert len(word_times(once(client.stream(Script(chunks=5, gap=0.002))))) == 5


def test_depth_counts_a_request_and_not_the_start_of_the_server(tmp_path):
    functions, stack = depth.measure(tmp_path)
    assert any(name.startswith("providers/") for name in functions)
    assert stack and set(stack) <= set(functions)
    assert not any(name.startswith(("cli/", "config/")) for name in stack)


def test_a_refusal_is_never_timed(gateway):
    with pytest.raises(BenchmarkError, match="401"):
        Client(gateway.port, {"authorization": "Bearer wrong"}).plain(SMALL)


def test_a_wrong_text_is_never_timed(gateway):
    with pytest.raises(BenchmarkError, match=r"wrong answer \(200\)"):
        Client(gateway.port, {}).plain(SMALL, expect="at midnight")
