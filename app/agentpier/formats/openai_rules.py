"""The tuning parameters that OpenAI's models refuse, on chat completions and Responses alike."""

from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo

_SAMPLING = (
    "temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias",
    "logprobs", "top_logprobs",
)  # fmt: skip


def is_openai_reasoner(model: ModelInfo) -> bool:
    facts = model.facts
    return facts.get("litellm_provider") == "openai" and bool(facts.get("supports_reasoning"))


def refused_params(params: Json, model: ModelInfo) -> set[str]:
    refused = set()
    effort = params.get("reasoning_effort")
    if effort and False in (
        model.supports("reasoning"),
        model.supports(f"{effort}_reasoning_effort"),
    ):
        refused.add("reasoning_effort")
        effort = None
    if is_openai_reasoner(model):
        refused.add("stop")
        # Sampling can be tuned only while the model is not reasoning.
        if (effort or model.facts.get("default_reasoning_effort")) != "none":
            refused.update(_SAMPLING)
    elif model.supports("sampling_params") is False:
        refused.update(("temperature", "top_p", "top_k"))
    return refused.intersection(params)
