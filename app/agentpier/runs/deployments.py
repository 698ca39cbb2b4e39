"""Puts a profile's `models` in the order that one run tries them, and notes which one served it.

The order comes from rendezvous hashing, so replicas agree on it unasked. The note in the store
keeps a conversation where it is after a failover, or after the weights have changed.
"""

import dataclasses
import math
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec.structs import replace

from agentpier.core.errors import ProviderNotConfigured, StateUnavailable
from agentpier.core.models import Model
from agentpier.core.threads import in_thread_if
from agentpier.providers.balanced import Balanced
from agentpier.routing.route import Target
from agentpier.runs import recognition
from agentpier.runs.affinity import Affinity
from agentpier.runs.operations import Job, Operation

T = TypeVar("T")

NOTE_SECONDS = 3600
"""Few providers keep a prompt cached for longer."""
_RECENT_BEGINNINGS = 4096
_MOST_REWRITES = 16
"""How often one turn may be asked anew. With more, a program is reusing it as a template."""


@dataclasses.dataclass(frozen=True)
class OnDeployments(Generic[T]):
    """Wraps an operation, and gives it a plan whose models are in this run's order."""

    operation: Operation[T]

    async def do(self, job: Job) -> T:
        run, plan = job.run, job.plan
        is_large = recognition.is_large(run.request.messages)
        affinity = await in_thread_if(is_large, Affinity.of, run) if run.request.messages else None
        targets = plan.route.deployments
        models = {target.name: model for target, model in zip(targets, plan.models, strict=False)}
        # A run that is resumed keeps its order, as far as the config still has those deployments.
        order = [name for name in run.deployments if name in models]
        run.deployments = order or await _ranked(job, affinity)
        chosen = [*(models[name] for name in run.deployments), *plan.models[len(targets) :]]
        result = await self.operation.do(
            replace(job, plan=dataclasses.replace(plan, models=chosen))
        )
        if affinity and run.was_served and run.fallbacks_used < len(run.deployments):
            marks = await in_thread_if(
                recognition.is_large(run.transcript), affinity.marks_after, run
            )
            await _note(job, marks, run.deployments[run.fallbacks_used])
        return result


async def _ranked(job: Job, affinity: Affinity | None) -> list[str]:
    plan, key = job.plan, job.runtime.keys.limits.get(job.run.caller.name)
    needs_price = key is not None and key.budget_usd is not None
    seed, marks = _seed_and_marks(job, affinity)
    noted = await _noted(job, marks) if marks else None
    ranks = {
        target.name: (
            needs_price and not model.info.rates,
            _trouble(model),
            not (weight and target.name == noted),
            -weight / -math.log(_draw(seed, target)),
        )
        for target, weight, model in zip(
            plan.route.targets, plan.route.weights, plan.models, strict=False
        )
        if job.run.operation != "embeddings" or _is_same(target.model, plan.profile.models[0].model)
    }
    if not ranks:
        raise ProviderNotConfigured(f"Its first model is not available: {plan.route.reason}.")
    return sorted(ranks, key=ranks.__getitem__)


def _seed_and_marks(job: Job, affinity: Affinity | None) -> tuple[bytes, list[bytes]]:
    """Requests that begin alike, as with a greeting or with examples, are spread all the same."""
    if affinity is None:
        return job.run.id.encode(), []
    if affinity.last_asked is not None and job.run.is_recorded:
        seen, beginning = job.plan.beginnings, (affinity.seed, len(job.run.request.messages))
        if len(seen) >= _RECENT_BEGINNINGS:
            seen.clear()
        seen[beginning] += 1
        if seen[beginning] > (_MOST_REWRITES if affinity.marks else 1):
            return job.run.id.encode(), affinity.marks[1:]
    return affinity.seed, affinity.marks


def _draw(seed: bytes, target: Target) -> float:
    """Evenly spread between 0 and 1, and never either."""
    return (int.from_bytes(recognition.digest(seed + target.name.encode())[:6]) + 0.5) / 2**48


def _trouble(model: Model) -> int:
    return model.model.host.balancer.trouble(model.info.name) if isinstance(model, Balanced) else 0


def _is_same(model: str, other: str) -> bool:
    """Another model's vectors would be wrong without looking wrong."""
    names = {name.rpartition("/")[2].lower().removesuffix(":latest") for name in (model, other)}
    return len(names) == 1


async def _noted(job: Job, marks: list[bytes]) -> str | None:
    with suppress(StateUnavailable):  # Only a cache is at stake.
        found = await job.engine.state.values.get([_key(job, mark) for mark in marks])
        return next((name.decode() for name in found if name), None)
    return None


async def _note(job: Job, marks: list[bytes], name: str) -> None:
    values, owner = job.engine.state.values, job.run.caller.name
    with suppress(StateUnavailable):
        for mark in marks:
            await values.put(_key(job, mark), name.encode(), NOTE_SECONDS, owner)


def _key(job: Job, mark: bytes) -> str:
    return f"deployment:{mark.hex()}:{job.plan.route.profile}"
