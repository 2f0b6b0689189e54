"""Rewrites that give XLA a faster program for the same results, a file per idea.

Each is listed under the platforms where it has been measured to help, in the order in which they
run. One that merges or loops over axes is not used on a mesh, where those axes may be cut.
"""

import functools
import os
from typing import NamedTuple

from lowering.tuning.after_loop import after_loop
from lowering.tuning.axis_order import axis_order
from lowering.tuning.before_loop import before_loop
from lowering.tuning.edge_loop import edge_loop
from lowering.tuning.few_rows import few_rows
from lowering.tuning.fewer_residuals import fewer_residuals
from lowering.tuning.frame import Pass, local
from lowering.tuning.halos import halos
from lowering.tuning.in_place import in_place
from lowering.tuning.kernel_gradient import kernel_gradient
from lowering.tuning.late_widening import late_widening
from lowering.tuning.mask_columns import mask_columns
from lowering.tuning.one_pass_norm import one_pass_norm
from lowering.tuning.one_per_row import one_per_row, sum_of_rows
from lowering.tuning.outer_product import outer_product
from lowering.tuning.phases import phases
from lowering.tuning.short_axes import short_axes
from lowering.tuning.sparse_sums import sparse_sums
from lowering.tuning.stores import stores
from lowering.tuning.thin_conv import thin_conv
from lowering.tuning.weight_gradient import weight_gradient
from lowering.tuning.wide_products import wide_products
from lowering.tuning.wide_rows import wide_rows
from txpr.errors import ArgumentError
from txpr.passes.simplify import simplify
from txpr.tape import Tape


class _Rewrite(NamedTuple):
    alone: Pass
    on_a_mesh: Pass | None = None
    is_tidy: bool = False  # it leaves nothing to simplify, which saves a pass over the tape


def _and_simplify(run: Pass, tape: Tape) -> Tape:
    rewritten = run(tape)
    return tape if rewritten is tape else simplify(rewritten)


def _anywhere(rewrite: Pass, is_tidy: bool = False) -> _Rewrite:
    return _Rewrite(rewrite, rewrite, is_tidy)


_REWRITES: dict[str, dict[str, _Rewrite]] = {
    "cpu": {
        "axis_order": _anywhere(axis_order),
        "kernel_gradient": _Rewrite(kernel_gradient),
        "phases": _Rewrite(phases),
        "thin_conv": _Rewrite(thin_conv),
        "wide_rows": _Rewrite(wide_rows),
        "fewer_residuals": _anywhere(fewer_residuals),
        "after_loop": _Rewrite(after_loop),
        "before_loop": _Rewrite(before_loop),
        "sum_of_rows": _anywhere(local("scatter")(sum_of_rows)),
        "one_per_row": _anywhere(local("scatter")(one_per_row), is_tidy=True),
        "sparse_sums": _Rewrite(sparse_sums, is_tidy=True),
        "edge_loop": _Rewrite(edge_loop),
        "outer_product": _Rewrite(
            local("dot_general")(outer_product),
            local("dot_general")(functools.partial(outer_product, by_rows=False)),
        ),
        "halos": _Rewrite(halos),
        "short_axes": _Rewrite(short_axes),
        "mask_columns": _anywhere(mask_columns),
        "few_rows": _Rewrite(few_rows),
        "late_widening": _Rewrite(late_widening),
        "wide_products": _anywhere(wide_products),
        "weight_gradient": _Rewrite(
            local("dot_general")(weight_gradient),
            local("dot_general")(functools.partial(weight_gradient, as_matrices=False)),
        ),
        "one_pass_norm": _anywhere(local("reduce_norm")(one_pass_norm)),
        "stores": _anywhere(stores, is_tidy=True),
        "in_place": _Rewrite(in_place, is_tidy=True),
    },
}


@functools.cache
def _skipped() -> frozenset[str]:
    names = frozenset(os.environ.get("PLAX_SKIP_REWRITES", "").replace(",", " ").split())
    known = dict.fromkeys(name for rewrites in _REWRITES.values() for name in rewrites)
    if unknown := sorted(names.difference(known)):
        raise ArgumentError(
            f"PLAX_SKIP_REWRITES: there is no rewrite {unknown[0]}.\n"
            f"Use some of {', '.join(known)}."
        )
    return names


def rewrites_for(platform: str, is_partitioned: bool) -> list[tuple[str, Pass]]:
    return [
        (name, run if rewrite.is_tidy else functools.partial(_and_simplify, run))
        for name, rewrite in _REWRITES.get(platform, {}).items()
        if (run := rewrite.on_a_mesh if is_partitioned else rewrite.alone)
        and name not in _skipped()
    ]
