"""Finds the provider of a speech, image or reranking model that is named without one."""

from agentpier.providers import catalogue
from agentpier.routing.route import Snapshot

_MODES = (
    "audio_transcription", "audio_speech", "image_generation", "image_edit", "rerank", "moderation",
)  # fmt: skip
_MAKERS = ("cohere", "voyage", "gemini")
"""These serve only their own models.

Other vendors host open ones, and a name such as `whisper-large-v3` may be meant for a local server.
"""


def task_provider(model: str, snapshot: Snapshot) -> str | None:
    """The one provider that is set up and has this name, as Cohere has `rerank-v3.5`."""
    if "/" in model or model != model.lower():
        return None
    found = [
        name
        for name, spec in snapshot.providers.items()
        if name == spec.name
        and spec.vendor.catalogue in _MAKERS
        and (catalogue.listed(str(spec.vendor.catalogue), model) or {}).get("mode") in _MODES
    ]
    return found[0] if len(found) == 1 else None
