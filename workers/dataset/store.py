"""The output folder, on a disk or in an object store. Files appear whole, and an outage is waited out."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import IO, Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from ...schemas.errors import MachineError, WordqeError
from ...schemas.parsing.urls import public

SCRATCH = "_work/tmp"
PATIENCE = 300.0
_T = TypeVar("_T")
_U = TypeVar("_U")


class StorageError(MachineError):
    """The output can't be read or written."""


class Store:
    """A local folder or a bucket's prefix, with paths relative to it. It pickles without credentials."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        url = os.fspath(url)
        if "://" in url and public(url) != url:
            raise WordqeError(f"{public(url)}: give credentials in the environment, not in the output's URL")
        self._patience = 0.0
        self.url = url
        self._root: str = self._retry("open", "", lambda: fsspec.core.url_to_fs(url)[1]).rstrip("/")
        self.local = isinstance(self._fs, LocalFileSystem)
        self.url = self._root if self.local else url.rstrip("/")

    @property
    def _fs(self) -> Any:
        # fsspec keeps one instance per process. Other machines write here, so listings can't be kept.
        return fsspec.core.url_to_fs(self.url, use_listings_cache=False)[0]

    def be_patient(self) -> None:
        """Wait out an object store's faults from now on. One that has never worked is set up wrongly, not down."""
        self._patience = 0.0 if self.local else PATIENCE

    def give_up(self) -> None:
        """Stops every thread's retries of a failing store."""
        self._patience = 0.0

    def read(self, path: str) -> bytes | None:
        return self._if_present(path, lambda: bytes(self._fs.cat_file(self._at(path))))

    def open(self, path: str) -> IO[bytes] | None:
        """The file, for Arrow to read parts of it. Nothing is fetched ahead."""
        opener = pa.OSFile if self.local else partial(self._fs.open, cache_type="none")
        return self._if_present(path, lambda: opener(self._at(path)))

    def names(self) -> list[str]:
        """What stands at the top of the folder."""

        def names() -> list[str]:
            try:
                found = [path.rstrip("/") for path in self._fs.ls(self._root, detail=False)]
            except FileNotFoundError:
                return []
            if found == [self._root] and self._fs.isfile(self._root) and (self.local or self._fs.size(self._root)):
                raise NotADirectoryError("it is a file, not a folder")
            return sorted(path.rpartition("/")[2] for path in found if path != self._root)

        return self._retry("list", "", names)

    def stamps(self, folder: str) -> dict[str, str]:
        """Each file under `folder`, with a mark that changes when it is rewritten."""
        found = self._retry("list", folder, lambda: self._fs.find(self._at(folder), detail=True))
        return {path[len(self._root) + 1 :]: _stamp(info) for path, info in found.items() if not path.endswith("/")}

    def stamp(self, path: str) -> str:
        return _stamp(self._retry("read", path, lambda: self._fs.info(self._at(path))))

    def stamp_if_any(self, path: str) -> str | None:
        return self._if_present(path, lambda: _stamp(self._fs.info(self._at(path))))

    def write(self, path: str, content: bytes) -> None:
        if self.local:
            self.publish(self.draft(content), path)
        else:
            self._retry("write", path, lambda: self._fs.pipe_file(self._at(path), content))

    def draft(self, content: bytes) -> str:
        """Writes a file that no reader will see until it is published."""
        path = f"{SCRATCH}/{uuid.uuid4().hex}"
        self._retry("write", path, lambda: self._put(path, content, "overwrite"))
        return path

    def publish(self, draft: str, path: str) -> None:
        def publish() -> None:
            if self.local:
                self._fs.makedirs(os.path.dirname(self._at(path)), exist_ok=True)
                os.replace(self._at(draft), self._at(path))
            else:
                self._fs.cp_file(self._at(draft), self._at(path))

        self._retry("write", path, publish)
        if not self.local:
            self.remove(draft)

    def create(self, path: str, content: bytes) -> bool:
        """Writes a file unless it exists. Of two who try at once, one wins."""

        def create() -> bool:
            try:
                self._put(path, content, "create")
            except OSError:
                # Stores differ in how they say that it exists.
                if not self._fs.exists(self._at(path)):
                    raise
                return False
            return True

        # A try whose answer was lost may have gone through.
        return self._retry("write", path, create) or self.read(path) == content

    def remove(self, path: str) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self._fs.rm_file(self._at(path))

        self._retry("remove", path, remove)

    def clear(self, folder: str) -> None:
        in_threads(self.remove, self.stamps(folder))
        if self.local:
            with suppress(OSError):
                self._fs.rm(self._at(folder), recursive=True)

    def _put(self, path: str, content: bytes, mode: str) -> None:
        if not self.local:
            self._fs.pipe_file(self._at(path), content, mode=mode)
            return
        self._fs.makedirs(os.path.dirname(self._at(path)), exist_ok=True)
        with open(self._at(path), "xb") as file:
            try:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            except OSError:
                os.unlink(file.name)
                raise

    def _at(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _if_present(self, path: str, look: Callable[[], _T]) -> _T | None:
        def attempt() -> _T | None:
            try:
                return look()
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._retry("read", path, attempt)

    def _retry(self, verb: str, path: str, action: Callable[[], _T]) -> _T:
        start, pause = time.monotonic(), 0.25
        while True:
            try:
                return action()
            # Each store's client has errors of its own, under no common class.
            except Exception as error:
                if _is_final(error) or time.monotonic() - start >= self._patience:
                    cause = one_line(getattr(error, "strerror", None) or error)
                    where = f"{self.url}/{path}".rstrip("/")
                    raise StorageError(f"{where}: can't {verb} it: {cause}; put that right and run again") from None
            time.sleep(pause)
            pause = min(2 * pause, 4)


def in_threads(action: Callable[[_T], _U], items: Iterable[_T], threads: int = 8) -> list[_U]:
    """Maps a function over items in threads, for requests that mostly wait."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(action, items))


def one_line(error: object) -> str:
    """Somebody else's message, short and without the credentials of any URL in it."""
    words = [public(word) if "://" in word else word for word in str(error).split()]
    return " ".join(words)[:400] or type(error).__name__


def _is_final(error: Exception) -> bool:
    """Whether the store has refused the request, so that waiting would not help."""
    cause = error.__cause__
    # gcsfs gives a 403 as a bare OSError: this word and the path, then the server's reason on a new line.
    forbidden = str(error).startswith("Forbidden: ")
    reason = str(error).partition("\n")[2] if forbidden else str(cause or "")
    if re.search(r"rate.?limit|request rate|slow.?down", reason, re.IGNORECASE):
        return False
    # gcsfs also says 401 when the server that renews its token is down.
    if type(cause).__name__ == "RefreshError":
        return not (getattr(cause, "retryable", False) or getattr(cause, "__cause__", None))
    # s3fs makes a PermissionError only of the codes that it knows, and keeps the answer in the cause.
    answer = response if isinstance(response := getattr(cause, "response", None), dict) else {}
    return (
        forbidden
        or isinstance(error, FileNotFoundError | PermissionError)
        or "Credentials" in type(error).__name__
        or answer.get("ResponseMetadata", {}).get("HTTPStatusCode", getattr(error, "code", None)) in (401, 403)
        or answer.get("Error", {}).get("Code") in ("AuthorizationHeaderMalformed", "InvalidToken")
    )


def _stamp(info: dict[str, Any]) -> str:
    tag = info.get("ETag") or info.get("crc32c") or f"{info.get('mtime')} {info.get('created')}"
    return f"{info['size']} {tag}".replace('"', "")
