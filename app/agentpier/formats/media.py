"""Data URLs, the form in which images and files travel through the gateway."""

from mimetypes import types_map
from pathlib import PurePath

from agentpier.core.errors import InvalidRequest

_IMAGE_OPENINGS = {
    "iVBORw0KGg": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
}


def data_url(media_type: str, base64: str) -> str:
    return f"data:{media_type};base64,{base64}"


def file_url(data: str, filename: str | None) -> str:
    """A `file_data` as a URL. OpenAI also takes bare base64 there."""
    if ":" in data[:8]:
        return data
    if data.startswith("JVBER"):  # %PDF
        return data_url("application/pdf", data)
    return data_url(types_map.get(PurePath(filename or "").suffix.lower(), "text/plain"), data)


def image_url(url: str) -> str:
    """Clients that were written for a local server send bare base64 in place of a URL."""
    media_type = _image_type(url)
    return data_url(media_type, url) if media_type else url


def _image_type(base64: str) -> str | None:
    return next((kind for start, kind in _IMAGE_OPENINGS.items() if base64.startswith(start)), None)


def is_text_type(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(
        ("/json", "/xml", "/yaml", "/x-yaml", "/javascript", "/x-sh")
    )


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text, or None if `url` is an ordinary address."""
    if url[:5].lower() != "data:":
        return None
    header, comma, data = url.partition(",")
    if not comma or not header.lower().endswith(";base64"):
        raise InvalidRequest(
            "A data URL must have the form `data:<media type>;base64,<data>`.", param="messages"
        )
    media_type = header[5:].partition(";")[0].lower()
    if media_type.startswith("image/"):
        # Clients call any image a JPEG. OpenAI does not mind, but Claude refuses a wrong label.
        media_type = _image_type(data) or media_type
    return media_type, data
