"""Where a person's browser, or a provider, finds the gateway. These paths need no key."""

PREFIX = "/oauth/"
START = f"{PREFIX}start"
CALLBACK = f"{PREFIX}callback"
CLIENT_DOCUMENT = f"{PREFIX}client.json"
