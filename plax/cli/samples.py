"""Contents for a program's arguments: as given, or else random from a seed."""

import argparse

import numpy as np

import plax
from plax._core.array import Array, from_host, placement_of
from plax._core.buffers import to_host
from plax.cli.output import count
from plax.cli.transforms import Call, Repeated
from txpr.inspection.values import random_array


def declare_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=count, default=0, help="of the arguments that have only a type (default 0)"
    )


def is_random(call: Call) -> bool:
    return any(
        type(x) is not Repeated and isinstance(x, plax.ShapeDtypeStruct)
        for x in plax.tree.leaves(call.args)
    )


def arrays_for(call: Call, seed: int) -> list[Array]:
    """The leaves of the arguments, with random contents for those that have only a type.

    Each leaf has a random stream of its own, so supplying one does not change the others.
    """
    arrays = []
    for i, (leaf, x) in enumerate(zip(plax.tree.leaves(call.args), call.arrays(), strict=True)):
        if isinstance(leaf, plax.ShapeDtypeStruct):
            if isinstance(leaf, Repeated):
                contents = np.array(np.broadcast_to(to_host(leaf.row), x.shape), order="C")
            else:
                contents = random_array(x.type, np.random.default_rng([seed, i]))
            placement, x = placement_of(x), from_host(contents, x.weak_type)
            x = x if placement is None else plax.device_put(x, placement)
        arrays.append(x)
    return arrays
