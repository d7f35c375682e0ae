"""Downloads SmolLM2-135M-Instruct, and writes it to the given path as GGUF for llama.cpp."""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Importing it teaches numpy bfloat16.
import numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read(name: str) -> Any:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text())


def add_shape(out: gguf.GGUFWriter, config: Any) -> None:
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(out: gguf.GGUFWriter, config: Any) -> None:
    tokenizer = read("tokenizer.json")
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(sorted(vocab, key=vocab.get))
    out.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocab))]
    )
    out.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(read("tokenizer_config.json")["chat_template"])


def add_weights(out: gguf.GGUFWriter, config: Any) -> None:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        # GGUF interleaves the two halves of each rotary head.
        if count := heads.get(name.split(".")[-2]):
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        kind = numpy.float32 if weight.ndim == 1 else numpy.float16
        new_name = names.get_name(name, try_suffixes=(".weight",))
        assert new_name is not None, name
        out.add_tensor(new_name, weight.astype(numpy.float32).astype(kind))


def main(target: Path) -> None:
    config = read("config.json")
    out = gguf.GGUFWriter(target, "llama")
    add_shape(out, config)
    add_tokenizer(out, config)
    add_weights(out, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
