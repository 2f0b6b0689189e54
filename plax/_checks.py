"""Conditions that a program checks while it runs."""

from plax._array import Array
from plax._dispatch import apply_all


def record_check(ok: Array, format: str, *shown: Array, fault: str = "assertion") -> None:
    apply_all("check", [ok, *shown], (), {"format": format, "fault": fault})
