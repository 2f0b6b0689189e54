"""How a process that `run.py` has started learns its share of the work, and reports on it.

Its arguments are a file for its notes, the position of its first item, the step to the next, and
then the user's own words. Each note is written at once, so that a crash loses nothing.
"""

import faulthandler
import json
import os
import sys

# An item that takes longer has hung, and ends the process with a traceback.
MAX_SECONDS = 120


class Progress:
    def __init__(self):
        self._path, start, step, *self.words = sys.argv[1:]
        self._share = slice(int(start), None, int(step))
        self._positions = {}
        self._log = os.dup(sys.stderr.fileno())  # before pytest captures it

    def take_share(self, names):
        """The slice of `names` that is this process's own, each of which is "not run" so far."""
        self._positions = {name: i for i, name in enumerate(names)}
        for name in names[self._share]:
            self.note(name, "not run")
        return self._share

    def begin(self, name):
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=self._log)
        self.note(name, "begun")

    def note(self, name, outcome, **facts):
        record = {"name": name, "position": self._positions.get(name), "outcome": outcome, **facts}
        with open(self._path, "a") as file:
            print(json.dumps(record), file=file)
