"""A tiny GPT-2 with random weights, in files laid out as the real ones are."""

import json

import gpt2
import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.support import generator


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gpt2"), generator("gpt2")
    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))

    config = gpt2.Config(257, n_positions=32, n_embd=16, n_layer=2, n_head=2, eos_token_id=256)
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **config._asdict()}))
    tensors = {
        f"transformer.{name}": rng.normal("ln_" in name and "weight" in name, 0.3, shape).astype(
            "f4"
        )
        for name, shape in gpt2.shapes(config).items()
    }
    tensors["transformer.h.0.attn.bias"] = np.tri(32, dtype="f4")[None, None]  # an unused mask
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
