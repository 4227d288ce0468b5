"""SmolLM's safetensors as a Q8_0 GGUF file. Runs as a child process: FOLDER RESULT."""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Q8_0 = gguf.GGMLQuantizationType.Q8_0
# SmolLM2 has the architecture `llama`.
PRE_TOKENIZERS = {"llama": "smollm", "smollm3": "smaug-bpe"}


def convert(folder: Path, result: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(result, config["model_type"])
    _describe(writer, config)
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_bytes()), config)
    tensors: dict[str, NDArray[np.uint16]] = {}
    for part in sorted(folder.glob("*.safetensors")):
        tensors |= _tensors(part)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        new_name = names.get_name(name, try_suffixes=(".weight",))
        if new_name is None:
            raise ValueError(f"unknown tensor {name}")
        if tensor.ndim == 1:
            writer.add_tensor_info(new_name, tensor.shape, np.dtype("float32"), tensor.size * 4)
        else:
            shape = gguf.quant_shape_to_byte_shape(tensor.shape, Q8_0)
            writer.add_tensor_info(new_name, shape, np.dtype("uint8"), math.prod(shape), Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tensors.items():  # One at a time, to need little memory.
        writer.write_tensor_data(_converted(name, tensor, config))
    writer.close()
    with result.open("rb") as file:
        os.fsync(file.fileno())


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]
) -> None:
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    added_kinds = {}
    for token in tokenizer["added_tokens"]:
        vocabulary[token["content"]] = token["id"]
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        added_kinds[token["content"]] = kind
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = [added_kinds.get(token, gguf.TokenType.NORMAL) for token in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(PRE_TOKENIZERS[config["model_type"]])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> dict[str, NDArray[np.uint16]]:
    """Each tensor's bfloat16 bits, mapped and not yet read."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        index = json.loads(file.read(length))
    index.pop("__metadata__", None)
    if kinds := {entry["dtype"] for entry in index.values()} - {"BF16"}:
        raise ValueError(f"expected bfloat16 weights, not {', '.join(kinds)}")
    bits = np.memmap(path, np.uint16, "r", offset=8 + length)
    return {
        name: bits[slice(*(at // 2 for at in entry["data_offsets"]))].reshape(entry["shape"])
        for name, entry in index.items()
    }


def _converted(name: str, bits: NDArray[np.uint16], config: dict[str, Any]) -> NDArray[Any]:
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # Rotary pairs are neighbours in llama.cpp, and half a head apart in the original.
        half_head = config["hidden_size"] // config["num_attention_heads"] // 2
        bits = bits.reshape(-1, 2, half_head, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
    weights = np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    return weights if weights.ndim == 1 else gguf.quantize(weights, Q8_0)


if __name__ == "__main__":
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]))
    except (OSError, ValueError, LookupError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
