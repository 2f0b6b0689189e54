"""Which rewrites are tried on each platform, and in what order."""

import functools
import os

from lowering.target import Target
from lowering.tuning.attention import cudnn_attention, masks_inside, narrow_gradients
from lowering.tuning.canonical import annotations, indices, merging, movement, products
from lowering.tuning.conv import thin_conv
from lowering.tuning.fusion import forms, fuse, long_masks
from lowering.tuning.loops import after_loop, before_loop, fewer_residuals
from lowering.tuning.memory import axis_order, halos, in_place, stores
from lowering.tuning.native import convolution, pooling, product, substitution
from lowering.tuning.products import (
    late_widening,
    outer_product,
    weight_gradient,
    wide_products,
)
from lowering.tuning.reduce import mask_columns, one_pass_norm, short_axes
from lowering.tuning.rules import AnyRewrite
from lowering.tuning.scatter import (
    edge_loop,
    filled_rows,
    masked_writes,
    one_per_row,
    padded_parts,
    sparse_sums,
)
from txpr.errors import ArgumentError

# These only remove work, or prepare for one that does, and so help on every platform.
_LESS_WORK = (
    indices.rows_as_batch,
    products.square_as_product,
    products.dot_as_sum,
    products.transposed_outer,
    merging.one_reshape,
    merging.one_broadcast,
    merging.part_of_concatenation,
    movement.broadcast_last,
    movement.movement_last,
    movement.reduction_first,
    outer_product.outer_product,
    one_per_row.sum_of_rows,
    masked_writes.masked_writes,
)
# A comparison that fuses is less work than a scatter into zeros, too.
_FEWER_SCATTERS = (one_per_row.one_per_row, filled_rows.filled_rows)
_ON_ACCELERATORS = (*_LESS_WORK, *_FEWER_SCATTERS)

# For each platform, the rewrites that help there, in the order of their phases. Within a phase, an
# operation goes to the first that accepts it.
REWRITES: dict[str, tuple[AnyRewrite, ...]] = {
    "cuda": (
        *_LESS_WORK,
        masks_inside.masks_inside,
        fewer_residuals.fewer_residuals,
        *_FEWER_SCATTERS,
        cudnn_attention.cudnn_attention,
        narrow_gradients.narrow_gradients,
    ),
    "rocm": (*_ON_ACCELERATORS, narrow_gradients.narrow_gradients),
    "tpu": _ON_ACCELERATORS,  # which multiplies in bfloat16 by default
    "cpu": (
        annotations.no_annotations,
        *_LESS_WORK,
        forms.one_sum,
        axis_order.axis_order,
        convolution.convolution,
        convolution.transposed_result,
        thin_conv.thin_conv,
        pooling.pooling,
        fewer_residuals.fewer_residuals,
        after_loop.after_loop,
        before_loop.before_loop,
        one_per_row.one_per_row,
        sparse_sums.sparse_sums,
        edge_loop.edge_loop,
        halos.halos,
        padded_parts.padded_parts,
        long_masks.mask_in_loop,
        short_axes.short_axes,
        mask_columns.mask_columns,
        late_widening.late_widening,
        wide_products.wide_products,
        wide_products.wide_transposes,
        weight_gradient.weight_gradient,
        one_pass_norm.one_pass_norm,
        forms.one_run_of_axes,
        forms.label_in_row,
        forms.mask_first,
        forms.slice_first,
        long_masks.mask_in_full,
        fuse.tiles,
        product.product,
        product.product_result,
        substitution.substitution,
        stores.stores,
        in_place.in_place,
    ),
}


@functools.cache
def _skipped() -> frozenset[str]:
    names = frozenset(os.environ.get("PLAX_SKIP_REWRITES", "").replace(",", " ").split())
    known = dict.fromkeys(x.name for rewrites in REWRITES.values() for x in rewrites)
    if unknown := sorted(names.difference(known)):
        raise ArgumentError(
            f"PLAX_SKIP_REWRITES: there is no rewrite {unknown[0]}.\n"
            f"Use some of {', '.join(known)}."
        )
    return names


def rewrites_for(target: Target) -> list[AnyRewrite]:
    """The rewrites that are tried on `target`, in their order, in a `shard_map` at least."""
    return [
        x
        for x in REWRITES.get(target.platform, ())
        if x.name not in _skipped() and (target.has_kernels or not x.needs_kernels)
    ]
