"""A webhook's secret, as Standard Webhooks writes it: `whsec_` and then base64."""

import base64
import secrets
from contextlib import suppress

_PREFIX = "whsec_"
_LEAST_BYTES = 16


def new_secret() -> str:
    return _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def secret_bytes(secret: str) -> bytes:
    text = secret.removeprefix(_PREFIX).rstrip("=")
    with suppress(ValueError):
        decoded = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if len(decoded) >= _LEAST_BYTES:
            return decoded
    raise ValueError(
        f"expected `{_PREFIX}` and at least {_LEAST_BYTES} bytes in base64; "
        f"`echo {_PREFIX}$(openssl rand -base64 32)` makes one"
    )


def check_secret(secret: str) -> str:
    secret_bytes(secret)
    return secret
