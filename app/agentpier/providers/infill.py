"""llama.cpp ignores a completion's `suffix` without a word, and fills gaps on `/infill` instead."""

from msgspec.structs import replace

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json, Native
from agentpier.core.parts import Write
from agentpier.core.tasks import FORMAT, TaskRequest
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import set_fields
from agentpier.formats.tasks.completion import fit_to_vendor
from agentpier.formats.tasks.own_completion import (
    CompletionEnd,
    OwnCompletionDecoder,
    single_prompt,
)
from agentpier.formats.tasks.request import encode_request
from agentpier.providers.task_call import SuffixIgnored, TaskAddress, send_task
from agentpier.providers.transport import Transport

_NOT_ON_INFILL = ("echo", "logprobs")


class GapFiller:
    """Completions with a `suffix`. A server's first answer tells whether it is llama.cpp."""

    def __init__(self, transport: Transport, quirks: Quirks) -> None:
        self._transport = transport
        self._quirks = quirks
        self._llama_cpp: set[str] = set()

    async def send(
        self, address: TaskAddress, request: TaskRequest, model: str, write: Write
    ) -> None:
        transport, server = self._transport, address.endpoint.base_url
        if server not in self._llama_cpp:
            try:
                return await send_task(transport, address, request, model, self._quirks, write)
            except SuffixIgnored:
                self._llama_cpp.add(server)
        if body := self._body(request, model):
            try:
                return await transport.complete(
                    replace(address.endpoint, base_url=server.removesuffix("/v1")),
                    "/infill",
                    address.headers,
                    body,
                    _InfillDecoder(request, model),
                    write,
                    stream=request.stream,
                    via=request.hints.via,
                )
            except UpstreamError as error:
                # The model has no tokens to mark a gap, or another server has taken the address.
                if error.code != "unsupported_feature":
                    raise
                if error.param:
                    self._llama_cpp.discard(server)
        request.dropped.add("suffix")
        request = replace(request, native=Native(FORMAT, set_fields(request.fields, ["suffix"])))
        return await send_task(transport, address, request, model, self._quirks, write)

    def _body(self, request: TaskRequest, model: str) -> Json | None:
        prompt = single_prompt(request)
        if prompt is None or request.extent.answers > 1:
            return None
        body = fit_to_vendor(encode_request(request, model), self._quirks, request.dropped)
        request.dropped.update(name for name in _NOT_ON_INFILL if body.get(name))
        gap = {"input_prefix": prompt, "input_suffix": body["suffix"]}
        return set_fields(body, ("prompt", "suffix", *_NOT_ON_INFILL)) | gap


class _InfillDecoder(OwnCompletionDecoder):
    def step(self, said: Json) -> tuple[str, CompletionEnd | None]:
        counts = said.get("tokens_evaluated", 0), said.get("tokens_predicted", 0)
        end = CompletionEnd(said.get("stop_type") == "limit", *counts)
        return said.get("content", ""), end if said.get("stop") else None
