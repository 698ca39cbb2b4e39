"""A small cross-encoder as a GGUF file, which `make test-model` builds for llama.cpp."""

import json
from pathlib import Path

from tests.support.outside import ROOT

REPOSITORY = "cross-encoder/ms-marco-MiniLM-L6-v2"
RERANKER = ROOT / ".cache" / "reranker" / "ms-marco-MiniLM-L6-v2.gguf"

_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}
_SPECIAL = {"bos": "[CLS]", "eos": "[SEP]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]"}


def build_reranker(scratch: Path):
    import gguf
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file

    files = ["config.json", "model.safetensors", "vocab.txt"]
    snapshot_download(REPOSITORY, local_dir=scratch, allow_patterns=files)
    config = json.loads((scratch / "config.json").read_text())
    RERANKER.parent.mkdir(parents=True, exist_ok=True)
    (RERANKER.parent / ".gitignore").write_text("*\n")
    unfinished = RERANKER.with_suffix(".part")

    writer = gguf.GGUFWriter(unfinished, "bert")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    _add_vocabulary(writer, (scratch / "vocab.txt").read_text().rstrip("\n").split("\n"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in load_file(scratch / "model.safetensors").items():
        layer, _, kind = name.removeprefix("bert.").rpartition(".")
        if kind != "position_ids":
            writer.add_tensor(f"{_HEAD.get(layer) or names.get_name(layer)}.{kind}", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(RERANKER)


def _add_vocabulary(writer, tokens):
    """BERT marks the pieces that continue a word, and llama.cpp those that begin one."""

    def marked(token):
        if token.startswith("[") and token.endswith("]"):
            return token
        return token[2:] if token.startswith("##") else f"▁{token}"

    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    writer.add_token_list([*map(marked, tokens)])
    for role, token in _SPECIAL.items():
        getattr(writer, f"add_{role}_token_id")(tokens.index(token))
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)
