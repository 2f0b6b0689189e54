"""Pad the axes whose size varies, so that the tapes for many sizes become one.

A tape is traced at its true sizes. Three steps then make a tape on which no such size is written:

1. `outline.py` asks each primitive which axes must be padded alike.
2. `capacities.py` chooses the axes to pad, and by how much.
3. `padder.py` has each primitive record itself on padded operands, masking where padding could
   show. True sizes, and numbers and constants that seem to come from them, become inputs.

`series.py` runs them. The result is right whatever is chosen. Two sizes share a program only if
their padded tapes are equal, so a wrong guess costs a compilation, after which `guesses.py` knows
better.
"""
