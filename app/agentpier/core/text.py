"""Makes any Python string fit to be sent or stored."""


def whole_characters(text: str) -> str:
    """A string can hold lone surrogates, as from a file name. JSON and the stores take none."""
    return text if text.isascii() else text.encode(errors="replace").decode()
