"""The disk cache of executables: a folder with a file for each key, bounded by dropping the oldest.

Loading an executable runs its code, and one wrong bit in it can end the process. So an entry counts
only if nobody else could have written it and its checksum holds. Whatever goes wrong is a miss.
"""

import contextlib
import functools
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from txpr.errors import ArgumentError, log

# An entry is this line, the SHA-256 of its key and its contents, and the contents.
_HEADER = b"plax executable 1\n"
_SUFFIX = ".plax"
# Entries, and what a killed process has left of one. The folder may hold other files too.
_OURS = re.compile(r"[0-9a-f]{64}\.plax(\.[0-9a-f]+)?")

_DEFAULT_LIMIT = 2**29
# Every process that writes lists the folder once, which many small entries would make slow.
_MAX_ENTRIES = 8192
# The part of the limit that a process writes before it looks at what the others have written.
_SLACK = 1 / 16

# The options set through `plax.config`, which take precedence over environment variables.
settings: dict[str, Any] = {"is_on": True, "folder": None, "limit": None}
# For a folder and a limit, how many bytes this process may write before it lists the folder again.
_room: dict[tuple[Path, int], float] = {}


class Usage(NamedTuple):
    entries: int
    bytes: int


def configure(name: str, value: Any, option: str) -> None:
    """Change one of the `settings`, which the user knows as `option`. None is the default."""
    if name == "folder" and value is not None:
        if not isinstance(value, str | os.PathLike):
            raise ArgumentError(f"config: {option} must be a path, got {value!r:.60}.")
        value = value and _absolute(value)
    if name == "limit" and value is not None:
        value = _as_limit(value, f"config: {option}")
    settings[name] = value


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    """Compile afresh within the block, as one who times the compiler must."""
    was_on, settings["is_on"] = settings["is_on"], False
    try:
        yield
    finally:
        settings["is_on"] = was_on


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _as_limit(value: Any, name: str) -> int:
    if not re.fullmatch(r"-1|[0-9]+", str(value).strip()):
        raise ArgumentError(f"{name} must be a number of bytes, or -1 for any, got {value!r:.60}.")
    return int(value)


def folder() -> Path | None:
    """Where the entries are, or None if the cache is off. The folder may not exist yet."""
    chosen = os.environ.get("PLAX_CACHE_DIR") if settings["folder"] is None else settings["folder"]
    if chosen == "" or not settings["is_on"] or limit() == 0:
        return None
    if chosen is not None:
        return Path(_absolute(chosen))
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(base, "plax") if os.path.isabs(base) else None


def limit() -> int:
    """The most bytes that the entries may take, or -1."""
    if settings["limit"] is not None:
        return int(settings["limit"])
    name = "PLAX_CACHE_MAX_SIZE"
    return _as_limit(os.environ.get(name) or _DEFAULT_LIMIT, name)


def usage() -> Usage:
    """How many entries there are, and how many bytes they take."""
    entries = _entries(folder())
    return Usage(len(entries), sum(status.st_size for _, status in entries))


def clear() -> Usage:
    """Remove every entry, and say how much that was. Raises OSError if one cannot be removed."""
    entries = _entries(folder())
    for path, _ in entries:
        Path(path).unlink(missing_ok=True)
    return Usage(len(entries), sum(status.st_size for _, status in entries))


def digest(*parts: bytes) -> bytes:
    """The SHA-256 of `parts`, which also depends on where one ends and the next begins."""
    import hashlib  # which loads OpenSSL

    summary = hashlib.sha256()
    for part in parts:
        summary.update(len(part).to_bytes(8, "little"))
        summary.update(part)
    return summary.digest()


def read(directory: Path, key: bytes) -> bytes | None:
    """The contents of the entry for `key`, or None if it is missing, damaged or not trusted."""
    path = directory / f"{key.hex()}{_SUFFIX}"
    try:
        if not _is_safe(directory):
            return None
        with open(path, "rb", opener=_open) as file:
            # The file's own status, since a folder above it may have been swapped meanwhile.
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                return None
            header, checksum, contents = file.read(len(_HEADER)), file.read(len(key)), file.read()
    except OSError:
        return None
    if header != _HEADER or checksum != digest(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return contents


def write(directory: Path, key: bytes, contents: bytes) -> None:
    """Keep an entry if that is possible. A reader finds either all of it or none."""
    parts = _HEADER, digest(key, contents), contents
    path = directory / f"{key.hex()}{_SUFFIX}"
    partial = Path(f"{path}.{os.urandom(8).hex()}")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if _is_safe(directory) and _make_room(directory, sum(map(len, parts))):
            with open(partial, "xb", opener=_open) as file:
                file.writelines(parts)
            partial.replace(path)
    except OSError:
        pass
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _open(path: str, flags: int) -> int:
    # Neither through a link, nor waiting for a pipe's writer.
    careful = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    return os.open(path, flags | careful, 0o600)


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # where the status has neither an owner nor these bits
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def problem(directory: Path) -> str | None:
    """Why the cache will not use a folder that exists, or None if it will."""
    if not os.path.isdir(directory) or _is_private(directory.stat()):
        return None
    return (
        f"plax keeps no compiled programs in {directory}, as other users can write there. "
        "Use a folder of your own, after chmod go-w, or turn the cache off with PLAX_CACHE_DIR=''."
    )


_log_once = functools.cache(log)


def _is_safe(directory: Path) -> bool:
    if message := problem(directory):
        _log_once(message)
    return message is None


def _entries(directory: Path | None) -> list[tuple[str, os.stat_result]]:
    """The path and the status of each entry, the least recently used first."""
    found = []
    if directory is not None:
        with contextlib.suppress(OSError), os.scandir(directory) as files:
            for file in files:
                if _OURS.fullmatch(file.name) and not file.is_dir(follow_symlinks=False):
                    with contextlib.suppress(FileNotFoundError):  # another process was quicker
                        found.append((file.path, file.stat(follow_symlinks=False)))
    return sorted(found, key=lambda entry: entry[1].st_mtime_ns)


def _make_room(directory: Path, size: int) -> bool:
    """Drop old entries until one of `size` bytes fits, and say whether it does."""
    most = limit()
    if most < 0 or size > most:
        return most < 0

    def charge(size: int) -> int:
        return max(size, most // _MAX_ENTRIES)

    room = _room.get((directory, most), 0)
    if room < charge(size):
        room = min(charge(size) + most * _SLACK, most)
        entries = _entries(directory)
        taken = sum(charge(status.st_size) for _, status in entries)
        for path, status in entries:
            if taken + room <= most:
                break
            Path(path).unlink(missing_ok=True)
            taken -= charge(status.st_size)
    _room[directory, most] = room - charge(size)
    return True
