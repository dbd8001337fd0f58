"""The one way in which files are written: as a draft beside the destination, which is then renamed onto it.

A destination is replaced only if it holds nothing but an earlier result, no one else has written it
meanwhile, and every byte of the draft is on the disk.
"""

from __future__ import annotations

import ctypes
import fcntl
import io
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self, TypeAlias

from .._signals import deferred

Obstacle: TypeAlias = Callable[[Path], str | None]
"""Says what an existing file holds that replacing it would lose, if anything."""

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LOCK_SECONDS = 10


class _CheckedFile(io.FileIO):
    """Hides its descriptor and remembers failures: `ndarray.tofile`, for one, ignores a failed flush."""

    failure: OSError | None = None

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


@contextmanager
def writing(path: object, kind: type[Exception] = Exception) -> Iterator[None]:
    """Names the file in whatever a format's library throws."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except kind as error:
        if str(error).startswith(("cannot write ", "cannot read ")):
            raise
        named = OSError if isinstance(error, OSError) else ValueError
        raise named(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    with _descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _locked(path: Path, kind: int, seconds: float = 0) -> Iterator[None]:
    """Holds an flock, if the file system has them. If not, only `_stamp` detects another writer."""
    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        while True:
            try:
                with ExitStack() as attempt:
                    fcntl.flock(attempt.enter_context(_descriptor(path)), kind | fcntl.LOCK_NB)
                    stack.push(attempt.pop_all())
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise ValueError("another program is writing it; wait for that to end") from None
                time.sleep(0.005)
            except OSError:
                break
        yield


def _exchange(first: Path, second: Path) -> None:
    """Swaps two folders, since one cannot be renamed onto another. On a network it takes two renames."""
    names = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    if ctypes.CDLL(None).renameat2(*names, _RENAME_EXCHANGE) != 0:
        aside = second.rename(first.with_name("replaced"))
        try:
            first.rename(second)
        except OSError:
            aside.rename(second)
            raise


class Destination:
    """A file, or with `is_folder` a folder, to be written. Leaving its `with` block removes any draft."""

    def __init__(
        self, given: Path, obstacle: Obstacle, overwrite: bool = False, is_folder: bool = False
    ) -> None:
        self.given, self.path = given, Path(os.path.realpath(given))
        self._obstacle, self._overwrite, self._is_folder = obstacle, overwrite, is_folder
        self._folder: Path | None = None
        self.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with deferred():
            if self._folder is not None:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def _stamp(self) -> tuple[int, ...] | None:
        """Changes whenever the destination is written."""
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns

    def check(self) -> None:
        """Refuses a destination that may not be replaced as it now stands."""
        with writing(self.given):
            self._checked = self._stamp()
            if not os.access(self.path.parent, os.W_OK):
                raise ValueError("its folder does not exist or is read-only")
            if self._checked is None:
                return
            found = self.path.stat()
            if not stat.S_ISREG(found.st_mode) and not (self._is_folder and self.path.is_dir()):
                raise ValueError("it is a folder" if self.path.is_dir() else "it is not a regular file")
            if not found.st_mode & 0o222:
                raise ValueError("it is read-only")
            is_empty = not os.listdir(self.path) if self.path.is_dir() else found.st_size == 0
            with _locked(self.path, fcntl.LOCK_SH):
                if not (self._overwrite or is_empty) and (lost := self._find_obstacle()):
                    raise ValueError(f"it holds {lost}; choose another name, or give --overwrite")

    def _find_obstacle(self) -> str | None:
        try:
            return self._obstacle(self.path)
        except ModuleNotFoundError:
            raise
        except Exception:
            return "something other than its extension says"

    def scratch(self, name: str) -> Path:
        """A path in a hidden folder beside the destination. Its name cannot be mistaken for a result."""
        with deferred():
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(".partial", ".twinkern-", self.path.parent))
        return self._folder / f"{name}.partial"

    @property
    def draft(self) -> Path:
        return self.scratch("draft")

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """Writes the draft."""
        with writing(self.given):
            raw = _CheckedFile(self.draft, "w+")
            with io.BufferedRandom(raw, 1 << 16) as file:
                yield file
            if raw.failure:
                raise raw.failure

    def _flush(self) -> None:
        for each in (*self.draft.rglob("*"), self.draft):
            _sync(each)

    def _check_unchanged(self) -> None:
        with _locked(self.path, fcntl.LOCK_SH):
            if self._stamp() != self._checked:
                raise ValueError("another program has written it meanwhile; run this again")

    def _rename(self) -> None:
        if self._checked is not None and self.draft.is_dir() == self.path.is_dir():
            with suppress(OSError):
                os.chown(self.draft, -1, self.path.stat().st_gid)
            shutil.copymode(self.path, self.draft)
        if self._checked is not None and self.draft.is_dir():
            _exchange(self.draft, self.path)
        else:
            self.draft.replace(self.path)
        self._checked = self._stamp()
        # The result is in place by now, and some file systems cannot sync a folder.
        with suppress(OSError):
            _sync(self.path.parent)


def publish(*destinations: Destination) -> None:
    """Renames each draft onto its destination, once all are on the disk and no destination has changed."""
    for each in destinations:
        with writing(each.given):
            each._flush()
    with ExitStack() as stack:
        for folder, each in sorted({each.path.parent: each for each in destinations}.items()):
            with writing(each.given):
                stack.enter_context(_locked(folder, fcntl.LOCK_EX, _LOCK_SECONDS))
        stack.enter_context(deferred())
        for step in (Destination._check_unchanged, Destination._rename):
            for each in destinations:
                with writing(each.given):
                    step(each)
