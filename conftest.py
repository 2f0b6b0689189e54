"""For the tests, the doctests and the processes that they start: no use of the user's own cache."""

import os

os.environ["PLAX_CACHE_DIR"] = ""
