"""Rewrites that give XLA a faster program for the same results. docs/tuning.md describes them.

`patterns` and `rules` are what a rewrite is written with, and `driver` runs it. The rewrites
themselves are in a folder for each subject, and in a file for each idea. `table` lists them.
"""

import functools
import importlib
import itertools

from lowering.target import Target
from lowering.tuning.rules import AnyRewrite


@functools.cache
def phases_for(target: Target) -> tuple[tuple[AnyRewrite, ...], ...]:
    """The rewrites that are tried on `target`, in a group for each phase."""
    # They are a tenth of the time to import plax, and a program that compiles nothing needs none.
    table = importlib.import_module("lowering.tuning.table")
    groups = itertools.groupby(table.rewrites_for(target), lambda x: x.phase)
    return tuple(tuple(group) for _, group in groups)
