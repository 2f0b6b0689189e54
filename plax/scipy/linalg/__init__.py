"""SciPy's linear algebra, for matrices in the last two axes.

No operand is overwritten or checked for NaN, whatever the options say. Where SciPy raises
`LinAlgError`, the result is NaN or infinite.
"""

from typing import TYPE_CHECKING

from plax._namespace import on_demand

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_demand(__name__)
