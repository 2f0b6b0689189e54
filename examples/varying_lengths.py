"""Tell English words from the same words backwards, in batches of any size and any length.

The model has no mask and the data no padding. `dynamic_axes` has many shapes share a program.
"""

import collections
import re
from pydoc_data.topics import topics

import numpy

import plax
import plax.numpy as np

WIDTH = 32


def batches(rng):
    """The words of Python's own manual. Those of one length make batches of up to 64."""
    by_length = collections.defaultdict(list)
    for word in sorted(set(re.findall(r"\b[a-z]{4,16}\b", " ".join(topics.values())))):
        by_length[len(word)].append([ord(letter) - ord("a") for letter in word])
    for words in by_length.values():
        letters = rng.permutation(numpy.int32(words))
        is_reversed = rng.random(len(letters)) < 0.5
        letters[is_reversed] = letters[is_reversed, ::-1]
        ends = numpy.cumsum(rng.integers(20, 65, len(letters) // 20))
        ends = ends[ends < len(letters)]
        yield from zip(numpy.split(letters, ends), numpy.split(is_reversed, ends), strict=True)


def scores(params, letters):
    """Positive for a word that seems reversed, by its pairs of letters and by its last one."""
    x = params["letters"][letters]
    pairs = np.concatenate([x[:, :-1], x[:, 1:]], -1)
    summary = plax.nn.relu(pairs @ params["pairs"]).mean(1) + x[:, -1]
    return summary @ params["out"]


def loss(params, letters, is_reversed):
    margins = scores(params, letters) * np.where(is_reversed, 1, -1)
    return plax.nn.softplus(-margins).mean(), (margins > 0).sum()


@plax.jit(dynamic_axes=(None, (0, 1), 0), buckets=(16, 64))
def step(params, letters, is_reversed):
    slopes, right = plax.grad(loss, has_aux=True)(params, letters, is_reversed)
    return plax.tree.map(lambda p, slope: p - 0.5 * slope, params, slopes), right


def main():
    rng = numpy.random.default_rng(0)
    shapes = {"letters": (26, WIDTH), "pairs": (2 * WIDTH, WIDTH), "out": (WIDTH,)}
    params = {name: np.asarray(rng.normal(0, 0.2, shape), "f4") for name, shape in shapes.items()}
    data = list(batches(rng))
    words = sum(len(letters) for letters, _ in data)
    print(f"{words} words, in batches of {len({letters.shape for letters, _ in data})} shapes")
    with plax.log_compiles():
        for epoch in range(1, 6):
            total = 0
            for index in rng.permutation(len(data)):
                params, right = step(params, *data[index])
                total += int(right)
            print(f"epoch {epoch}: {total / words:.1%} right")


if __name__ == "__main__":
    main()
