"""The probes, which need no key."""

from agentpier.api.call import Call
from agentpier.api.plain import PlainRoute
from agentpier.formats.codec import encode


async def healthz(call: Call) -> None:
    """The process is alive."""
    await call.respond(encode({"status": "ok"}))


async def readyz(call: Call) -> None:
    """200 while requests can be served; 503 with no provider, and while shutting down."""
    status = "draining" if call.engine.is_draining else call.engine.runtimes.status
    is_ready = status not in ("draining", "no-providers")
    await call.respond(encode({"status": status}), 200 if is_ready else 503)


routes = [
    PlainRoute("GET", "/healthz", healthz, tag="operations"),
    PlainRoute("GET", "/readyz", readyz, tag="operations"),
]
