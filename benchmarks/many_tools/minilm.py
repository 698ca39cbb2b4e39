# /// script
# dependencies = ["aiohttp", "huggingface-hub", "onnxruntime", "tokenizers<1"]
# ///
"""Serves all-MiniLM-L6-v2 on loopback: `uv run --script benchmarks/many_tools/minilm.py PORT`."""

import sys

import numpy as np
from aiohttp import web
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_MAX_TOKENS = 256


def main() -> None:
    model = InferenceSession(hf_hub_download(_REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)

    def vector(tokens: list[int]) -> list[float]:
        ids = np.array([tokens])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return model.run(None, inputs)[0][0].mean(axis=0).tolist()

    async def embed(request: web.Request) -> web.Response:
        texts = [tokenizer.encode(text).ids for text in (await request.json())["input"]]
        data = [{"index": index, "embedding": vector(text)} for index, text in enumerate(texts)]
        return web.json_response({"data": data, "usage": {"prompt_tokens": sum(map(len, texts))}})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embed)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))


if __name__ == "__main__":
    main()
