"""Data URLs, the form in which images and files travel through the gateway."""

from agentpier.core.errors import InvalidRequest


def data_url(media_type: str, base64: str) -> str:
    return f"data:{media_type};base64,{base64}"


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text, or None if `url` is an ordinary address."""
    if url[:5].lower() != "data:":
        return None
    header, comma, data = url.partition(",")
    if not comma or not header.lower().endswith(";base64"):
        raise InvalidRequest(
            "A data URL must have the form `data:<media type>;base64,<data>`.", param="messages"
        )
    return header[5:].partition(";")[0].lower(), data
