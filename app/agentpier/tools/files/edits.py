"""Replaces text in a file whose line endings the model cannot see."""

from agentpier.tools.errors import ToolError

MAX_REPLACEMENTS = 100_000


def replace_text(text: str, old: str, new: str, replace_all: bool, limit: int) -> tuple[str, int]:
    """The edited text and the number of replacements. New lines get the file's usual ending."""
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if not old:
        raise ToolError("The text to replace is empty. To set a whole file, write it instead.")
    count = plain.count(old)
    if count == 0:
        raise ToolError("The text to replace was not found. Read the file, and copy it exactly.")
    # `count` misses a second occurrence that overlaps the first.
    if not replace_all and plain.find(old, plain.find(old) + 1) >= 0:
        raise ToolError(
            f"The text to replace occurs {max(count, 2)} times. Include more of the lines around "
            "it, or set `replace_all`."
        )
    if count > MAX_REPLACEMENTS or len(plain) + count * (len(new) - len(old)) > limit:
        raise ToolError(
            f"The edit is too large: the limits are {MAX_REPLACEMENTS:,} replacements and "
            f"{limit:,} bytes."
        )
    if 2 * text.count("\r\n") > text.count("\n"):
        new = new.replace("\n", "\r\n")
    kept, start = [], 0
    for piece in plain.split(old)[:-1]:
        end = _past(piece, text, start)
        kept.append(text[start:end])
        start = _past(old, text, end)
    return new.join([*kept, text[start:]]), count


def _past(piece: str, text: str, start: int) -> int:
    """Where a piece with plain line endings ends in the original text."""
    for _ in range(piece.count("\n")):
        start = text.index("\n", start) + 1
    return start + len(piece.rpartition("\n")[2])
