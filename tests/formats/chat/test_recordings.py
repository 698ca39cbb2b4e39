"""Real answers of the vendors that speak chat completions, at arbitrary byte splits."""

import json

import pytest

from agentpier.core.errors import UpstreamAuthError, UpstreamError
from agentpier.core.messages import Reasoning, Refusal
from agentpier.formats.chat.provider_answer import ChatDecoder
from tests.support.decoding import decode
from tests.support.outside import recording, recordings

LABELS = ["lookup_harbor_label", "lookup_orchard_label"]
STOCKS = ["GetWeatherArgs", "get_stock_price"]
PRODUCTS = ["get_country", "get_product_name"]
REPORTS = ["page_oncall", "file_report"]
AIR = ["get_weather", "get_air_quality"]
WEATHER = ["reasoning_weather"]
# The finish reason; tokens in, out, cached and spent on reasoning; the tools called.
ANSWERS = {
    "openai/azure_filter_chunks.sse": ("stop", 15, 78, 0, 64, []),
    "openai/cache_read.sse": ("stop", 4597, 4, 4480, 0, []),
    "openai/cache_read_nonstream.json": ("stop", 4020, 4, 4012, 0, []),
    "openai/length.sse": ("length", 79, 1, 0, 0, []),
    "openai/logprobs.sse": ("stop", 9, 2, 0, 0, []),
    "openai/parallel_tool_calls.sse": ("tool_calls", 149, 60, 0, 0, STOCKS),
    "openai/parallel_tool_calls_no_args.sse": ("tool_calls", 398, 40, 0, 0, PRODUCTS),
    "openai/reasoning_exhausts_budget.sse": ("length", 16, 16, 0, 16, []),
    "openai/refusal.sse": ("stop", 79, 11, 0, 0, []),
    "openai/structured_output.sse": ("stop", 79, 14, 0, 0, []),
    "openai/text.sse": ("stop", 14, 30, 0, 0, []),
    "openai/text_after_tool_result.sse": ("stop", 78, 9, 0, 0, []),
    "openai/text_nonstream.json": ("stop", 16, 363, 0, 0, []),
    "openai/three_choices.sse": ("stop", 79, 42, 0, 0, []),
    "openai/tool_call.sse": ("tool_calls", 53, 15, 0, 0, ["get_capital"]),
    "openai/tool_call_long_args.sse": ("tool_calls", 481, 49, 0, 0, ["final_result"]),
    "openai/tool_call_truncated.sse": ("length", 101, 16, 0, 0, ["file_report"]),
    "groq/parallel_tool_calls.sse": ("tool_calls", 359, 35, 0, 0, LABELS),
    "groq/reasoning_cache_length.sse": ("length", 1795, 16, 1792, 14, []),
    "groq/reasoning_tool_call.sse": ("tool_calls", 304, 49, 0, 23, ["get_something_by_name"]),
    "groq/text.sse": ("stop", 69, 16, 0, 0, []),
    "groq/tool_call.sse": ("tool_calls", 210, 15, 0, 0, ["weather"]),
    "mistral/parallel_tool_calls.sse": ("tool_calls", 213, 16, 0, 0, LABELS),
    "mistral/text.sse": ("stop", 22, 8, 0, 0, []),
    "mistral/thinking_content_array.sse": ("stop", 31, 66, 0, 0, []),
    "mistral/tool_call_cached.sse": ("tool_calls", 159, 28, 128, 0, ["weather"]),
    "mistral/tool_call_incremental.sse": ("tool_calls", 171, 14, 128, 0, ["webSearchTool"]),
    "mistral/tool_call_truncated.sse": ("length", 125, 4, 0, 0, ["file_report"]),
    "xai/reasoning_text_trimmed.sse": ("stop", 12, 291, 11, 290, []),
    "xai/reasoning_tool_call.sse": ("tool_calls", 307, 253, 306, 227, ["weather"]),
    "xai/text_nonstream.json": ("stop", 12, 322, 2, 320, []),
    "xai/tool_call_nonstream.json": ("tool_calls", 307, 281, 244, 255, ["weather"]),
    "deepseek/parallel_tool_calls_truncated.sse": ("length", 434, 56, 384, 0, REPORTS),
    "deepseek/reasoning_nonstream.json": ("stop", 18, 345, 0, 315, []),
    "deepseek/reasoning_parallel_tool_calls.sse": ("tool_calls", 492, 108, 384, 30, AIR),
    "deepseek/reasoning_tool_call.sse": ("tool_calls", 339, 83, 320, 39, ["weather"]),
    "deepseek/text.sse": ("stop", 11, 8, 0, 0, []),
    "deepseek/tool_call_cached.sse": ("tool_calls", 495, 65, 384, 0, ["weather"]),
    "openrouter/reasoning_encrypted.sse": ("stop", 9, 104, 0, 0, []),
    "openrouter/reasoning_signature.sse": ("stop", 43, 36, 0, 13, []),
    "openrouter/reasoning_signature_tool_call.sse": ("tool_calls", 626, 106, 0, 54, WEATHER),
    "openrouter/text.sse": ("stop", 15, 9, 0, 0, []),
    "openrouter/tool_call.sse": ("tool_calls", 633, 75, 0, 0, ["weather"]),
    "openrouter/tool_call_repeated_header.sse": ("tool_calls", 57, 17, 0, 0, ["llm_version"]),
    "ollama/v1_reasoning_text.sse": ("stop", 74, 45, 0, 0, []),
    "ollama/v1_reasoning_tool_call.sse": ("tool_calls", 169, 55, 0, 0, ["weather"]),
}
# The HTTP status, None inside a stream; our code; a piece of the message.
ERRORS = {
    "openai/error_400_unsupported_role.json": (400, "unsupported_value", "does not support"),
    "openai/error_404_model.json": (404, "model_not_found", "does not exist"),
    "groq/error_400_tool_use_failed.json": (400, "tool_use_failed", "did not match schema"),
    "groq/error_404_model.json": (404, "model_not_found", "does not exist"),
    "groq/error_mid_stream.sse": (None, "tool_use_failed", "did not match schema"),
    "mistral/error_400.json": (400, "invalid_request", "Invalid model"),
    "mistral/error_401.json": (401, "upstream_auth_failed", "Invalid API Key"),
    "deepseek/error_400_context_length.json": (400, "context_length_exceeded", "maximum context"),
    "deepseek/error_401.json": (401, "upstream_auth_failed", "Authentication Fails"),
    "openrouter/error_429_upstream.json": (429, "rate_limit_exceeded", "rate-limited upstream"),
    "openrouter/error_mid_stream.sse": (None, "invalid_request", "Token limit reached"),
    "ollama/v1_error_400_context_length.json": (400, "context_length_exceeded", "prompt too long"),
}


def replay(name, seed=0):
    return decode(ChatDecoder(), recording(name), stream=name.endswith(".sse"), seed=seed)


def deltas(name):
    """The first choice's pieces, read in the plainest way there is."""
    data = recording(name)
    if name.endswith(".json"):
        return [json.loads(data)["choices"][0]["message"]]
    chunks = [json.loads(line[5:]) for line in data.splitlines() if line.startswith(b"data: {")]
    return [c["delta"] for chunk in chunks for c in chunk["choices"] if c["index"] == 0]


def test_no_recording_is_left_out():
    found = recordings("openai", "groq", "mistral", "xai", "deepseek", "openrouter", "ollama")
    ours = {name for name in found if not name.startswith("ollama/") or "/v1_" in name}
    assert ours - {"absent"} <= ANSWERS.keys() | ERRORS.keys()


@pytest.mark.parametrize("name", ANSWERS)
def test_an_answer_has_its_reason_usage_and_calls(name):
    for seed in range(3):
        answer = replay(name, seed)
        usage, calls = answer.usage, answer.first.message().calls
        tokens = (
            usage.input_tokens,
            usage.output_tokens,
            usage.cached_tokens,
            usage.reasoning_tokens,
        )
        assert (answer.first.finish.reason, *tokens, [c.name for c in calls]) == ANSWERS[name]
        assert len({call.id for call in calls}) == len(calls)


@pytest.mark.parametrize("name", [name for name in ANSWERS if "content_array" not in name])
def test_no_text_reasoning_or_argument_is_lost(name):
    message, pieces = replay(name).first.message(), deltas(name)
    reasoning = "".join(block.text for block in message.content if type(block) is Reasoning)
    assert message.text == "".join(piece.get("content") or "" for piece in pieces)
    assert reasoning == "".join(
        p.get("reasoning_content") or p.get("reasoning") or "" for p in pieces
    )
    sent = [call["function"].get("arguments") for p in pieces for call in p.get("tool_calls") or ()]
    expected = "".join("{}" if text == "null" else text or "" for text in sent)
    assert "".join(call.arguments for call in message.calls) == expected


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_keeps_its_status_and_reason(name):
    status, code, words = ERRORS[name]
    with pytest.raises(UpstreamError, match=words) as raised:
        if status:
            raise ChatDecoder().failure(status, recording(name))
        replay(name)
    assert raised.value.code == code
    assert raised.value.status == {401: 502, None: 400}.get(status, status)
    assert isinstance(raised.value, UpstreamAuthError) == (status == 401)


def test_mistrals_content_array_is_reasoning_and_then_text():
    thought, text = replay("mistral/thinking_content_array.sse").first.message().content
    assert thought.text.startswith("The user is asking for the product")
    assert text.text == "144"


def test_a_refusal_is_not_text():
    [block] = replay("openai/refusal.sse").first.message().content
    assert block == Refusal("I'm sorry, I can't assist with that request.")


def test_choices_stay_apart():
    choices = replay("openai/three_choices.sse").choices.values()
    assert [json.loads(choice.message().text)["city"] for choice in choices] == [
        "San Francisco"
    ] * 3


def test_logprobs_spell_the_text():
    assert [score["token"] for score in replay("openai/logprobs.sse").first.logprobs] == [
        "Foo",
        "!",
    ]


def test_signed_reasoning_is_one_whole_block():
    thought = replay("openrouter/reasoning_signature_tool_call.sse").first.message().content[0]
    [detail] = thought.native.fields["reasoning_details"]
    assert detail["text"] == thought.text
    assert len(detail["signature"]) > 100


@pytest.mark.parametrize(
    ("name", "usd"), [("openrouter/text.sse", 0.00006), ("xai/text_nonstream.json", 0.00016415)]
)
def test_the_providers_own_cost_is_kept(name, usd):
    assert replay(name).usage.cost_usd == pytest.approx(usd)
