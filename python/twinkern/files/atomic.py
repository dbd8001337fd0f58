"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path of the same name to write to, in a hidden folder. It replaces `path` unless the block fails."""
    path = path.resolve() if path.is_symlink() else path.absolute()
    with tempfile.TemporaryDirectory(prefix=".twinkern-", suffix=".partial", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        for each in draft.rglob("*") if draft.is_dir() else [draft]:
            descriptor = os.open(each, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        # A folder cannot be renamed onto another.
        if draft.is_dir() and path.is_dir():
            path.rename(Path(folder, "replaced"))
        if draft.is_file() and path.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
