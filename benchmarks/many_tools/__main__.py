"""Recall, time and tokens with hundreds of tools: `python -m benchmarks.many_tools FOLDER`.

The model is a script, so this says nothing about the quality of a real model's answers.
"""

import argparse
import asyncio
import json
from pathlib import Path
from statistics import median, quantiles

from benchmarks.many_tools import shop
from benchmarks.many_tools.recall import Found, by_gateway, plain_bm25, recall
from benchmarks.many_tools.stage import Json, Stage

_BYTES_PER_TOKEN = 4
_FEATURES = {
    "neither": {"tool_search": "off"},
    "search": {},
    "code": {"tool_search": "off", "code_mode": True},
    "both": {"code_mode": True},
}


async def measure_search(servers: Json, tasks: list[Json], url: str | None, model: str) -> None:
    def show(name: str, found: Found, times: str = "") -> None:
        parts = (slice(None), slice(0, None, 2), slice(1, None, 2))
        print(f"{name:12}", *(f"{recall(found[p], tasks[p]):9.1%}" for p in parts), times)

    profiles: dict[str, Json] = {"words": {"max_turns": 100}}
    if url:
        profiles["meaning"] = profiles["words"] | {"tool_search_model": f"embedder/{model}"}
    print(f"{'Recall':12}", *(f"{name:>9}" for name in ("all", "design", "held out")))
    show("plain BM25", plain_bm25(servers, tasks))
    stage = Stage(servers, shop.call)
    async with stage.running(profiles, url):
        for name in profiles:
            found, (first, *times) = await by_gateway(stage, name, tasks)
            slow = quantiles(times, n=100)[-1]
            show(
                name, found, f"  ms: median {median(times):.2f}, p99 {slow:.2f}, first {first:.0f}"
            )


async def measure_tokens(servers: Json) -> None:
    print(f"\n{'Features':12} {'turns':>6} {'first prompt':>13} {'tokens':>8} {'fewer':>7}")
    stage, baseline = Stage(servers | {"shop": shop.TOOLS}, shop.call), 0
    async with stage.running(_FEATURES, None):
        for name, profile in _FEATURES.items():
            script = shop.job(
                searches="tool_search" not in profile, writes_code="code_mode" in profile
            )
            await stage.play(name, script)
            sizes = list(map(len, stage.prompts))
            tokens = sum(sizes) // _BYTES_PER_TOKEN
            baseline = baseline or tokens
            fewer = 1 - tokens / baseline
            print(f"{name:12} {len(sizes):6} {sizes[0]:11,} B {tokens:8,} {fewer:7.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many_tools", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds servers.json and tasks.json")
    parser.add_argument("--embeddings", metavar="URL", help="an OpenAI-compatible base URL")
    parser.add_argument("--model", default="all-minilm", help="the embedding model's name there")
    options = parser.parse_args()
    servers, tasks = (
        json.loads((options.folder / f"{name}.json").read_bytes()) for name in ("servers", "tasks")
    )
    asyncio.run(measure_search(servers, tasks, options.embeddings, options.model))
    asyncio.run(measure_tokens(servers))


if __name__ == "__main__":
    main()
