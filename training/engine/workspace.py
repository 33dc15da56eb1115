"""A training's folder: what it was started with, its checkpoint, and its result."""

import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel
from torch import Tensor

from ...schemas.errors import WordqeError
from ...schemas.parsing.urls import published_file, published_model, rewritten
from ...schemas.settings import Model
from ...workers.drafts import clear_drafts, drafted, writing
from ...workers.nn import hub
from ...workers.nn.trained import read_note, read_tensors, write_tensors
from ..config import Schedule
from .processes import Processes

RECORD = "training.json"
WORK = "_work"
# These may change when a run is resumed.
_FREE = {"out", "pass_tokens", "checkpoint_steps", "allow_incomplete"}


class Outcome(BaseModel):
    """A training's steps, time and best dev figures, so far or at its end."""

    steps: int = 0
    epochs: float = 0
    seconds: float = 0
    too_long: int = 0  # rows that were passed over, once for each epoch
    best: dict[str, dict[str, float]] = {}  # the dev figures of each model that is kept, by its subfolder
    checks: int = 0
    stale_checks: int = 0


class _Description(BaseModel, extra="allow"):
    models: dict[str, Model]
    settings: dict[str, Any]
    result: Outcome | None = None


def folder_of(schedule: Schedule, subfolder: str = "") -> Path:
    """The folder `out`. It is refused if it holds anything but a training and that `subfolder`."""
    if "://" in schedule.out:
        raise WordqeError("training writes to a local or mounted folder; give `out` a path")
    folder = Path(schedule.out).expanduser()
    found = {path.name for path in folder.glob("[!.]*")} - {WORK, subfolder, "lost+found"}
    if found and RECORD not in found:
        raise WordqeError(f"{folder}: holds {min(found)!r} and no training; choose a new or empty folder")
    return folder


def _published(value: Any, key: str = "") -> Any:
    """Any part of a record, without this machine's folders, and without hosts or credentials."""

    def scrub(text: str, key: str) -> str:
        if key in ("encoder", "link_encoder", "translator", "name"):
            return published_model(text, Path(text).is_dir())
        return published_file(text) if key in ("out", "path", "links") else text

    return rewritten(value, scrub, key)


class Workspace:
    """Keeps a training's record and checkpoint. `digests` stand in for the data's paths, so that data may move."""

    def __init__(self, schedule: Schedule, folder: Path, digests: Mapping[str, Any], processes: Processes) -> None:
        self.folder, self.processes = folder, processes
        self.checkpoint = self.folder / WORK / "checkpoint.safetensors"
        settings = schedule.model_dump(mode="json", exclude=_FREE) | {"precision": processes.precision}
        given = schedule.model_dump(mode="json", exclude_unset=True)
        self.record: dict[str, Any] = {"configuration": given, "models": {}, "settings": settings | dict(digests)}
        self.result: Outcome | None = None
        # A run that has saved nothing binds no later one.
        saved = (folder / RECORD).exists() and (self.checkpoint.exists() or any(folder.glob("*.safetensors")))
        try:
            self._earlier = _Description.model_validate_json((folder / RECORD).read_bytes()) if saved else None
        except ValueError:
            raise WordqeError(f"{folder / RECORD}: is damaged, or not wordqe's; choose a new folder") from None

    def pin(self, key: str, name: str) -> Model:
        """The model that a key names. One from the hub stays at the commit with which the run began."""
        before = self._earlier.models.get(key) if self._earlier else None
        same = before and _published(before.name, key) == _published(name, key) and not Path(name).expanduser().is_dir()
        model = Model(name=name, revision=before.revision) if before and same else hub.pin(name)
        self.record["models"][key], self.record["settings"][key] = model.model_dump(), model.revision
        return model

    @contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder, and refuses one that began with other settings. If it is finished, `result` is set."""
        if earlier := self._earlier:
            for key, value in self.record["settings"].items():
                if _published(earlier.settings.get(key, value), key) != _published(value, key):
                    raise WordqeError(
                        f"{self.folder}: began with another `{key}`; put that back, or choose a new folder"
                    )
            if earlier.result:
                self.record, self.result = earlier.model_dump(), earlier.result
        if not self.processes.agree(self.record["settings"]):
            raise WordqeError("the processes see different data or models; stop any build that is still adding rows")
        with ExitStack() as stack:
            if self.processes.first and not self.result:
                with writing(self.folder):
                    try:
                        stack.enter_context(FileLock(self.folder / WORK / "lock", blocking=False))
                    except Timeout:
                        raise WordqeError(f"{self.folder}: another process is training into it") from None
                clear_drafts(self.folder)
                self.note()
            yield
        # A program that trains again needs the device's memory, which cycles of references still hold.
        gc.collect()
        self.processes.wait()

    def finish(self, result: Outcome) -> None:
        self.result = result
        if self.processes.first:
            self.note(result=result.model_dump())
            self.checkpoint.unlink(missing_ok=True)

    def note(self, **values: Any) -> None:
        self.record |= values
        with drafted(self.folder) as drafts:
            (drafts / RECORD).write_text(json.dumps(_published(self.record), indent=1), encoding="utf-8")

    def save(self, state: Mapping[str, Tensor], optimizer: torch.optim.Optimizer, note: dict[str, Any]) -> None:
        if self.processes.first:
            tensors = {f"state.{name}": tensor for name, tensor in state.items()}
            for number, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer.{number}.{name}": tensor for name, tensor in moments.items()}
            with drafted(self.checkpoint.parent) as drafts:
                write_tensors(drafts / self.checkpoint.name, tensors, note)

    def restore(self, state: Mapping[str, Tensor], optimizer: torch.optim.Optimizer) -> dict[str, Any] | None:
        """Loads the checkpoint, if there is one, and gives its note."""
        if not self.checkpoint.exists():
            return None
        note = read_note(self.checkpoint)
        for name, tensor in read_tensors(self.checkpoint, "state.").items():
            state[name].detach().copy_(tensor)
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in read_tensors(self.checkpoint, "optimizer.").items():
            number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        return note
