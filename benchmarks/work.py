"""The requests that are timed, and what a right answer to each looks like."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from benchmarks.gateways import KEY, MODELS
from benchmarks.load import Answer, Call, http_message, once
from benchmarks.processes import BenchmarkError
from benchmarks.script import ANSWER, WORD, Script

Json = dict[str, Any]

AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
QUESTION = "When does the tide turn today?"
_PARAGRAPH = (
    'The pilot wrote "wait for slack water" in the log, and the harbour master agreed.\n'
    "Three boats lay at the pier that night, each with its lines doubled against the wind.\n\n"
)


@dataclass(frozen=True)
class Dialect:
    path: str
    messages_field: str
    limit_field: str
    last_frame: bytes
    read: Callable[[Json], tuple[str, int]]
    """An answer's text and the tokens of its prompt."""

    def body(self, messages: list[Json]) -> Json:
        return {self.messages_field: messages, self.limit_field: 256}


CHAT = Dialect(
    "/v1/chat/completions",
    "messages",
    "max_tokens",
    b"data: [DONE]",
    lambda body: (body["choices"][0]["message"]["content"], body["usage"]["prompt_tokens"]),
)
RESPONSES = Dialect(
    "/v1/responses",
    "input",
    "max_output_tokens",
    b"event: response.completed",
    lambda body: (body["output"][0]["content"][0]["text"], body["usage"]["input_tokens"]),
)
MESSAGES = Dialect(
    "/v1/messages",
    "messages",
    "max_tokens",
    b"event: message_stop",
    lambda body: (body["content"][0]["text"], body["usage"]["input_tokens"]),
)


def prose(characters: int) -> str:
    return (_PARAGRAPH * (characters // len(_PARAGRAPH) + 1))[:characters]


def conversation(count: int, characters: int) -> list[Json]:
    """`count` messages of that length, and then a question."""
    text = prose(characters)
    roles = ("user", "assistant")
    earlier = [{"role": roles[number % 2], "content": text} for number in range(count // 2 * 2)]
    return [*earlier, *asking(Script())]


def asking(script: Script) -> list[Json]:
    return [{"role": "user", "content": f"{QUESTION} {script}"}]


SMALL = asking(Script())
LARGE = conversation(20, 10_000)


@dataclass(frozen=True)
class Client:
    """Builds calls to one port, and tries each once to check its whole answer."""

    port: int
    headers: Mapping[str, str]
    model: str = MODELS["openai"]
    base_path: str = ""

    def call(self, path: str, body: Json, is_right: Callable[[bytes], bool]) -> Call:
        return self.post(path, {"model": self.model, **body}, is_right)

    def post(self, path: str, body: Json, is_right: Callable[[bytes], bool]) -> Call:
        """For a route whose body names no model."""
        headers = {**AUTHORIZATION, "content-type": "application/json", **self.headers}
        encoded = msgspec.json.encode(body)
        message = http_message("POST", self.port, self.base_path + path, headers, encoded)
        return Call(self.port, message, is_right)

    def get(self, path: str, is_right: Callable[[bytes], bool]) -> Call:
        return Call(self.port, http_message("GET", self.port, path, AUTHORIZATION), is_right)

    def plain(
        self, messages: list[Json], dialect: Dialect = CHAT, expect: str = ANSWER, **fields: Any
    ) -> Call:
        body = dialect.body(messages) | fields
        expected = expect.encode()
        call = self.call(dialect.path, body, lambda answer: expected in answer)
        text, tokens = dialect.read(msgspec.json.decode(once(call).body))
        if not text.startswith(ANSWER):
            raise BenchmarkError(f"The text is wrong: {text[:300]!r}")
        if tokens < sum(len(message["content"]) for message in messages) // 4:
            raise BenchmarkError(f"Only {tokens} tokens of the prompt reached the upstream.")
        return call

    def frames(self, script: Script, dialect: Dialect, body: Json | None = None) -> Call:
        """A stream in any dialect. Responses repeats the text in its closing events."""

        def is_whole(answer: bytes) -> bool:
            return dialect.last_frame in answer and answer.count(WORD.encode()) >= script.chunks

        body = body or dialect.body(asking(script))
        call = self.call(dialect.path, body | {"stream": True}, is_whole)
        once(call)
        return call

    def stream(self, script: Script) -> Call:
        def is_whole(answer: bytes) -> bool:
            has_ended = answer.rstrip().endswith(CHAT.last_frame)
            return has_ended and answer.count(WORD.encode()) == script.chunks

        call = self.call(CHAT.path, {"messages": asking(script), "stream": True}, is_whole)
        sent = [sent for sent, _ in word_times(once(call))]
        if len(sent) != script.chunks or sent != sorted(sent):
            raise BenchmarkError("The stream's text is incomplete or out of order.")
        return call


def word_times(answer: Answer) -> list[tuple[float, float]]:
    """For each word of a streamed completion, when the upstream sent it and when it arrived."""
    times, unfinished = [], b""
    for arrived, piece in answer.pieces:
        *lines, unfinished = (unfinished + piece).split(b"\n")
        chunks = [msgspec.json.decode(line[5:]) for line in lines if line.startswith(b"data: {")]
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            words = (choice["delta"].get("content") or "").split()
            times += [(float(word.removeprefix(WORD)), arrived) for word in words]
    return times
