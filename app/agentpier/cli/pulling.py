"""`pull`: has Ollama fetch a model."""

from collections.abc import Iterator

import httpx
import ollama
from rich import progress

from agentpier.cli import terminal
from agentpier.cli.offline import snapshot_of
from agentpier.cli.variables import without_secrets
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError, UpstreamError
from agentpier.providers.pool import tls_context
from agentpier.providers.redaction import Redactor
from agentpier.providers.spec import Endpoint
from agentpier.providers.vendors import TIERS
from agentpier.providers.wires.openai import bearer
from agentpier.routing import ladder

# No limit on reading: Ollama is silent while it verifies a file of many gigabytes.
_TIMEOUT = httpx.Timeout(10, read=None)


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
            _follow(_updates(endpoint, model))
        except UpstreamError as error:
            error.message = f"Ollama at {address} did not pull {model}: {error.message}"
            Redactor(spec).clean(error)
            raise
        terminal.show(f"{model} is ready at {address}.")


def _updates(endpoint: Endpoint, model: str) -> Iterator[ollama.ProgressResponse]:
    try:
        with ollama.Client(
            endpoint.base_url,
            headers=bearer(endpoint),
            timeout=_TIMEOUT,
            follow_redirects=False,
            trust_env=False,
            proxy=endpoint.proxy,
            verify=tls_context(endpoint.ca_file) if endpoint.ca_file else True,
        ) as client:
            yield from client.pull(model, stream=True)
    except ollama.ResponseError as error:
        said = terminal.one_line(str(error.error), 300).rstrip(".")
        raise UpstreamError(f"{said}. Check the name at ollama.com/library.") from error
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise UpstreamError("nothing answers. Run `ollama serve`, or set OLLAMA_HOST.") from error
    except httpx.HTTPError as error:
        raise UpstreamError("the connection broke. Pull again to resume.") from error
    except ValueError as error:
        raise UpstreamError("the answer is not Ollama's. Check OLLAMA_HOST.") from error


def _follow(updates: Iterator[ollama.ProgressResponse]) -> None:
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
        for update in updates:
            previous, status = status, terminal.printable(update.status or "")
            if update.digest:
                if update.digest not in layers:
                    layers[update.digest] = bar.add_task(status, total=update.total)
                bar.update(layers[update.digest], completed=update.completed, total=update.total)
            elif status not in (previous, "success"):
                screen.print(status, style="dim")
    if status != "success":
        raise UpstreamError("the download stopped early. Pull again to resume.")
