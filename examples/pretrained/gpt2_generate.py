"""Continue a text with GPT-2. All the tokens come from one compiled loop.

python examples/pretrained/gpt2_generate.py "The history of the city" --tokens 50
"""

import argparse

import gpt2
from inputs import InputError, Weights, amount, count, mistakes_explained

import plax
import plax.numpy as np
from plax import Array, lax, random


@plax.jit(static_argnames=("config", "steps", "temperature", "top_k"))
def generate(
    weights: Weights,
    config: gpt2.Config,
    prompts: Array,
    key: Array,
    steps: int,
    temperature: float = 0.0,
    top_k: int = 50,
) -> Array:
    """`steps` more tokens for each row of `prompts`. A row that has ended has -1 from there on."""
    rows, given = prompts.shape
    if not 0 < given <= config.n_positions - steps:
        raise InputError(
            f"the prompt has {given} tokens. It needs at least one, and with the {steps} new ones "
            f"it must fit in the model's {config.n_positions} positions."
        )

    def choose(x: Array, step: Array) -> Array:
        scores = gpt2.unembed(weights, x[:, -1])
        if temperature == 0:
            token = scores.argmax(-1)
        else:
            scores, best = lax.top_k(scores, min(top_k, config.vocab_size))
            drawn = random.categorical(random.fold_in(key, step), scores / temperature)
            token = best[np.arange(rows), drawn]
        return (
            token
            if config.eos_token_id is None
            else np.where(token == config.eos_token_id, -1, token)
        )

    def goes_on(state: tuple[Array, Array, gpt2.Cache]) -> Array:
        step, tokens, _ = state
        return (step < steps) & (tokens[:, step - 1] >= 0).any()

    def extend(state: tuple[Array, Array, gpt2.Cache]) -> tuple[Array, Array, gpt2.Cache]:
        step, tokens, cache = state
        last = tokens[:, step - 1]
        x, cache = gpt2.hidden_states(weights, config, last[:, None], cache, given + step - 1)
        return step + 1, tokens.at[:, step].set(np.where(last < 0, -1, choose(x, step))), cache

    # The prompt goes through at once. Then the cache grows to its full size, which a loop needs.
    x, cache = gpt2.hidden_states(weights, config, prompts)
    cache = plax.tree.map(lambda part: np.pad(part, [(0, 0), (0, steps), (0, 0), (0, 0)]), cache)
    tokens = np.full((rows, steps), -1).at[:, 0].set(choose(x, 0))
    return lax.while_loop(goes_on, extend, (1, tokens, cache))[1]


@mistakes_explained()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=gpt2.DEFAULT, help="a folder, or a name on the Hub")
    parser.add_argument("--tokens", type=count, default=50, help="at most this many new tokens")
    parser.add_argument("--temperature", type=amount, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--top-k", type=count, default=50, help="draw from this many tokens")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    weights, config = gpt2.load(args.model)
    weights, tokenizer = gpt2.cast(weights, args.dtype), gpt2.load_tokenizer(args.model, config)
    prompt = tokenizer.encode(args.prompt).ids
    prompts, key = np.array([prompt], "int32"), random.key(args.seed)
    new = generate(weights, config, prompts, key, args.tokens, args.temperature, args.top_k)
    print(tokenizer.decode(prompt + [token for token in new[0].tolist() if token >= 0]))


if __name__ == "__main__":
    main()
