"""The route of a call on `/mcp`, which goes to a profile's tools and to no model."""

from agentpier.core.errors import NotFound
from agentpier.routing.resolver import AUTO, default_name
from agentpier.routing.route import MOCK, Route, Snapshot, Target


def tool_route(name: str, snapshot: Snapshot) -> Route:
    """`auto` is the default profile or, if there is none, the tools that code has added."""
    profiles = snapshot.setup.config.profiles
    if name not in profiles and name != AUTO:
        raise NotFound(
            f"There is no profile `{name[:200]}`. The address is /mcp/ and a profile's name; "
            "GET /v1/models lists the profiles that this key may use."
        )
    meant = name if name in profiles else default_name(snapshot)
    profile = meant if meant in profiles else None
    return Route(
        name=profile or AUTO,
        # Every route has a runner. This one's is never called, so it is the one that needs nothing.
        runner=MOCK,
        targets=(Target(MOCK, MOCK),),
        source="mcp",
        reason=f"an MCP client calls a tool of `{profile or AUTO}`",
        route="profile" if name in profiles else "default",
        profile=profile,
    )
