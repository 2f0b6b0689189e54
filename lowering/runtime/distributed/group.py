"""A group of processes, which meet in a key-value store and keep watch over each other.

Each writes a heartbeat to the store, and its last word: that it has finished, or what has failed.
"""

import atexit
import contextlib
import itertools
import json
import math
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple, NoReturn

from lowering.errors import ProcessError
from lowering.runtime.bindings.versions import core
from lowering.runtime.distributed.coordination import Store, attempts, delay_aborts
from lowering.runtime.distributed.membership import Membership, is_closed

# The status of a process that ends because of another: EX_TEMPFAIL.
ENDED_BY_PEER = 75
_BEAT_SECONDS = 0.25
# After a failure, how long process 0 keeps the store for the others to read of it, and to exit.
_LINGER_SECONDS = 1.5


class _Failure(NamedTuple):
    culprit: int
    what: str


class Group:
    """This process's view of its group. Its threads end the process if another one fails."""

    def __init__(self, member: Membership, store: Store) -> None:
        self.member = member
        self.has_left = False
        self._store = store
        self._pid = os.getpid()
        self._others = [i for i in range(member.count) if i != member.index]
        self._rounds, self._beats = itertools.count(), itertools.count()
        self._sharing, self._ending = threading.Lock(), threading.Lock()
        # How often this process has begun something that needs each of the others.
        self._meetings = [0] * member.count
        self._no_coordinator = _Failure(
            0, f"is gone, and with it the coordinator at {member.address}"
        )
        self._news: dict[str, str] = {}
        self._is_quiet, self._is_doomed = threading.Event(), threading.Event()
        delay_aborts()
        # Two, as a call to a coordinator that has frozen never returns.
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._beat, self._watch)]
        for thread in (*self._threads, threading.Thread(target=self._enforce_exit, daemon=True)):
            thread.start()
        atexit.register(self._at_exit)
        self._check_count()

    def _check_count(self) -> None:
        with self._or_end():
            if self.member.index == 0:
                self._store.write("count/0", str(self.member.count))
            count = next(filter(None, (self._store.read("count") for _ in attempts())))["0"]
        if int(count) != self.member.count:
            raise ProcessError(
                f"distributed.initialize: num_processes is {self.member.count} here, but "
                f"{count} in process 0.\nGive the same to all."
            )

    def meet(self, processes: Collection[int], wait: bool = False) -> None:
        """Note the start of something that needs these processes, and perhaps `wait` for them."""
        if self.has_left:
            raise ProcessError(
                "this needs the other processes, but distributed.shutdown has been called."
            )
        for i in processes:
            self._meetings[i] += 1
        if wait:
            with self._or_end():
                self._write_beat()
                for _ in attempts():
                    beats = self._store.read("news/beat")
                    if not any(self._is_behind(i, beats.get(str(i))) for i in processes):
                        break

    def _write_beat(self, folder: str = "beat") -> None:
        beat = json.dumps([*self._meetings, next(self._beats)])
        self._store.write(f"news/{folder}/{self.member.index}", beat)

    def _is_behind(self, process: int, beat: str | None) -> bool:
        """Whether, at that beat, `process` had yet to come to a meeting with this one."""
        return beat is None or json.loads(beat)[self.member.index] < self._meetings[process]

    def share(self, name: str, text: str) -> list[str]:
        """Give `text` to all processes, and return that of each. All must pass the same `name`."""
        with self._sharing, self._or_end():
            self.meet(self._others)
            round_number = next(self._rounds)
            self._store.write(f"share/{round_number}/{self.member.index}", json.dumps([name, text]))
            for _ in attempts():
                if not self._absent(found := self._store.read(f"share/{round_number}")):
                    break
            # All have come to this round, so none still reads the one before.
            self._store.delete(f"share/{round_number - 1}/{self.member.index}")
        names, texts = zip(
            *(json.loads(found[str(i)]) for i in range(self.member.count)), strict=True
        )
        if len(set(names)) > 1:
            points = ", ".join(f"process {i} at {x!r}" for i, x in enumerate(names))
            raise ProcessError(
                f"the processes wait for each other at different points: {points}.\n"
                "All must make the same calls in the same order."
            )
        return list(texts)

    def _absent(self, entries: dict[str, str]) -> list[int]:
        return [i for i in range(self.member.count) if str(i) not in entries]

    def leave(self) -> None:
        """Wait until all have finished, as programs still under way may need this process."""
        if self.has_left:
            return None
        self.has_left, member = True, self.member
        with self._or_end():
            self._write_beat("done")
            for _ in attempts(member.leave_seconds or math.inf):
                if self._is_quiet.is_set():
                    return self._linger()
                if not (late := self._absent(self._store.read("news/done"))):
                    break
            else:
                what = f"had not finished {member.leave_seconds:g} s after process {member.index}"
                self._end(_Failure(late[0], what))
        self._stop_watching()
        return self._store.close()

    def _at_exit(self) -> None:
        if os.getpid() != self._pid or self.has_left:
            return
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        if error is None:
            self.leave()
        else:
            first_line = str(error).partition("\n")[0].rstrip(".")[:200]
            what = f"failed with {type(error).__name__}: {first_line}".removesuffix(": ")
            self.has_left = True
            self._tell(_Failure(self.member.index, what))
            self._stop_watching()

    def _beat(self) -> None:
        with self._or_end():
            while not self._is_quiet.is_set():
                self._write_beat()
                self._news = self._store.read("news")
                self._is_quiet.wait(_BEAT_SECONDS)

    def _watch(self) -> None:
        # Time is counted in passes of this loop, so that a pause of our own is blamed on nobody.
        silence, before = [0.0] * self.member.count, self._news
        while not self._is_quiet.wait(_BEAT_SECONDS):
            news = self._news
            for i in self._others:
                is_silent = news.get(f"beat/{i}") == before.get(f"beat/{i}")
                silence[i] = silence[i] + _BEAT_SECONDS if is_silent else 0.0
            before = news
            if (failure := self._failure(news, silence)) is not None:
                if not (self.has_left and failure.culprit == self.member.index):
                    self._end(failure)
                self._is_quiet.set()  # and `leave` returns, to the status that the script chose

    def _failure(self, news: dict[str, str], silence: list[float]) -> _Failure | None:
        """What has gone wrong, given the store's entries and each process's silence."""
        if "failure" in news:
            return _Failure(*json.loads(news["failure"]))
        # As XLA's abort may hold up the very call that would have told us.
        if silence[0] >= 2 * _BEAT_SECONDS and is_closed(self.member.address):
            return self._no_coordinator
        for i in self._others:
            if (last := news.get(f"done/{i}")) and self._is_behind(i, last):
                return _Failure(i, f"finished while process {self.member.index} still needed it")
            if silence[i] >= self.member.silence_seconds:
                return _Failure(
                    i, f"has given no sign of life for {self.member.silence_seconds:g} s"
                )
        return None

    def _stop_watching(self) -> None:
        self._is_quiet.set()
        for thread in self._threads:
            thread.join(1)
        if self._is_doomed.is_set():  # too late to exit as if all were well
            threading.Event().wait()

    @contextlib.contextmanager
    def _or_end(self) -> Iterator[None]:
        """End this process if the block cannot reach the coordinator."""
        try:
            yield
        except core.JaxRuntimeError:
            self._end(self._no_coordinator)

    def _tell(self, failure: _Failure) -> None:
        """Leave word for the others, unless there is some already."""
        with contextlib.suppress(core.JaxRuntimeError):
            self._store.write("news/failure", json.dumps(failure), overwrite=False)
        self._linger()

    def _linger(self) -> None:
        """In process 0, keep the store open until the others can have read of a failure."""
        if self.member.index == 0 and self._others:
            time.sleep(_LINGER_SECONDS)

    def _end(self, failure: _Failure) -> NoReturn:
        """Report `failure` and exit, as an exception would not reach a thread inside XLA."""
        self._ending.acquire()
        self._is_doomed.set()
        try:
            text = f"plax: process {self.member.index} ends, as process {failure.culprit} "
            os.write(2, f"{text}{failure.what}.\n".encode())
            sys.stdout.flush()
            if failure is not self._no_coordinator:
                self._tell(failure)
        finally:
            os._exit(ENDED_BY_PEER)

    def _enforce_exit(self) -> None:
        """Exit soon after `_end` has begun, as that may block on a pipe or a frozen coordinator."""
        self._is_doomed.wait()
        time.sleep(_LINGER_SECONDS + 0.5)
        os._exit(ENDED_BY_PEER)
