"""`pull`: has Ollama fetch a model."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import msgspec
from rich import progress

from agentpier.cli import terminal
from agentpier.cli.offline import snapshot_of
from agentpier.cli.variables import without_secrets
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError, UpstreamError
from agentpier.formats.codec import read_upstream
from agentpier.formats.failures import upstream_error
from agentpier.formats.framing import Lines
from agentpier.providers.redaction import Redactor
from agentpier.providers.spec import Endpoint
from agentpier.providers.transport import Transport
from agentpier.providers.vendors import TIERS
from agentpier.providers.wires.openai import bearer
from agentpier.routing import ladder

_ADVICE = {
    "upstream_unreachable": "nothing answers. Run `ollama serve`, or set OLLAMA_HOST.",
    "upstream_incomplete": "the connection broke. Pull again to resume.",
    "upstream_bad_response": "the answer is not Ollama's. Check OLLAMA_HOST.",
}


class _Update(msgspec.Struct):
    status: str | None = None
    digest: str | None = None
    total: int | None = None
    completed: int | None = None
    error: str | None = None


_UPDATE = msgspec.json.Decoder(_Update)


def pull(sources: Sources, name: str) -> None:
    snapshot = snapshot_of(sources.read())
    if (spec := snapshot.providers.get("ollama")) is None:
        raise ConfigError(
            "Ollama's address is unknown: AP_DISCOVER_OLLAMA is off. Set OLLAMA_HOST."
        )
    is_tier = name.lower() in TIERS
    model = ladder.tier_model("ollama", name.lower(), snapshot) if is_tier else name
    model = model.removeprefix("ollama/")
    for endpoint in spec.endpoints:
        address = without_secrets(endpoint.base_url)
        try:
            asyncio.run(_follow(_updates(endpoint, model)))
        except UpstreamError as error:
            error.message = f"Ollama at {address} did not pull {model}: {error.message}"
            Redactor(spec).clean(error)
            raise
        terminal.show(f"{model} is ready at {address}.")


async def _updates(endpoint: Endpoint, model: str) -> AsyncGenerator[_Update, None]:
    """There is no limit on waiting: Ollama is silent while it verifies a large file."""
    body, lines = {"model": model, "stream": True}, Lines()
    async with aclosing(Transport()) as transport:
        prepared = transport.prepare(endpoint, "/api/pull", bearer(endpoint), body)
        try:
            response = await transport.request(prepared, body, upstream_error)
            while not response.is_drained:
                data = await response.read_some()
                for line in filter(None, lines.feed(data + b"\n" * response.is_drained)):
                    update = read_upstream(line, _UPDATE)
                    if update.error:
                        raise UpstreamError(update.error)
                    yield update
        except UpstreamError as error:
            said = terminal.one_line(error.message, 300).rstrip(".")
            usual = f"{said}. Check the name at ollama.com/library."
            raise UpstreamError(_ADVICE.get(error.code, usual)) from error


async def _follow(updates: AsyncIterator[_Update]) -> None:
    screen = terminal.console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    layers: dict[str, progress.TaskID] = {}
    status = None
    with progress.Progress(*columns, console=screen) as bar:
        async for update in updates:
            previous, status = status, terminal.printable(update.status or "")
            if update.digest:
                if update.digest not in layers:
                    layers[update.digest] = bar.add_task(status, total=update.total)
                bar.update(layers[update.digest], completed=update.completed, total=update.total)
            elif status not in (previous, "success"):
                screen.print(status, style="dim")
    if status != "success":
        raise UpstreamError("the download stopped early. Pull again to resume.")
