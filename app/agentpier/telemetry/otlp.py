"""The OpenTelemetry SDK's exporter, fed from a thread.

The SDK reads only the process's environment, so the variables are read here, where `.env` counts.
"""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable
from urllib.parse import unquote

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from agentpier.config.environment import Environment
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError
from agentpier.core.run import Run
from agentpier.telemetry.spans import spans_of

log = logging.getLogger(__name__)

MAX_RUNS = 2048
MAX_SPANS = 8192
CLOSE_SECONDS = 2
_BUILD_SECONDS = 0.1
_SEND_MILLIS = 1000

# The SDK logs a header that it cannot parse, secret and all, so none of those may reach it.
_PAIR = re.compile(r'\s*([\w.-]+)\s*=([^";\\\x00-\x1f\x7f-\U0010ffff]*)', re.ASCII)
_SAMPLED = re.compile(r".{54}[13579bdf]")
_SAMPLER = re.compile(r"(parentbased_)?(always_on|always_off|traceidratio)")


class Exporter:
    """Runs become spans at once, so that a dead collector keeps no prompts in memory."""

    def __init__(self, setup: Setup) -> None:
        environment = setup.environment
        self._is_sampled = _sampler(environment)
        self._resource = _resource(environment)
        self._has_content = setup.settings.trace_content
        # Content makes spans large, and the queue counts them rather than their bytes.
        room = MAX_SPANS // 8 if self._has_content else MAX_SPANS
        self._processor = BatchSpanProcessor(
            _span_exporter(setup),
            max_queue_size=room,
            max_export_batch_size=room // 16,
            schedule_delay_millis=_SEND_MILLIS,
        )
        self._waiting: deque[Run] = deque(maxlen=MAX_RUNS)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="agentpier-traces", daemon=True)
        self._thread.start()

    def add(self, run: Run) -> None:
        if self._is_sampled(run):
            self._waiting.append(run)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_SECONDS)
        if self._thread.is_alive():
            log.warning("The trace collector is not answering, so the last spans may be lost.")

    def _work(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_BUILD_SECONDS)
            while self._waiting:
                self._send(self._waiting.popleft())
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _send(self, run: Run) -> None:
        try:
            for span in spans_of(run, self._resource, self._has_content):
                self._processor.on_end(span)
        except Exception:
            log.exception("%s could not be traced.", run.id)


def _span_exporter(setup: Setup) -> OTLPSpanExporter:
    environment = setup.environment

    def variable(suffix: str) -> str:
        specific = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
        return specific if specific in environment else f"OTEL_EXPORTER_OTLP_{suffix}"

    def path(suffix: str) -> str | None:
        name = environment.get(variable(suffix))
        if name and not (setup.directory / name).is_file():
            raise ConfigError(f"{variable(suffix)} names {name}, which is not a file.")
        return name and str(setup.directory / name)

    protocol, address = variable("PROTOCOL"), variable("ENDPOINT")
    if environment.get(protocol, "http/protobuf").lower() != "http/protobuf":
        raise ConfigError(f"{protocol} must be http/protobuf, which is usually on port 4318.")
    url = environment[address]
    if not url.lower().startswith(("http://", "https://")):
        raise ConfigError(f"{address} must start with http:// or https://.")
    compression = environment.get(variable("COMPRESSION"), "none").lower()
    if compression not in [kind.value for kind in Compression]:
        raise ConfigError(f"{variable('COMPRESSION')} must be gzip, deflate or none.")
    return OTLPSpanExporter(
        endpoint=url if "TRACES" in address else f"{url.rstrip('/')}/v1/traces",
        headers=_pairs(environment, variable("HEADERS")),
        timeout=_number(environment, variable("TIMEOUT"), 10_000) / 1000,
        compression=Compression(compression),
        certificate_file=path("CERTIFICATE"),
        client_certificate_file=path("CLIENT_CERTIFICATE"),
        client_key_file=path("CLIENT_KEY"),
    )


def _resource(environment: Environment) -> Resource:
    attributes = {"service.name": "agentpier", **_pairs(environment, "OTEL_RESOURCE_ATTRIBUTES")}
    if name := environment.get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = name
    return Resource.create(attributes)


def _sampler(environment: Environment) -> Callable[[Run], bool]:
    named = environment.get("OTEL_TRACES_SAMPLER", "parentbased_always_on")
    if not (sampler := _SAMPLER.fullmatch(named.lower())):
        raise ConfigError(
            "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, "
            "with or without parentbased_ in front."
        )
    follows_caller, kind = sampler.groups()
    ratio = float(kind == "always_on")
    if kind == "traceidratio":
        ratio = _number(environment, "OTEL_TRACES_SAMPLER_ARG", 1)

    def is_sampled(run: Run) -> bool:
        if follows_caller and run.span.parent_id:
            return bool(_SAMPLED.match(run.request.hints.traceparent or ""))
        return int(run.trace_id[16:], 16) < ratio * 2**64

    return is_sampled


def _pairs(environment: Environment, name: str) -> dict[str, str]:
    pairs = {}
    for text in filter(str.strip, environment.get(name, "").split(",")):
        if not (pair := _PAIR.fullmatch(text)):
            raise ConfigError(f"{name} must be name=value pairs with commas, percent-encoded.")
        pairs[pair[1]] = unquote(pair[2]).strip()
    return pairs


def _number(environment: Environment, name: str, default: float) -> float:
    try:
        return float(environment.get(name, default))
    except ValueError:
        raise ConfigError(f"{name} must be a number.") from None
