"""Contents for a program's arguments: as given, or else random from a seed."""

import argparse

import numpy as np

import plax
from plax._array import Array, from_host, to_host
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
    """Each leaf has a stream of its own, so giving one changes no other."""
    arrays = []
    for i, (leaf, x) in enumerate(zip(plax.tree.leaves(call.args), call.arrays(), strict=True)):
        if isinstance(leaf, plax.ShapeDtypeStruct):
            if isinstance(leaf, Repeated):
                contents = np.array(np.broadcast_to(to_host(leaf.row), x.shape), order="C")
            else:
                contents = random_array(x._type, np.random.default_rng([seed, i]))
            place, x = x._device, from_host(contents, x._weak)
            x = x if place is None else plax.device_put(x, place)
        arrays.append(x)
    return arrays
