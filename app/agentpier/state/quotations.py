"""Takes out of an error message whatever it quotes of a run's content.

Both are compared as bare words, so that case, spacing, punctuation and escapes hide nothing. An
unusual word goes if the content has it anywhere; common words go when three in a row match.
"""

import html
import re
import unicodedata
from collections.abc import Generator, Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from agentpier.state.error_words import COMMON_WORDS, STOCK_PHRASES

REMOVED = "[…]"
MAX_CHARS = 1000

_SLICE_BYTES = 32 << 10
_OVERLAP_BYTES = 1 << 10
_CLUES_A_STEP = 64
_MAX_COMPARISONS = 8e9
"""Clues times bytes: a few seconds' work. Messages beyond it are treated without the content."""
_PART_CHARS = 8
_SHORTEST_PART = 4

# Scripts that put no spaces between words, and emoji. Each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\U0001f000-\U0001faff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_SPACED_OUT = {code: chr(code) if chr(code).isalnum() else " " for code in range(128)}
_BREAK = re.compile(r"\\[nrtbf]")
_ESCAPE = r"(?:\\{1,8}u[0-9a-f]{4})+|(?:\\{1,8}x[0-9a-f]{2})+|(?:%[0-9a-f]{2})+|&#?\w{1,8};"
_ESCAPES = re.compile(_ESCAPE, re.IGNORECASE)
_TOKEN = re.compile(
    rf"({_BREAK.pattern})|[{_UNSPACED}]|(?:(?i:{_ESCAPE})|{_ACCENT.pattern}|[^\W_{_UNSPACED}])+",
)
_IN_QUOTES = re.compile(r"""(?<!\w)['"“«].*?(?:['"”»](?!\w)|$)""", re.DOTALL)
_JOINED = re.compile(r"""[^\s'"`“”«»()\[\]{}<>,;:=]+(?<!\.)""")
_GAP = re.compile(r"[\W_]*")


class _Message(Struct, frozen=True):
    spans: list[tuple[int, int]]
    """Where each word stands."""
    clues: dict[str, set[int]]
    """What to look for, and the words that go if it is found. A clue between spaces is looked for
    among whole words, and any other in the words run together."""
    unusual: set[int]


def shortened(message: str) -> str:
    """Both ends of a long message, since its reason may follow a long quotation."""
    if len(message) <= MAX_CHARS:
        return message
    half = MAX_CHARS // 2 - 2
    # A piece of a word could be too short to be recognised.
    head = re.sub(r"(?<!\S)\S{1,40}$", "", message[:half])
    tail = re.sub(r"^\S{1,40}(?!\S)", "", message[-half:])
    return f"{head}…{tail}"


def without_unusual_words(message: str) -> str:
    """All that is safe to keep of a shortened message when the content is not known."""
    return _without(message, _read(message).unusual)


def without_quotations(
    messages: Iterable[str], content: bytes
) -> Generator[None, None, dict[str, str]]:
    """What is left of each shortened message. It yields after each millisecond or so of work."""
    left: dict[str, str] = {}
    searched: dict[str, _Message] = {}
    sought: set[str] = set()
    for message in messages:
        read = _read(message)
        if (len(sought) + len(read.clues)) * len(content) > _MAX_COMPARISONS:
            left[message] = without_unusual_words(message)
        else:
            searched[message] = read
            sought.update(read.clues)
        yield
    for text in _slices(content):
        spaced = _spaced(text)
        joined, clues = spaced.replace(" ", ""), list(sought)
        for start in range(0, len(clues), _CLUES_A_STEP):
            some = clues[start : start + _CLUES_A_STEP]
            sought -= {clue for clue in some if clue in (spaced if clue[0] == " " else joined)}
            yield
        if not sought:
            break
    for message, read in searched.items():
        quoted = (words for clue, words in read.clues.items() if clue not in sought)
        left[message] = _without(message, set().union(*quoted))
        yield
    return left


def _slices(content: bytes) -> Iterator[str]:
    """Each stretch as it is, and without its escapes: `C:\\new` can be read either way."""
    for start in range(0, len(content), _SLICE_BYTES):
        text = content[start : start + _SLICE_BYTES + _OVERLAP_BYTES].decode(errors="ignore")
        yield text
        if (plain := _unescaped(text)) != text:
            yield plain


def _unescaped(text: str) -> str:
    text = _BREAK.sub(" ", text)
    is_plain = not any(start in text for start in ("\\u", "\\U", "\\x", "\\X", "%", "&"))
    return text if is_plain else _ESCAPES.sub(_meaning, text)


def _meaning(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[0] != "\\":
        return unquote(escape) if escape[0] == "%" else html.unescape(escape)
    letter = escape.lstrip("\\")[0]
    data = bytes.fromhex(re.sub(r"[\\uUxX]", "", escape))
    if letter in "uU":
        return data.decode("utf-16-be", "ignore")
    try:
        return data.decode()
    except UnicodeError:
        return data.decode("latin-1")


def _words(text: str) -> list[str]:
    if text.isascii():
        return text.lower().translate(_SPACED_OUT).split()
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text.upper())).casefold())


def _spaced(text: str) -> str:
    return f" {' '.join(_words(text))} "


_STOCK = {tuple(words) for words in map(_words, STOCK_PHRASES) if len(words) > 1}
_STOCK_STARTS = {phrase[:2] for phrase in _STOCK}
_STOCK_LENGTHS = {len(phrase) for phrase in _STOCK}


@lru_cache(64)
def _read(message: str) -> _Message:
    placed = [
        (word, token.span())
        for token in _TOKEN.finditer(message)
        if not token[1]
        for word in _words(_unescaped(token[0]))
    ]
    words, spans = tuple(word for word, _ in placed), [span for _, span in placed]
    in_quotes = {at for match in _IN_QUOTES.finditer(message) for at in range(*match.span())}
    stock = _stock_places(words)
    clues: dict[str, set[int]] = {}
    unusual: set[int] = set()

    def suspect(clue: str, first: int, count: int) -> None:
        if places := set(range(first, first + count)) - stock:
            clues.setdefault(clue, set()).update(places)

    for at, word in enumerate(words):
        if spans[at][0] in in_quotes or (len(word) > 1 and word not in COMMON_WORDS):
            unusual.add(at)
            # Either end will do, since a quotation may be cut off or run into another word.
            parts = {word[:_PART_CHARS], word[-_PART_CHARS:]}
            for clue in parts if len(word) >= _SHORTEST_PART else [f" {word} "]:
                suspect(clue, at, 1)
        elif word.isdigit() or not word.isascii():
            unusual.add(at)
        count = 3 if word.isascii() else 2
        if len(row := words[at : at + count]) == count:
            joined = "".join(row)
            is_telling = len(joined) >= (_SHORTEST_PART if joined.isdigit() else _PART_CHARS)
            suspect(joined if is_telling else f" {' '.join(row)} ", at, count)
    return _Message(spans, clues, unusual - stock)


def _stock_places(words: tuple[str, ...]) -> set[int]:
    return {
        place
        for at in range(len(words))
        if words[at : at + 2] in _STOCK_STARTS
        for length in _STOCK_LENGTHS
        if words[at : at + length] in _STOCK
        for place in range(at, at + length)
    }


def _without(message: str, words: set[int]) -> str:
    """A word takes with it what it is joined to, such as the rest of an address or a password."""
    if not words:
        return message
    spans = _read(message).spans
    doomed = [spans[at] for at in words]
    starts = {start for start, _ in doomed}
    joined = (match.span() for match in _JOINED.finditer(message))
    doomed += [span for span in joined if not starts.isdisjoint(range(*span))]
    pieces: list[str] = []
    done = 0
    for start, end in sorted(doomed):
        if not pieces or not _GAP.fullmatch(message[done:start]):
            pieces += (message[done:start], REMOVED)
        done = max(done, end)
    return shortened("".join(pieces) + message[done:])
