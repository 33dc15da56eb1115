"""A training's folder: what it was started with, its checkpoint, and its result."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel
from torch import Tensor

from ..schemas.errors import WordqeError
from .config import Schedule
from .processes import Processes
from .tensors import read_note, read_tensors, replacing, write_tensors

RECORD = "training.json"
WORK = "_work"
# These may change when a run is resumed.
_FREE = {"out", "pass_tokens", "checkpoint_steps", "allow_incomplete"}


class Result(BaseModel):
    """How far a run has come."""

    steps: int = 0
    epochs: float = 0
    seconds: float = 0
    too_long: int = 0  # rows that were passed over, once for each epoch
    best: dict[str, dict[str, float]] = {}  # the dev figures of each model that is kept, by its subfolder
    checks: int = 0
    stale_checks: int = 0


class Run:
    """`made_of` stands in for those keys of the schedule that name models and data, which may move but not change."""

    def __init__(self, schedule: Schedule, made_of: Mapping[str, Any], processes: Processes) -> None:
        if "://" in schedule.out:
            raise WordqeError("training writes to a local or mounted folder; give `out` a path")
        self.folder, self.processes = Path(schedule.out).expanduser(), processes
        self.checkpoint = self.folder / WORK / "checkpoint.safetensors"
        settings = schedule.model_dump(mode="json", exclude=_FREE) | {"precision": processes.precision}
        given = schedule.model_dump(mode="json", exclude_unset=True)
        self.record: dict[str, Any] = {"configuration": given, "settings": settings | dict(made_of)}
        self.result: Result | None = None

    @staticmethod
    def check_free(folder: Path, subfolder: str = "") -> None:
        """Refuses a folder that holds anything but a training."""
        found = {path.name for path in folder.glob("[!.]*")} - {WORK, subfolder, "lost+found"}
        if found and RECORD not in found:
            raise WordqeError(f"{folder}: holds {min(found)!r} and no training; choose a new or empty folder")

    @contextmanager
    def held(self, subfolder: str = "") -> Iterator[None]:
        """Takes a new or empty folder, or one of the same run. If that run has finished, `result` is set."""
        self.check_free(self.folder, subfolder)
        if (self.folder / RECORD).exists():
            self._compare()
        self.processes.wait()
        with ExitStack() as stack:
            if self.processes.first and not self.result:
                try:
                    stack.enter_context(FileLock(self.folder / WORK / "lock", blocking=False))
                except Timeout:
                    raise WordqeError(f"{self.folder}: another process is training into it") from None
                self.note()
            yield
        self.processes.wait()

    def finish(self, result: Result) -> None:
        self.result = result
        if self.processes.first:
            self.note(result=result.model_dump())
            self.checkpoint.unlink(missing_ok=True)

    def note(self, **values: Any) -> None:
        self.record |= values
        # Drafted out of sight, so that a run killed here leaves a folder that is still its own.
        with replacing(self.folder / RECORD, self.folder / WORK) as draft:
            draft.write_text(json.dumps(self.record, indent=1), encoding="utf-8")

    def save(self, state: Mapping[str, Tensor], optimizer: torch.optim.Optimizer, note: dict[str, Any]) -> None:
        if self.processes.first:
            tensors = {f"state.{name}": tensor for name, tensor in state.items()}
            for number, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer.{number}.{name}": tensor for name, tensor in moments.items()}
            write_tensors(self.checkpoint, tensors, note)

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

    def _compare(self) -> None:
        try:
            earlier = json.loads((self.folder / RECORD).read_bytes())
            before = dict(earlier["settings"])
        except (ValueError, KeyError, TypeError):
            raise WordqeError(f"{self.folder / RECORD}: is damaged, or not wordqe's; choose a new folder") from None
        if changed := [key for key, value in self.record["settings"].items() if before.get(key, value) != value]:
            raise WordqeError(
                f"{self.folder}: was started with another `{changed[0]}`; put that back, or choose a new folder"
            )
        if "result" in earlier:
            self.record, self.result = earlier, Result.model_validate(earlier["result"])
