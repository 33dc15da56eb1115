"""Writing a command's local files so that each appears whole or not at all, and a failure names its place."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..schemas.errors import WordqeError

_PREFIX = ".drafts"
# safetensors and tokenizers report the system's errors in Rust's words, and not as an OSError.
_RUST_ERROR = re.compile(r"\(os error (\d+)\)")


@contextmanager
def drafted(folder: Path, named: Path | None = None) -> Iterator[Path]:
    """Yields a temporary folder whose files move into `folder` once all are written. Errors name `named`, if given."""
    drafts = folder / f"{_PREFIX}-{uuid.uuid4().hex}"
    try:
        with writing(named or folder):
            drafts.mkdir(parents=True)
            yield drafts
            # A model's weights go last, since they mark its folder as usable.
            files = sorted(drafts.iterdir(), key=lambda draft: draft.suffix == ".safetensors")
            for draft in files:
                # safetensors would keep its files from everybody else, whatever the umask.
                draft.chmod(drafts.stat().st_mode & 0o666)
                with draft.open("rb") as written:
                    os.fsync(written.fileno())
            for draft in files:
                draft.replace(folder / draft.name)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def clear_drafts(folder: Path) -> None:
    """Removes what a killed process left in a folder and its subfolders. Nobody else may be writing there."""
    for drafts in [*folder.glob(f"{_PREFIX}*"), *folder.glob(f"*/{_PREFIX}*")]:
        shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's errors, of which a full disk's has no path, into one that names `path`."""
    try:
        yield
    except WordqeError:
        raise
    except Exception as error:
        if isinstance(error, OSError):
            cause = error.strerror or str(error)
        elif code := _RUST_ERROR.search(str(error)):
            cause = os.strerror(int(code[1]))
        else:
            raise
        raise WordqeError(f"{path}: can't write it: {cause}; put that right, or choose another place") from None


def check_not_input(out: Path, given: str | os.PathLike[str]) -> None:
    """Refuses to write a file that is the command's input, under any name."""
    if os.path.exists(out) and os.path.exists(given) and os.path.samefile(out, given):
        raise WordqeError(f"{out}: is the input {given}, which would be lost; choose another --out")
