"""A provider as the environment and the config describe it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from agentpier.providers.vendors import Vendor


class Endpoint(Struct, frozen=True, kw_only=True):
    base_url: str
    """It has no trailing slash, and is empty where litellm knows the address."""
    api_key: str | None = None
    headers: Mapping[str, str] = {}
    key_origin: str | None = None
    """The variable or config key that holds the credential, for messages."""
    url_origin: str | None = None
    proxy: str | None = None
    ca_file: Path | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.base_url!r})"


class ProviderSpec(Struct, frozen=True, kw_only=True):
    name: str
    wire: str
    vendor: Vendor
    endpoints: tuple[Endpoint, ...]
    retries: int = 2
    is_local: bool = False
    options: Mapping[str, Any] = {}

    def __repr__(self) -> str:
        return f"ProviderSpec({self.name!r})"
