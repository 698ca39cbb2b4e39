"""The main module of the helper process. It serves calls until the host program lets go of it."""

import asyncio
import gc
import os
import socket
import sys
from contextlib import closing, suppress

from agentpier.core.errors import as_error
from agentpier.providers.helper_process import Channel
from agentpier.providers.transport import Transport
from agentpier.providers.wires.litellm_helper import CallOutcome, WireCall


class _Helper:
    def __init__(self) -> None:
        self._given = dict(os.environ)
        # Only now, since it sets variables that the host's must not replace.
        from agentpier.providers.wires.litellm import LitellmWire

        gc.freeze()
        self._kind = LitellmWire
        self._fixed = {name for name, value in os.environ.items() if self._given.get(name) != value}
        self._transport = Transport()

    async def serve(self, control: socket.socket) -> None:
        tasks: set[asyncio.Task[None]] = set()
        while ends := (await asyncio.to_thread(socket.recv_fds, control, 1, 1))[1]:
            tasks.add(task := asyncio.create_task(self._attend(socket.socket(fileno=ends[0]))))
            task.add_done_callback(tasks.discard)

    async def _attend(self, end: socket.socket) -> None:
        with closing(await Channel.over(end)) as channel, suppress(EOFError, ConnectionError):
            work = asyncio.create_task(self._answer(await channel.receive(), channel))
            try:
                await channel.receive()  # Nothing more comes, so this waits for the hanging up.
            finally:
                work.cancel()

    async def _answer(self, call: WireCall, channel: Channel) -> None:
        self._follow(call.variables)
        self._transport.mark, arguments = call.mark, call.arguments
        dropped = arguments["dropped"] if call.method == "send" else arguments["request"].dropped
        if call.method != "embed":
            arguments["write"] = channel.send
        try:
            method = getattr(self._kind(call.provider, self._transport), call.method)
            outcome = CallOutcome(dropped, await method(**arguments))
        except ConnectionError:
            return
        except Exception as failure:
            error = as_error(failure)
            outcome = CallOutcome(dropped, error=(type(error), vars(error)))
        with suppress(ConnectionError):
            await channel.send(outcome)

    def _follow(self, variables: dict[str, str]) -> None:
        for name in {name for name, _ in variables.items() ^ self._given.items()} - self._fixed:
            if name in variables:
                os.environ[name] = variables[name]
            else:
                os.environ.pop(name, None)
        self._given = variables


if __name__ == "__main__":
    asyncio.run(_Helper().serve(socket.socket(fileno=int(sys.argv[1]))))
