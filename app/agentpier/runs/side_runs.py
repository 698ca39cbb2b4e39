"""Embeds text for a tool search, in runs of their own beside the run that searches.

So history and usage show them under the embedding model, and the client's token counts are not
swollen by them. They use the key's budget and `tpm`, but none of its requests or places.
"""

from asyncio import CancelledError
from collections.abc import Hashable

from msgspec.structs import replace

from agentpier.core.errors import as_error
from agentpier.core.request import EmbeddingRequest, Hints, Request
from agentpier.core.run import Run
from agentpier.providers.balanced import Balanced
from agentpier.runs import lifecycle
from agentpier.runs.operations import Embed, Job
from agentpier.tools.search.meaning import Meaning


def meaning_for(job: Job) -> Meaning | None:
    if not (model := job.plan.profile.tool_search_model):
        return None
    engine, parent = job.engine, job.run

    async def identify() -> Hashable:
        plan = await job.runtime.plan(model)
        served = [
            (first.model.host.spec.endpoints[0].base_url, first.info.name)
            for first in plan.models[:1]
            if isinstance(first, Balanced)
        ]
        return *served, repr(plan.options)

    async def embed(texts: list[str]) -> list[bytes]:
        plan = await job.runtime.plan(model)
        hints = Hints(
            traceparent=f"00-{parent.trace_id}-{parent.span.id}-01",
            conversation_id=parent.request.hints.conversation_id,
            via=parent.request.hints.via,
            user=parent.summary().user,
        )
        request = Request(messages=[], model=model, hints=hints)
        run = Run(request, parent.caller, engine.bus.publish)
        run.operation = "embeddings"
        run.route, run.source, run.reason = plan.route.route, plan.route.source, plan.route.reason
        operation = Embed(EmbeddingRequest(model=model, inputs=texts, hints=hints))
        lifecycle.begin(engine, run)
        try:
            result = await operation.do(replace(job, run=run, plan=plan))
        except (Exception, CancelledError) as failure:
            lifecycle.end(engine, run, as_error(failure))
            raise
        lifecycle.end(engine, run, None)
        return result.vectors

    timeout = job.plan.profile.tool_timeout
    return Meaning(model, identify, embed, engine.vectors, parent.caller.name, timeout)
