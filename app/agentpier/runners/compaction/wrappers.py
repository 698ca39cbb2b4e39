"""Puts a run's model inside the wrappers that this run can need, and no others."""

from agentpier.core.context import RunContext
from agentpier.core.request import Request
from agentpier.formats.context.asking import is_asked
from agentpier.runners.answer_writer import AnswerWriter
from agentpier.runners.compaction.as_asked import Shortening
from agentpier.runners.compaction.own_turns import Compacting
from agentpier.runners.compaction.widening import TurnTaker, Widening
from agentpier.runners.compaction.window import Gauge
from agentpier.runners.failover import Failover


def wrapped_model(context: RunContext, writer: AnswerWriter, request: Request) -> TurnTaker:
    model: TurnTaker
    if request.native and is_asked(request.native.fields):
        model = Shortening(context, writer, Gauge(context), request)
    elif context.executor:
        model = Compacting(context, writer, Gauge(context))
    else:
        model = Failover(context, writer)
    return Widening(model, context, writer) if len(context.models) > 1 else model
