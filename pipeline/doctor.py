"""Checks whether this machine, or each node of a cluster, can build. Each check calls the code that a build calls."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from ..schemas.errors import WordqeError
from ..schemas.parsing.languages import parse_pair
from ..schemas.recipe import MODELS, Choices, Recipe, Resources
from ..schemas.settings import Model
from ..workers.dataset.store import SCRATCH, StorageError, Store, one_line
from ..workers.nn import hub
from ..workers.stages import Stages
from .executor import cluster, limits
from .executor.actor import Fault
from .executor.site import Site, code_version
from .output import commits

Grade = Literal["ok", "warning", "failed"]

_PATIENCE = 120
_PROBE = "probe"
# A text process with XLM-R's tokenizer.
_TEXT_PROCESS_MEMORY = 600 << 20


class Finding(NamedTuple):
    """The result of one check. With a warning, a build works but may be slow or short of memory."""

    machine: str
    check: str
    state: Grade
    message: str


def doctor(
    recipe: Choices | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
) -> list[Finding]:
    """Checks the models of `recipe` (or the default ones), the folder `out`, and this machine or the cluster's nodes.

    It downloads no weights and leaves nothing in `out`. A problem is returned as a finding, not raised.
    """
    recipe = recipe if isinstance(recipe, Choices) else Recipe.read(recipe) if recipe else Choices()
    pairs = recipe.resolved() if isinstance(recipe, Recipe) and recipe.pairs else {}
    names = [name for each in pairs.values() or [recipe] for role in MODELS if (name := getattr(each, role))]
    languages = {language for name, pair in pairs.items() if not pair.pretokenized for language in parse_pair(name)}
    here, resources, stages = _Findings(socket.gethostname()), Resources(address=address), Stages()
    models = here.pin(names, stages)
    splitters = {language: stages.splitter(language) for language in languages}
    # Without an output that works, nodes are given a store of their own, which they can't fail to see.
    site = Site(code_version(), Store("memory://doctor"), _PROBE, "", models, splitters, stages)
    with ExitStack() as stack:
        if out := out or getattr(recipe, "out", None):
            with here.checking("store") as note:
                probe, token = stack.enter_context(_probed(store := Store(out)))
                site = replace(site, store=probe, token=token)
                note("ok", f"{store.url}: files can be written, written conditionally, read and removed")
        if cluster.is_private(resources):
            here.examine(None)
        else:
            with here.checking("cluster"):
                here.found += _examine_nodes(resources, site)
    return here.found


class _Findings:
    """Runs checks on one machine, and collects their results."""

    def __init__(self, machine: str) -> None:
        self.machine = machine
        self.found: list[Finding] = []

    @contextmanager
    def checking(self, check: str) -> Iterator[Callable[[Grade, str], None]]:
        """Yields a function that records a result. An exception in the block is recorded as a failure."""

        def note(state: Grade, message: str) -> None:
            self.found.append(Finding(self.machine, check, state, message))

        try:
            yield note
        except WordqeError as error:
            note("failed", str(error))
        except Exception as error:
            note("failed", f"{type(error).__name__}: {one_line(error)}; install wordqe with its constraints.txt")

    def pin(self, names: list[str], stages: Stages) -> frozenset[Model]:
        models = set()
        for name in dict.fromkeys(names):
            with self.checking("model"):
                models.add(model := stages.pin(name))
                self.find(model)
        return frozenset(models)

    def find(self, model: Model) -> None:
        with self.checking("model") as note:
            hub.check_available(model)
            note("ok", f"{model.name} at {model.revision}")

    def examine(self, offered: dict[str, float] | None) -> None:
        """Checks the GPUs, cores and memory. `offered` is what Ray counts on this node, if it is in a cluster."""
        gpus = int((offered or {}).get("GPU", 0))
        with self.checking("gpu") as note:
            import torch

            from ..workers.nn.device import best_device, check_card
            from ..workers.nn.kernels import slow_path

            seen = torch.cuda.device_count() if best_device().type == "cuda" else 0
            if seen < gpus:
                raise WordqeError(
                    f"Ray counts {gpus} GPUs here and torch {seen}; check nvidia-smi and Ray's --num-gpus"
                )
            if offered is None:
                gpus = seen
            elif seen and not gpus:
                note("warning", "Ray counts no GPU here, so none will be used; start the node with --num-gpus")
            if not seen:
                note("ok", f"none, so torch {torch.__version__} computes on the CPU")
            for device in (torch.device("cuda", index) for index in range(seen)):
                check_card(device)
                slow, name = slow_path(device), torch.cuda.get_device_name(device)
                note("warning" if slow else "ok", slow or f"the {name} runs torch {torch.__version__} and Triton")
        cores = limits.cores() if offered is None else min(limits.cores(), int(offered.get("CPU", 0)))
        if cores or gpus:
            self._size(cores, gpus)

    def _size(self, cores: int, gpus: int) -> None:
        cores, memory, each = cores // (gpus or 1), limits.memory() / (gpus or 1), " for each GPU" if gpus else ""
        needed = cluster.ACTOR_MEMORY + bool(gpus) * min(cores, cluster.GPU_ACTOR_CORES) * _TEXT_PROCESS_MEMORY
        with self.checking("cores") as note:
            if gpus and cores < cluster.ACTOR_CORES:
                more = f"ask for {cluster.GPU_ACTOR_CORES} (Slurm's --cpus-per-task, the container's limit)"
                note("warning" if cores else "failed", f"{cores}{each}, too few to keep it busy; {more}")
            else:
                note("ok", f"{cores}{each}")
        with self.checking("memory") as note:
            has = f"{memory / 2**30:.1f} GiB{each}"
            if memory < needed:
                more = "ask for more (Slurm's --mem, the container's limit)"
                note("warning", f"{has}, and the default models may take {needed / 2**30:.1f}; {more}")
            else:
                note("ok", has)


@contextmanager
def _probed(store: Store) -> Iterator[tuple[Store, str]]:
    """Tries the store in a scratch folder, and yields that folder and the text of a file in it."""
    commits.check_ours(store)
    token = uuid.uuid4().hex
    probe = Store(f"{store.url}/{SCRATCH}/{token}")
    made = [*takewhile(lambda path: not path.exists(), Path(probe.url, _PROBE).parents)] if store.local else []
    try:
        probe.write(_PROBE, b".")
        probe.remove(_PROBE)
        if not probe.create(_PROBE, token.encode()) or probe.create(_PROBE, b"."):
            raise WordqeError(
                f"{store.url}: ignores conditional writes, so two drivers could mix their rows; use a store that "
                "honours If-None-Match"
            )
        if probe.read(_PROBE) != token.encode():
            raise WordqeError(f"{store.url}: doesn't give back what was just written; use a consistent store")
        yield probe, token
    finally:
        # A store that can't be cleared has already failed above.
        with suppress(StorageError):
            probe.clear("")
        for folder in made:
            with suppress(OSError):
                folder.rmdir()


def _examine_nodes(resources: Resources, site: Site) -> Iterator[Finding]:
    # The tasks reserve nothing, so they run beside a build. Some releases of Ray would then hide the GPUs from them.
    options = {"max_calls": 1, "runtime_env": {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}}
    with cluster.session(resources, 1) as sizing:
        every = replace(sizing, gpu=False, cpus=0)
        answers = dict(cluster.on_nodes(every, lambda name, has: _examine_node(name, has, site), _PATIENCE, **options))
    for name, answer in sorted(answers.items()):
        if isinstance(answer, Fault):
            cure = "; run `wordqe doctor` on that node" if answer.blame == "crash" else ""
            answer = [Finding(name, "node", "failed", answer.message + cure)]
        yield from answer


def _examine_node(name: str, offered: dict[str, float], site: Site) -> list[Finding]:
    findings = _Findings(name)
    with findings.checking("node") as note:
        site.check()
        note("ok", f"it has the driver's wordqe {site.code}" + (" and sees the output" if site.token else ""))
    # `site.check` has compared the folders.
    for model in sorted(site.models, key=lambda model: model.name):
        if not os.path.isabs(model.name):
            findings.find(model)
    findings.examine(offered)
    return findings.found
