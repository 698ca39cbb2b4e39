import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core import errors
from agentpier.formats.failures import upstream_error
from agentpier.formats.gemini.failures import gemini_error

WINDOW = "This model's maximum context length is 8192 tokens"
QUOTA = "You exceeded your current quota, please check your plan and billing details."
COUNTED = [
    "prompt is too long: 9000 tokens > 8192 maximum",
    "The model returned the following errors: prompt is too long: 9,000 tokens > 8,192 maximum",
    f"{WINDOW}. However, your messages resulted in 9000 tokens. Please reduce the length.",
    f"{WINDOW}. However, you requested 9100 tokens (9000 in the messages, 100 in the completion).",
    f"{WINDOW}. However, your request has 9000 input tokens.",
    f"{WINDOW}. However, you requested 0 output tokens and your prompt contains at least 9000 "
    "input tokens, for a total of at least 9000 tokens.",
    "Input tokens exceed the configured limit of 8192 tokens. Your messages resulted in 9000.",
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
    "Unable to submit request because the input token count is 9000 but model only supports up "
    "to 8192.",
    "This model's maximum prompt length is 8192 but the request contains 9000 tokens.",
    "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum "
    "context length",
    "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
    "Input does not fit in context length. The input has 9000 tokens, but the context length "
    "only supports 8192 tokens.",
    "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
    "loaded with context length of only 8192 tokens, which is not enough.",
    "The number of tokens to keep from the initial prompt is greater than the context length "
    "(n_keep: 9000>= n_ctx: 8192).",
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens).",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Input validation error: `inputs` must have less than 8192 tokens. Given: 9000",
    "Please reduce the length of the messages or completion. Current length is 9000 while limit "
    "is 8192",
    "prompt token count of 9000 exceeds the limit of 8192",
    "Your request exceeded model token limit: 8192 (requested: 9000)",
]
UNCOUNTED = [
    "Your input exceeds the context window of this model.",
    "Input is too long for requested model.",
    "Please reduce the length of the messages or completion.",
    "the input length exceeds the context length",
    "Context size has been exceeded.",
    "max_tokens must be at least 1, got -808.",
]


def classify(status, message, **fields):
    return upstream_error(status, json.dumps({"error": {"message": message, **fields}}).encode())


@pytest.mark.parametrize("said", COUNTED + UNCOUNTED)
def test_an_overflow_is_known_with_its_counts_however_it_arrives(said):
    wrapped = json.dumps({"error": {"message": said}})
    for error in (
        *(classify(status, said) for status in (400, 413, 422, 500, None)),
        classify(400, f"API Error: 400 {wrapped}"),
        classify(400, "Provider returned error", metadata={"raw": wrapped}),
    ):
        assert (type(error), error.status) == (errors.ContextOverflow, 400)
        assert (error.tokens, error.limit) == ((9000, 8192) if said in COUNTED else (None, None))


@pytest.mark.parametrize(
    ("said", "room"),
    [
        (
            f"'max_tokens' or 'max_completion_tokens' is too large: 8000. {WINDOW} and your "
            "request has 3000 input tokens (8000 > 8192 - 3000).",
            5192,
        ),
        (
            f"{WINDOW}. However, you requested about 11000 tokens (2000 of text input, 1000 of "
            "tool input, 8000 in the output).",
            5192,
        ),
        (
            "Requested token count exceeds the model's maximum context length of 8192 tokens. You "
            "requested a total of 11000 tokens: 3000 tokens from the input messages and 8000 "
            "tokens for the completion.",
            5192,
        ),
        ("input length and `max_tokens` exceed context limit: 3000 + 8000 > 8192, decrease", 5192),
        (
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: "
            "3000 `inputs` tokens and 8000 `max_new_tokens`",
            5192,
        ),
        (
            "You passed 193 input tokens and requested 8000 output tokens. However, the model's "
            "context length is only 8192 tokens, resulting in a maximum input length of 192",
            None,
        ),
        (
            f"{WINDOW}. However, you requested 8000 output tokens and your prompt contains 12769 "
            "characters (more than 768 characters, which is the upper bound for 192 input tokens).",
            None,
        ),
        ("max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=8192.", None),
    ],
)
def test_a_limit_beyond_the_window_gives_the_room_where_the_prompt_was_counted(said, room):
    error = classify(400, said)
    assert (type(error), error.limit, error.room) == (errors.NoRoomForAnswer, 8192, room)


@pytest.mark.parametrize(
    "said",
    [
        "max_tokens is too large: 9000. This model supports at most 8192 completion tokens",
        "max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens for x",
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens`",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    ],
)
def test_a_limit_beyond_the_models_own_gives_that(said):
    assert classify(400, said).most == 8192


@pytest.mark.parametrize(
    ("status", "said", "expected"),
    [
        (400, "Your credit balance is too low to access the API.", (502, "insufficient_quota")),
        (402, "Pay up", (502, "insufficient_quota")),
        (403, "Your team 1a2b has either used all available credits", (502, "insufficient_quota")),
        (429, QUOTA, (429, "insufficient_quota")),
        (400, "Incorrect API key provided: xa***yz.", (502, "upstream_auth_failed")),
        (None, "Invalid API key", (502, "upstream_auth_failed")),
        (500, "image input is not supported - hint: add an mmproj", (400, "invalid_request")),
        (429, "Too many tokens, please wait before trying again.", (429, "rate_limit_exceeded")),
        (
            413,
            "Request too large on tokens per minute (TPM): please reduce the length of the input",
            (413, "request_too_large"),
        ),
        (413, "Request exceeds the maximum allowed number of bytes.", (413, "request_too_large")),
    ],
)
def test_whose_fault_it_is(status, said, expected):
    error = classify(status, said)
    assert (error.status, error.code) == expected


@pytest.mark.parametrize("words", [COUNTED[0], COUNTED[2], "Your credit balance is too low"])
@pytest.mark.parametrize(
    "said",
    [
        "Invalid value: '{}'. Supported values are: 'text'.",
        '"{}" is not a role',
        "1 validation error: [{{'loc': ('body',), 'input': {{'content': \"It's so: {}\"}}}}]",
        "Failed to parse input at pos 0: {}",
        "{}: Extra inputs are not permitted",
    ],
)
def test_what_an_error_quotes_is_not_its_cause(said, words):
    assert classify(400, said.format(words)).code == "invalid_request"


@pytest.mark.parametrize(
    ("quota", "code"), [("PerMinute", "rate_limit_exceeded"), ("PerDay", "insufficient_quota")]
)
def test_googles_quota_is_exhausted_only_if_it_is_the_days(quota, code):
    details = [{"retryDelay": "2s"}, {"violations": [{"quotaId": f"Requests{quota}PerProject"}]}]
    body = json.dumps({"error": {"message": QUOTA, "details": details}}).encode()
    assert gemini_error(429, body).code == code


@given(st.lists(st.sampled_from(" ".join(COUNTED).split() + list("{}\"'`0,") + ["9" * 5000])))
def test_any_words_give_an_error(words):
    assert classify(400, " ".join(words)).status == 400
