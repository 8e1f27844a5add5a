"""Files appear whole or not at all: each is written beside its target, then renamed."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from reweightkit.errors import JobError, StorageError
from reweightkit.storage import remote


def exists(location: str) -> bool:
    return remote.exists(location) if remote.is_remote(location) else os.path.exists(location)


def check_folder(folder: str, *, key: str | None = None) -> None:
    """Refuse a local folder that can be neither written to nor made."""
    path = Path(folder).absolute()
    nearest = next(p for p in (path, *path.parents) if os.path.exists(p))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise JobError(f"{nearest} is not a writable folder", key=key)


def check_target(target: str, *, key: str | None = None) -> None:
    """Refuse a place that cannot be written."""
    name = remote.redact(target)
    if not remote.is_remote(target):
        if not os.path.basename(target) or (os.path.exists(target) and not os.path.isfile(target)):
            raise JobError(f"the output '{name}' must be a file, not a folder or a device", key=key)
        check_folder(os.path.dirname(target), key=key)


class Staging:
    """Files under temporary names. `commit` puts them in place; leaving removes the rest."""

    def __init__(self) -> None:
        self._pending: dict[str, Path] = {}
        self.written: list[str] = []

    @contextmanager
    def file(self, target: str) -> Iterator[Path]:
        """The path to write in place of `target`."""
        folder = tempfile.gettempdir() if remote.is_remote(target) else os.path.dirname(target)
        name = os.path.basename(remote.redact(target))
        path = self._pending[target] = Path(folder, f".{name[:50]}.{secrets.token_hex(6)}.tmp")
        with _writing(target):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path
            with path.open("rb") as file:
                os.fsync(file.fileno())  # network file systems report a full disk only now

    def write(self, target: str, content: bytes) -> None:
        with self.file(target) as path:
            path.write_bytes(content)

    def commit(self) -> None:
        for target, path in list(self._pending.items()):
            with _writing(target):
                if remote.is_remote(target):
                    remote.upload(path, target)
                    path.unlink()
                else:
                    path.replace(target)
            del self._pending[target]
            self.written.append(remote.redact(target))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for path in self._pending.values():
            if os.path.exists(path):
                path.unlink()
        self._pending.clear()


@contextmanager
def _writing(target: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise StorageError(f"cannot write {remote.redact(target)}: {cause}") from None
