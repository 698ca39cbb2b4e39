"""A key that was made through the API, as the store keeps it."""

from functools import cached_property

from msgspec import Struct

from agentpier.config.schema import KeyConfig
from agentpier.core.key_ids import stored_id
from agentpier.core.messages import Json


class OldSecret(Struct, frozen=True):
    """One that was rotated away, and works until its overlap ends."""

    sha256: str
    expires_at: float


class StoredKey(Struct, kw_only=True, frozen=True, omit_defaults=True, dict=True):
    """A revoked key's record stays, so that the next key of its name is told apart from it."""

    name: str
    generation: int = 1
    """Counts the keys that have had this name."""
    follows_config: bool = False
    """The first key of this name was in the config."""
    sha256: str
    old_secrets: tuple[OldSecret, ...] = ()
    settings: Json
    """The fields of `KeyConfig` that were given."""
    created_at: float
    changed_at: float
    """It grows with each change, whatever the replicas' clocks say."""
    is_revoked: bool = False

    @property
    def id(self) -> str:
        """What the key's runs, spend, files and sign-ins belong to."""
        return stored_id(self.name, self.generation)

    @cached_property
    def config(self) -> KeyConfig:
        return KeyConfig.model_validate(self.settings | {"sha256": self.sha256})
