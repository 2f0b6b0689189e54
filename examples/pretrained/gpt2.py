"""GPT-2, as functions of a dict of weights that have the names of Hugging Face's files."""

from typing import NamedTuple

from inputs import InputError, Shapes, Weights, model_file, read_config, read_weights
from tokenizers import Tokenizer

import plax
import plax.numpy as np
from plax import Array, lax, nn

DEFAULT = "distilbert/distilgpt2"
# Options in config.json that would make it another architecture, with GPT-2's own values.
FIXED = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}

# For each layer, the keys and the values of the tokens so far: [batch, position, head, depth].
Cache = list[tuple[Array, Array]]


class Config(NamedTuple):
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int | None = 50256


def shapes(config: Config) -> Shapes:
    width, inner = config.n_embd, config.n_inner or 4 * config.n_embd
    layer = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    parts = {f"h.{i}.{name}": shape for i in range(config.n_layer) for name, shape in layer.items()}
    found = {"wte.weight": (config.vocab_size, width), "wpe.weight": (config.n_positions, width)}
    for name, shape in {**parts, "ln_f": (width,)}.items():
        found |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return found


def load(model: str = DEFAULT) -> tuple[Weights, Config]:
    given = read_config(model)
    for name, value in {"model_type": "gpt2", **FIXED}.items():
        if (found := given.get(name, FIXED.get(name))) != value:
            raise InputError(f"{model} is not a GPT-2: its {name} is {found!r}, not {value!r}.")
    config = Config(**{name: given[name] for name in Config._fields if name in given})
    return read_weights(model, shapes(config), prefix="transformer."), config


def load_tokenizer(model: str, config: Config) -> Tokenizer:
    path = model_file(model, "tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path} is not a tokenizer: {error}") from None
    if (size := tokenizer.get_vocab_size()) > config.vocab_size:
        raise InputError(f"{path} has {size} tokens, and the model only {config.vocab_size}.")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def cast(weights: Weights, dtype: str) -> Weights:
    return plax.tree.map(lambda x: x.astype(dtype), weights)


def hidden_states(
    weights: Weights, config: Config, tokens: Array, cache: Cache | None = None, start: int = 0
) -> tuple[Array, Cache]:
    """The last layer's output for `tokens`, which follow the first `start` tokens of `cache`."""

    def linear(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        wide = x.astype("float32")  # bfloat16 has too few digits for a variance
        wide -= wide.mean(-1, keepdims=True)
        wide *= lax.rsqrt((wide * wide).mean(-1, keepdims=True) + config.layer_norm_epsilon)
        return (wide * weights[f"{name}.weight"] + weights[f"{name}.bias"]).astype(x.dtype)

    positions = start + np.arange(tokens.shape[1])
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    new_cache = []
    for i in range(config.n_layer):
        qkv = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
        q, k, v = np.split(qkv.reshape(*tokens.shape, 3 * config.n_head, -1), 3, axis=2)
        if cache:
            k = lax.dynamic_update_slice_in_dim(cache[i][0], k, start, axis=1)
            v = lax.dynamic_update_slice_in_dim(cache[i][1], v, start, axis=1)
        new_cache.append((k, v))
        is_seen = np.arange(k.shape[1]) <= positions[:, None]
        mixed = nn.dot_product_attention(q, k, v, mask=is_seen[None, None])
        x += linear(f"h.{i}.attn.c_proj", mixed.reshape(x.shape))
        x += linear(f"h.{i}.mlp.c_proj", nn.gelu(linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))))
    return norm("ln_f", x), new_cache


def unembed(weights: Weights, x: Array) -> Array:
    return np.matmul(x, weights["wte.weight"].T, preferred_element_type="float32")


@plax.jit(static_argnames="config")
def logits(weights: Weights, config: Config, tokens: Array) -> Array:
    """For [batch, position] tokens, the score of each token that might come next."""
    return unembed(weights, hidden_states(weights, config, tokens)[0])
