"""The tuning parameters that OpenAI's models refuse, on chat completions and Responses alike."""

from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo

_SAMPLING = (
    "temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias",
    "logprobs", "top_logprobs",
)  # fmt: skip


def refused_params(params: Json, model: ModelInfo) -> set[str]:
    refused = set()
    effort = params.get("reasoning_effort")
    if effort and False in (
        model.supports("reasoning"),
        model.supports(f"{effort}_reasoning_effort"),
    ):
        refused.add("reasoning_effort")
        effort = None
    if model.is_openai_reasoner:
        refused.add("stop")
        # Sampling can be tuned only while the model is not reasoning.
        if (effort or model.facts.get("default_reasoning_effort")) != "none":
            refused.update(_SAMPLING)
    elif model.facts.get("supports_sampling_params") is False:
        refused.update(("temperature", "top_p", "top_k"))
    return refused.intersection(params)
