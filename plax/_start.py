"""Loading the bulk of plax, and the libraries under it, without Python's cycle collector.

Modules live as long as the process, yet the collector would spend a tenth of the import on them.
"""

import gc

# Python itself freezes a few hundred objects. A program that has frozen its own has many more.
_may_thaw = gc.get_freeze_count() < 1000
_was_enabled = gc.isenabled()
gc.disable()
try:
    from plax import config, numpy  # noqa: F401
finally:
    if _may_thaw:  # which makes every object old at once, where the collector seldom looks
        gc.freeze()
        gc.unfreeze()
    if _was_enabled:
        gc.enable()
