from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace

import anthropic
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest
from agentpier.core.models import ModelInfo
from agentpier.formats.anthropic import client_request as messages_dialect
from agentpier.formats.anthropic.provider_request import encode_request
from agentpier.formats.chat import client_request as chat_dialect
from agentpier.formats.history import repair
from agentpier.providers.catalogue import entry
from tests.support.as_sent import as_sent
from tests.support.fake_anthropic import FIELDS, FakeAnthropic

MODELS = st.sampled_from(["haiku-4-5", "sonnet-4-6", "opus-4-8", "haiku-5-5", "sonnet-5-5"])
MARK = {"cache_control": {"type": "ephemeral"}}
IDS = st.sampled_from(["a", "a.b", "a:b", "x" * 70])
CONTENT = st.sampled_from(["", " ", "Hi "]).flatmap(
    lambda text: st.sampled_from([text, [{"type": "text", "text": text, **MARK}]])
)
FUNCTION = st.sampled_from([{"name": "f", "arguments": text} for text in ("", "{", "[]", "{}")])
CALLS = st.lists(st.fixed_dictionaries({"id": IDS, "function": FUNCTION}), max_size=2)
ROLES = st.sampled_from(["system", "developer", "user", "assistant", "tool"])
MESSAGE = st.fixed_dictionaries(
    {"role": ROLES, "content": CONTENT, "tool_call_id": IDS, "tool_calls": CALLS},
    optional={"reasoning_content": st.just("Unsigned.")},
)
TUNING = st.fixed_dictionaries(
    {},
    optional={
        "reasoning_effort": st.sampled_from(["none", "minimal", "high", "max"]),
        "max_tokens": st.sampled_from([1, 1025, 4000, 10**6]),
        "temperature": st.sampled_from([0, 1, 2]),
        "top_p": st.sampled_from([0.5, 1]),
        "tools": st.just([{"type": "function", "function": {"name": "f", "strict": True}}]),
    },
)


def translated(dialect, body, model):
    request, _ = dialect.decode(body, {})
    request.messages = repair(request.messages, "anthropic")
    before = deepcopy(request)
    name = f"claude-{model}"
    sent = as_sent(encode_request(request, ModelInfo(name, entry(name)), set()))
    assert request == before, "a retry or a fallback needs the request as it was"
    return sent


@given(st.lists(MESSAGE, max_size=8), CONTENT, TUNING, MODELS)
def test_any_chat_history_becomes_a_request_that_anthropic_takes(messages, last, tuning, model):
    body = {"messages": [*messages, {"role": "user", "content": last}], **tuning}
    sent = translated(chat_dialect, body, model)
    FakeAnthropic(key=None).check(SimpleNamespace(headers={"anthropic-version": "1"}), sent)


def test_the_fake_takes_only_fields_that_the_sdk_knows():
    known = anthropic.types.beta.message_create_params.MessageCreateParamsStreaming
    # The SDK no longer offers sampling parameters, which only older models take.
    assert FIELDS - known.__annotations__.keys() <= {"temperature", "top_p", "top_k"}


JUNK = st.sampled_from([None, 1, "x", "", [], {}, [1], {"type": "x"}, [{"type": "text"}]])
KINDS = "text image document thinking redacted_thinking tool_use tool_result search_result other"
NAMES = "text source thinking signature id name input tool_use_id content cache_control"
BLOCK = st.fixed_dictionaries(
    {"type": st.sampled_from(KINDS.split())}, optional=dict.fromkeys(NAMES.split(), JUNK)
)
TURN = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "system"]),
        "content": st.lists(BLOCK, max_size=2),
    }
)
FIELD = st.sampled_from(["thinking", "output_config", "metadata", "system", "anthropic-beta"])


@given(st.lists(TURN, max_size=3), st.dictionaries(FIELD, JUNK, max_size=2), MODELS)
def test_a_strange_messages_body_is_refused_or_passed_on(turns, fields, model):
    with suppress(InvalidRequest):
        sent = translated(messages_dialect, {"messages": turns, **fields}, model)
        assert sent["messages"]
        assert "anthropic-beta" not in sent
