"""Builds the small models that the tests run on Ollama and llama.cpp. See `make test-model`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.support.ollama import MODEL, MODELFILE, MODELS, STAMP, is_prepared, serving
from tests.support.reranker import RERANKER, build_reranker

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "special_tokens_map.json", "tokenizer*.json"]


def prepare():
    MODELS.mkdir(parents=True, exist_ok=True)
    (MODELS / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        with serving(home) as ollama:
            snapshot_download(REPOSITORY, local_dir=home / "weights", allow_patterns=FILES)
            shutil.copy(MODELFILE, home)
            command = [ollama.program, "create", MODEL]
            subprocess.run(command, cwd=home, env=ollama.environment, check=True)
    shutil.copy(MODELFILE, STAMP)


if not RERANKER.exists():
    with tempfile.TemporaryDirectory() as scratch:
        build_reranker(Path(scratch))

if not is_prepared():
    try:
        prepare()
    except pytest.skip.Exception as missing:
        raise SystemExit(missing.msg) from None
