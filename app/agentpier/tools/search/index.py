"""Ranks tools for a query, by its words and, if given vectors, by its meaning too.

This module is slow to import. `catalog.py` loads it in a thread.
"""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from Stemmer import Stemmer

from agentpier.tools.tool_list import ServerTool

_level = logging.getLogger("bm25s").level
import bm25s  # noqa: E402
from bm25s.stopwords import STOPWORDS_EN_PLUS  # noqa: E402

logging.getLogger("bm25s").setLevel(_level)  # It sets itself to DEBUG as it loads.

Floats = NDArray[np.float32]

_TOOLSET_WEIGHT = 0.5
_MEANING_WEIGHT = 3.0
_FILLER_WEIGHT = 0.5
"""`my` and `what` are rare in descriptions, yet say little. `off` must still count a little."""
_BASIC_WEIGHT = 0.1
_BEST_OF_TOOLSET = 3
_CANDIDATES = 100
_MAX_INDEXED_CHARS = 8000
_MAX_EMBEDDED_CHARS = 600
"""Small embedding models read about 256 tokens, and some servers refuse more."""

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Japanese, Chinese and Korean, which are matched by pairs of characters."""
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NAME = re.compile(r"[\w.-]+")


class Index:
    """Nothing in it changes once it is made."""

    def __init__(self, items: Mapping[str, ServerTool]) -> None:
        self._names = list(items)
        self._toolsets = [item.toolset_name for item in items.values()]
        self._sizes = Counter(self._toolsets)
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for place, (name, item) in enumerate(items.items()):
            for spelling in {name, item.name, item.tool.name}:
                self._places[spelling.lower()].append(place)
        stemmer = Stemmer("english")
        self._fillers = set(_words(" ".join(STOPWORDS_EN_PLUS), stemmer))
        self._priors = np.fromiter(_priors(items.values()), np.float32)
        # BM25 counts a word for less in a long text, so a tool's gist is also ranked alone.
        self._by_gist = _bm25(_words(_gist(item), stemmer) for item in items.values())
        self._by_text = _bm25(_words(_text_of(item), stemmer) for item in items.values())
        self.passages = [passage for item in items.values() for passage in _passages(item)]
        """What to embed for `search`: two texts for each tool."""

    def search(
        self, query: str, passages: Floats | None = None, vector: bytes = b""
    ) -> Iterator[str]:
        """The names of the tools that match, best first.

        `passages` is the `matrix` of `self.passages`, and `vector` is the query's embedding.
        """
        # A stemmer may serve only one thread, and is cheap to make.
        words = _words(query, Stemmer("english"))
        scores = self._by_words([word for word in words if word not in self._fillers])
        scores += _FILLER_WEIGHT * self._by_words([word for word in words if word in self._fillers])
        if passages is not None:
            # Unlike `@`, this wakes no pool of threads.
            likeness = np.einsum("ij,j->i", passages, matrix([vector])[0])
            meaning = likeness.reshape(-1, 2).max(axis=1)
            scores = _spread(scores) + _MEANING_WEIGHT * _spread(meaning)
        ranked = [*self._named_in(query), *self._with_toolsets(scores * self._priors)]
        return (self._names[place] for place in dict.fromkeys(ranked))

    def _by_words(self, words: list[str]) -> Floats:
        words = words or ["?"]
        scores: Floats = self._by_gist.get_scores(words) + self._by_text.get_scores(words)
        return scores

    def _named_in(self, query: str) -> list[int]:
        """A plain word such as `search` names a tool only when it is the whole query."""
        names = [name.strip(".") for name in _NAME.findall(query)]
        exact = (n for n in names if len(names) == 1 or not n.isalpha() or _HUMP.search(n))
        return [place for name in exact for place in self._places.get(name.lower(), ())]

    def _with_toolsets(self, scores: Floats) -> list[int]:
        """A task's tools tend to come from one toolset, so each gains by its best neighbours."""
        best = np.argsort(-scores, kind="stable")[:_CANDIDATES]
        own = {int(place): float(scores[place]) for place in best if scores[place] > 0}
        leaders: defaultdict[str, list[float]] = defaultdict(list)
        for place, score in own.items():
            leaders[self._toolsets[place]].append(score)
        means = {
            name: sum(found[:_BEST_OF_TOOLSET]) / min(self._sizes[name], _BEST_OF_TOOLSET)
            for name, found in leaders.items()
        }
        return sorted(own, key=lambda at: -own[at] - _TOOLSET_WEIGHT * means[self._toolsets[at]])


def matrix(vectors: Sequence[bytes]) -> Floats:
    """Packed vectors as rows of length one. Raises `ValueError` if their sizes differ."""
    rows = np.stack([np.frombuffer(vector, "<f4") for vector in vectors])
    with np.errstate(all="ignore"):
        unit: Floats = np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return unit


def _spread(scores: Floats) -> Floats:
    """From 0 to 1, so that scores of any kind and of any model can be added."""
    spread: Floats = (scores - scores.min()) / (np.ptp(scores) or 1)
    return spread


def _priors(items: Iterable[ServerTool]) -> Iterator[float]:
    """A vague query mostly wants a basic tool. Those have short names, and are listed first."""
    listed: Counter[str] = Counter()
    for item in items:
        early = 1 / (1 + listed[item.toolset_name] / 5)
        short = 2 / max(len(_spaced(item.tool.name).split()), 2)
        listed[item.toolset_name] += 1
        yield 1 + _BASIC_WEIGHT * (early + short)


def _bm25(documents: Iterable[list[str]]) -> bm25s.BM25:
    ranker = bm25s.BM25()
    ranker.index([words or ["!"] for words in documents], show_progress=False)
    return ranker


def _words(text: str, stemmer: Stemmer) -> list[str]:
    words: list[str] = []
    for found in _WORD.finditer(unicodedata.normalize("NFKC", text)):
        word = found[0]
        if found[1] and len(word) > 1:
            words += map("".join, pairwise(word))
        else:
            # `YouTube` is found by `youtube`, and `getStories` by `stories`.
            parts = _HUMP.split(word)
            words += parts if len(parts) == 1 else [word, *parts]
    words = [word.casefold() for word in words]
    # With both, `related` finds `relations`, but finds `related` first.
    return [*words, *(f"~{stem}" for stem in stemmer.stemWords(words))]


def _gist(item: ServerTool) -> str:
    """Pairs of characters are left out, because they would make a short description long."""
    text = f"{item.name} {item.tool.description or ''}"[:_MAX_INDEXED_CHARS]
    return re.sub(f"[{_UNSPACED}]+", " ", text)


def _text_of(item: ServerTool) -> str:
    tool = item.tool
    texts = [item.name, tool.annotations.title or "", tool.description or ""]
    for name, schema in _parameters(item).items():
        texts += name, str(schema.get("description", "")) if isinstance(schema, dict) else ""
    return " ".join(texts)[:_MAX_INDEXED_CHARS]


def _passages(item: ServerTool) -> tuple[str, str]:
    """The signature stands alone too, since a long or foreign description can drown it."""
    title = _spaced(f"{item.toolset_name}: {item.tool.name}")
    signature = f"{title} ({_spaced(', '.join(_parameters(item)))})"
    whole = f"{title}. {item.tool.description}" if item.tool.description else title
    return signature[:_MAX_EMBEDDED_CHARS], whole[:_MAX_EMBEDDED_CHARS]


def _parameters(item: ServerTool) -> dict[str, object]:
    properties = (item.tool.parameters or {}).get("properties")
    return properties if isinstance(properties, dict) else {}


def _spaced(names: str) -> str:
    return re.sub(r"[_.-]+", " ", _HUMP.sub(" ", names))
