"""How providers say that a prompt or a limit is too large, or that an account cannot be used.

Few of them have a code for it, and their statuses disagree. A pattern is matched against a message
in lower case, without its backticks, and with `#` standing for a number.
"""

OVERFLOW_CODES = frozenset({
    "context_length_exceeded", "exceed_context_size_error", "model_context_window_exceeded",
    "model_max_prompt_tokens_exceeded",
})  # fmt: skip
OVERFLOW = (
    r"(prompt|input)( \(.{1,20}\))? (is )?too long",  # Anthropic, Bedrock, Ollama, vLLM
    r"maximum (context|prompt|model) length",  # OpenAI, DeepSeek, Mistral, OpenRouter, vLLM, xAI
    r"exceed\w* .{0,40}context (length|size|window|limit)",  # OpenAI, llama.cpp, Ollama
    r"context (length|size|window) (has been |is |was )?exceed",  # llama.cpp, MiniMax
    r"(greater|larger|longer) than the .{0,20}context (length|size)",  # LM Studio, SGLang
    r"does not fit in context length|context length (is|of) only",  # LM Studio, vLLM
    r"input token count .{0,30}(exceeds the maximum|but model only supports)",  # Google
    r"reduce the length of the (messages|input)",  # Groq, Cerebras
    r"input tokens exceed the configured limit",  # OpenAI
    r"input length .{0,20}exceeds (the )?maximum allowed",  # SGLang, OpenRouter
    r"inputs tokens \+ max_new_tokens must be|inputs must have less than # tokens",  # TGI
    r"max_tokens must be at least 1, got -",  # vLLM, which took the prompt from its window
    r"cannot be greater than max_model_len",  # vLLM
    r"too many (input )?tokens[.:] (max input|total number|size limit)",  # Bedrock, Cohere
    r"prompt token count of # exceeds the limit|exceeded model token limit",  # Copilot, Moonshot
    r"range of input length should be|prompt exceeds max length",  # Alibaba, Z.ai
)

# The counts in such a message. In each list, the first pattern that fits gives the number.
WINDOW = (
    r"(?:tokens|\d) > # maximum|limit: \d+ \+ \d+ > #",
    r"with # maximum context",
    r"(?:context|prompt|model) (?:length|size|window) (?:is |of |only |supports |\()+#",
    r"(?:tokens allowed|allowed (?:input )?length|supports up to|limit|max input tokens)"
    r"(?: of| is|:)? \(?#",
    r"(?:must be <=|have less than|cannot exceed|n_ctx:|be \[1,) #",
    r"max_model_len=(?:max_total_tokens=)?#",
)
PROMPT = (
    r"# tokens > \d|limit: # \+",
    r"(?:resulted in|contains|has|passed|given:|keep the first|received) (?:at least )?#"
    r"(?![\d,]* char)",
    r"(?:request|input|prompt|length|token count) \((?:length )?#",
    r"(?:token count(?: is| of|:)|current length is|n_keep:|requested:) #",
)
ANSWER = (
    r"# (?:tokens )?(?:in|for) the (?:completion|output)",
    r"requested # output tokens|is too large: #|\d \+ # >|and # max_new_tokens|tokens=# cannot",
)
TOTAL = (r"requested (?:about |a total of |up to )?# tokens",)

OUTPUT_LIMIT = (
    r"supports at most # completion tokens",  # OpenAI, SGLang
    r"max_tokens: \d+ > #, which is the maximum",  # Anthropic
    r"(?<!\+ )max[_ ](?:completion_|new_)?tokens must be (?:less than or equal to|<=) #",  # Groq
    r"range of max_tokens (?:is|should be) \[1, #\]",  # DeepSeek, Alibaba
    r"maximum tokens you requested exceeds the model limit of #",  # Bedrock
)

BAD_REQUEST = (
    r"(image|audio) input is not supported|failed to parse tool call arguments|jinja exception",
)
"""llama.cpp calls these a 500, which would be retried and counted against its health."""

RATE_LIMIT = (r"tokens per (min|hour|day)|\(tp[md]\)|rate.limit",)
"""Groq sends one as a 413, with the advice to shorten the messages."""

CREDIT_CODES = frozenset({
    "insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active",
    "blocked_api_access", "exceeded_current_quota_error", "insufficient_balance", "arrearage",
})  # fmt: skip
CREDIT = (
    r"(your )?credit balance is too low",  # Anthropic
    r"you have reached your specified (workspace )?api usage limits",  # Anthropic
    r"insufficient (account )?(balance|credits?|funds)",  # DeepSeek, OpenRouter, Z.ai
    r"key limit exceeded",  # OpenRouter
    r"billing hard limit has been reached",  # OpenAI
    # Google says the same words of a minute's quota, but goes on in another way.
    r"you exceeded your current quota.{0,50}(\.?$|read the docs: https://platform)",
    r"your prepayment credits are depleted|your .{0,30}exceeded its (monthly )?spending cap",
    r"this api method requires billing",  # Google
    r"your .{0,70}(used all available credits|n't have any credits)",  # xAI
    r"you have (run out of credits|exceeded your monthly included credits)",  # xAI, Hugging Face
)

KEY_CODES = frozenset({
    "invalid_api_key", "authentication_error", "account_deactivated", "organization_restricted",
})  # fmt: skip
KEY = (
    r"(incorrect|invalid|wrong) (x-)?api[ _-]?key",  # xAI, Mistral, Cerebras, Claude Code
    r"(the |your )?api key (is |was |has )?(not valid|invalid|expired|disabled|blocked|reported)",
    r"the security token included in the request is (invalid|expired)",  # Bedrock
    r"the request signature we calculated does not match|authentication fail(ed|s)",  # Bedrock
    r"(this )?organization has been (disabled|restricted)",  # Anthropic, Groq
)

ABOUT_THE_REQUEST = (
    r"extra inputs are not permitted|unrecognized request argument|unknown (name|parameter|field)",
)
"""Such a message repeats a name that the caller chose, without quotation marks."""
