"""Refusing what memory cannot hold, before the system ends the process for trying."""

import os


def check_fits(what: str, needed: float) -> None:
    """`needed` is in bytes."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise MemoryError(f"{what} needs {needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB")
