import asyncio
import json
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from agentpier.telemetry.spans import MAX_CONTENT_CHARS
from benchmarks.ports import free_port
from tests.support.gateway import eventually, openai_env, user
from tests.support.outside import clean_environment
from tests.support.process import serving
from tests.support.upstream import KEY, Call, Failure, Reply

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
TOOLS = """
import agentpier

@agentpier.tool
def shout(text: str) -> str:
    return text.upper()

@agentpier.tool
def fail(text: str) -> str:
    raise ValueError(text)

@agentpier.tool
def guarded() -> str:
    return "done"
"""


def value(wrapped):
    found = getattr(wrapped, wrapped.WhichOneof("value"))
    return [value(item) for item in found.values] if hasattr(found, "values") else found


def attributes(holder):
    return {pair.key: value(pair.value) for pair in holder.attributes}


@pytest.fixture
async def collector():
    """An OTLP receiver. It answers only while `is_awake` is set."""
    seen = SimpleNamespace(spans=[], requests=[], raw=b"", is_awake=asyncio.Event())
    seen.is_awake.set()

    async def receive(request):
        body = await request.read()
        seen.requests.append(request)
        await seen.is_awake.wait()
        seen.raw += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            seen.resource = attributes(batch.resource)
            seen.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return web.Response()

    app = web.Application()
    app.router.add_post("/{path:.*}", receive)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    seen.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield seen
    await runner.cleanup()


@pytest.fixture
def traced(collector, start, upstream):
    async def traced(**env):
        helper = {"model": "gpt-4o", "tools": ["t.*"], "approve": ["t.guarded"]}
        config = {"python_tools": ["t.py"], "profiles": {"helper": helper}}
        env = {**openai_env(upstream), ENDPOINT: collector.url, **env}
        return await start(config, env, {"t.py": TOOLS})

    return traced


async def flushed(gateway, collector):
    await gateway.engine.aclose()
    return collector.spans


def tree(spans, parent):
    children = [span for span in spans if span.parent_span_id.hex() == parent]
    children.sort(key=lambda span: span.start_time_unix_nano)
    return [(span.name, tree(spans, span.span_id.hex())) for span in children]


def named(spans, name):
    return next(span for span in spans if span.name == name)


def play_secrets(upstream):
    calls = [Call("shout", {"text": "secret a"}), Call("fail", {"text": "secret b"})]
    upstream.script(Reply("secret c", calls, reasoning="secret d"), Reply("secret e"))


async def test_a_run_becomes_nested_spans_within_the_callers_trace(traced, upstream, collector):
    gateway = await traced()
    upstream.script(Failure(500), Reply(calls=[Call("shout", {"text": "a"})]), Reply("Done"))
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    answer = await gateway.post("helper", headers=headers, temperature=0.5)
    spans = await eventually(lambda: len(collector.spans) == 7 and collector.spans)

    call = ("chat gpt-4o", [])
    turns = [("turn", [call, call, ("execute_tool shout", [])]), ("turn", [call])]
    assert tree(spans, CALLER) == [("invoke_agent helper", turns)]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    by_id = {span.span_id.hex(): span for span in spans}
    for event in (event for event in gateway.events if "span_id" in event):
        span = by_id[event["span_id"]]
        parent = by_id.get(span.parent_span_id.hex(), span)
        assert parent.start_time_unix_nano <= span.start_time_unix_nano
        assert span.start_time_unix_nano - 1e3 <= event["time"] * 1e9
        assert event["time"] * 1e9 <= span.end_time_unix_nano + 1e3
        assert span.end_time_unix_nano <= parent.end_time_unix_nano

    root = attributes(named(spans, "invoke_agent helper"))
    assert root["agentpier.run_id"] == answer.headers["x-agentpier-run-id"]
    assert (root["gen_ai.usage.input_tokens"], root["gen_ai.request.temperature"]) == (20, 0.5)
    failed, served, _ = (span for span in spans if span.name == "chat gpt-4o")
    assert (failed.status.code, served.kind) == (Status.STATUS_CODE_ERROR, Span.SPAN_KIND_CLIENT)
    assert attributes(served) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "agentpier.cost_usd": pytest.approx(7.5e-5),
    }
    assert [event.name for event in named(spans, "turn").events] == ["agent.llm.retry"]
    assert collector.requests[0].path == "/v1/traces"
    assert collector.resource["service.name"] == "agentpier"


async def test_spans_hold_no_content_and_no_keys(traced, upstream, collector):
    gateway = await traced()
    play_secrets(upstream)
    await gateway.chat("helper", "secret prompt", stream=True, stop=["secret f"])
    upstream.script(Failure(400, f"secret g {KEY}"))
    await gateway.post("helper", "secret prompt")
    spans = await flushed(gateway, collector)

    errors = [span.name for span in spans if span.status.code == Status.STATUS_CODE_ERROR]
    assert errors == ["execute_tool fail", "invoke_agent helper", "chat gpt-4o"]
    assert b"secret" not in collector.raw.lower()
    assert KEY.encode() not in collector.raw


async def test_content_is_sent_when_asked_for(traced, upstream, collector):
    gateway = await traced(AP_TRACE_CONTENT="true")
    play_secrets(upstream)
    await gateway.chat("helper", "secret prompt")
    spans = await flushed(gateway, collector)

    root = attributes(named(spans, "invoke_agent helper"))
    asked = {"role": "user", "parts": [{"type": "text", "content": "secret prompt"}]}
    assert json.loads(root["gen_ai.input.messages"]) == [asked]
    (answer,) = json.loads(root["gen_ai.output.messages"])
    assert (answer["parts"][0]["content"], answer["finish_reason"]) == ("secret e", "stop")
    tool = attributes(named(spans, "execute_tool shout"))
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"text": "secret a"}
    assert tool["gen_ai.tool.call.result"] == "SECRET A"
    assert "secret b" in named(spans, "execute_tool fail").status.message


async def test_a_long_conversation_keeps_its_end_and_stays_json(traced, upstream, collector):
    gateway = await traced(AP_TRACE_CONTENT="true")
    upstream.script(Reply("ok"))
    await gateway.chat("gpt-4o", messages=user("first") + user("x" * 300_000) + user("last"))
    root = attributes(named(await flushed(gateway, collector), "invoke_agent gpt-4o"))
    long, last = (m["parts"][0]["content"] for m in json.loads(root["gen_ai.input.messages"]))
    assert (0 < len(long) < MAX_CONTENT_CHARS, last) == (True, "last")


async def test_embeddings_are_not_called_a_chat(traced, collector):
    gateway = await traced()
    await gateway.openai.embeddings.create(model="text-embedding-3-small", input="a")
    call = named(await flushed(gateway, collector), "embeddings text-embedding-3-small")
    assert attributes(call)["gen_ai.operation.name"] == "embeddings"


async def test_a_cancelled_run_closes_every_span(traced, upstream, collector):
    gateway = await traced()
    upstream.script(Reply(calls=[Call("guarded")]))
    asking = asyncio.create_task(gateway.post("helper"))
    (waiting,) = await eventually(lambda: gateway.events_of("agent.input.request"))
    await gateway.http.post(f"/runs/{waiting['run_id']}/cancel")
    await asking
    spans = await flushed(gateway, collector)

    root, tool = named(spans, "invoke_agent helper"), named(spans, "execute_tool guarded")
    assert attributes(root)["agentpier.outcome"] == "cancelled"
    assert tool.end_time_unix_nano == root.end_time_unix_nano
    assert [event.name for event in tool.events] == ["agent.input.request", "agent.gate.decision"]
    assert attributes(tool.events[1])["outcome"] == "denied"


@pytest.mark.parametrize(
    ("sampler", "traced_models"),
    [
        ({}, "on odd alone"),
        ({"OTEL_TRACES_SAMPLER": "always_on"}, "on odd off alone"),
        (
            {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
            "on odd",
        ),
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
    ],
)
async def test_sampling_follows_the_caller_and_the_variables(
    traced, collector, sampler, traced_models
):
    gateway = await traced(**sampler)
    for model, flags in {"on": "01", "odd": "03", "off": "02"}.items():
        await gateway.post(model, headers={"traceparent": f"00-{TRACE}-{CALLER}-{flags}"})
    await gateway.post("alone", headers={"traceparent": "nonsense"})
    spans = await flushed(gateway, collector)
    assert [span.name.removeprefix("invoke_agent ") for span in spans] == traced_models.split()


async def test_a_server_reads_dotenv_and_sends_its_last_spans_at_sigterm(tmp_path, collector):
    dotenv = f"""
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={collector.url}/own/path
        OTEL_EXPORTER_OTLP_HEADERS=authorization=Basic%20bWFkZTp1cA==,x-team=a
        OTEL_EXPORTER_OTLP_COMPRESSION=gzip
        OTEL_SERVICE_NAME=edge
        OTEL_RESOURCE_ATTRIBUTES=deployment.environment.name=staging
        AP_FALLBACK_TO_MOCK=true
    """
    async with serving(tmp_path / "gateway", files={".env": dotenv}) as gateway:
        await gateway.chat()
        gateway.process.terminate()
        assert await gateway.exited() == 0
    request = collector.requests[0]
    assert (request.path, request.headers["authorization"]) == ("/own/path", "Basic bWFkZTp1cA==")
    assert request.headers["content-encoding"] == "gzip"
    wanted = {"service.name": "edge", "deployment.environment.name": "staging"}
    assert wanted.items() <= collector.resource.items()
    assert tree(collector.spans, "") == [("invoke_agent auto", [("turn", [("chat mock", [])])])]


@pytest.mark.parametrize("fault", ["hangs", "refuses"])
async def test_a_dead_collector_holds_up_neither_runs_nor_the_exit(tmp_path, collector, fault):
    collector.is_awake.clear()
    url = collector.url if fault == "hangs" else f"http://127.0.0.1:{free_port()}"
    env = {ENDPOINT: url, "OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "AP_FALLBACK_TO_MOCK": "true"}
    async with serving(tmp_path / "gateway", env=env) as gateway:
        await gateway.chat()
        await eventually(lambda: collector.requests or "retrying" in gateway.log)
        statuses = Counter([(await gateway.post()).status_code for _ in range(50)])
        gateway.process.terminate()
        async with asyncio.timeout(20):
            assert (await gateway.exited(), statuses) == (0, {200: 50})
    assert "last spans may be lost" in gateway.log


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        (ENDPOINT, "127.0.0.1:4318"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hush"),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "soon"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "absent.pem"),
        ("OTEL_TRACES_SAMPLER", "xray"),
    ],
)
async def test_a_bad_variable_is_named_and_the_server_starts(traced, caplog, name, setting):
    gateway = await traced(**{name: setting})
    assert (await gateway.http.get("/readyz")).status_code == 200
    assert f"Traces are off. {name} " in caplog.text
    assert "hush" not in caplog.text


def test_opentelemetry_is_not_imported_until_it_is_needed(tmp_path):
    script = "import sys, agentpier.runs.engine; exit('opentelemetry.sdk' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=clean_environment(tmp_path), check=True)
