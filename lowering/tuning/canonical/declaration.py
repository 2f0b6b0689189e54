"""What all canonical rewrites declare alike."""

from collections.abc import Callable

from lowering.tuning.patterns import OpPattern
from lowering.tuning.products.outer import reduces_outer_product
from lowering.tuning.rules import Phase, Rewrite, Rule, rewrite


def canonical(root: OpPattern) -> Callable[[Rule], Rewrite]:
    """`@rewrite` for a canonical form, which is tried again on its own replacement.

    No form is much faster than another, so the phase runs only where a later rewrite may gain.
    """
    return rewrite(root, Phase.CANONICAL, on_mesh=True, repeats=True, when=reduces_outer_product)
