import base64

import pytest

from agentpier.formats.media import data_url, split_data_url

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\r"


@pytest.mark.parametrize(
    ("label", "content", "truth"),
    [
        ("image/jpeg", PNG, "image/png"),
        ("image/jpg", b"\xff\xd8\xff\xe0", "image/jpeg"),
        ("image/png", b"GIF89a", "image/gif"),
        ("image/png", b"RIFF\x24\0\0\0WEBP", "image/webp"),
        ("image/heic", b"\0\0\0\x18ftypheic", "image/heic"),
        ("audio/wav", b"RIFF\x24\0\0\0WAVE", "audio/wav"),
    ],
)
def test_an_images_bytes_win_over_its_label(label, content, truth):
    data = base64.b64encode(content).decode()
    assert split_data_url(data_url(label, data)) == (truth, data)
