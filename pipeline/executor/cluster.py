"""Starts a private Ray or joins the user's cluster, and sizes the actors for it. Uses only Ray's public API."""

import inspect
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from ...schemas.errors import MachineError
from ...schemas.parsing.urls import public
from ...schemas.recipe import Resources
from ...workers.dataset.store import one_line
from ...workers.nn.nvidia import GpuError, driver_cuda
from . import limits
from .actor import Fault, guarded
from .environment import restored
from .site import Site

with restored("RAY_CLIENT_MODE"):  # Ray sets it as it is imported.
    import ray
    from ray.util.placement_group import placement_group, remove_placement_group
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from . import private_ray

T = TypeVar("T")

ACTOR_CORES = 4
# For the processes of text work, and the threads that feed the GPU, read shards and write them.
GPU_ACTOR_CORES = 8
ACTOR_MEMORY = 8 << 30
NODE_LABEL = "ray.io/node-id"


@dataclass(frozen=True)
class Sizing:
    """The GPU and the cores that each actor gets, and how many actors there may be."""

    gpu: bool
    threads: int  # Beside a cluster's GPU, the most: see `reserve`.
    cpus: int  # That Ray must find free to place an actor.
    most: int | None  # None: as many as the cluster has or comes to have room for.

    def fits(self, node: dict[str, Any]) -> bool:
        has = node["Resources"]
        return bool(has.get("CPU", 0) >= self.cpus and has.get("GPU", 0) >= self.gpu)


def is_private(resources: Resources) -> bool:
    """Whether we start our own Ray: there is no address, no open connection, and no Ray job that we run in."""
    return not (resources.address or ray.is_initialized() or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ)


@contextmanager
def session(resources: Resources, shards: int) -> Iterator[Sizing]:
    """Starts a private Ray or joins a cluster, and leaves it afterwards. A connection of the caller's stays open."""
    if ray.is_initialized():
        yield _shared_sizing(resources)
        return
    private = is_private(resources)
    # We count our own actors, and for each CPU that Ray is told of it starts an idle process.
    own = {
        "num_cpus": 0,
        "resources": private_ray.RESOURCES,
        "include_dashboard": False,
        "object_store_memory": 1 << 28,
    }
    address = "local" if private else _reachable(resources.address or "auto")
    if not _hide_secrets() and not private:
        raise MachineError("the cluster would log a URL's password or query from this command line; use --recipe")
    # Older releases can't wait for their processes to end.
    waits = "wait_for_processes" in inspect.signature(ray.shutdown).parameters
    with ExitStack() as stack:
        stack.enter_context(private_ray.muted())
        options = own | stack.enter_context(private_ray.traceless()) if private else {}
        stack.callback(ray.shutdown, **({"wait_for_processes": True} if waits else {}))
        with private_ray.confined() if private else nullcontext():
            _init(address, options)
        yield _private_sizing(resources, shards) if private else _shared_sizing(resources)


def nodes(sizing: Sizing) -> dict[str, str]:
    """The names of the live nodes that can take an actor, by id."""
    alive = filter(sizing.fits, _alive())
    return {node["NodeID"]: f"node {node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in alive}


def room(sizing: Sizing) -> int:
    """How many actors the cluster's present nodes can take."""
    sizes = [node["Resources"] for node in filter(sizing.fits, _alive())]
    return max(1, sum(int(min(has["CPU"] // sizing.cpus, has["GPU"] if sizing.gpu else math.inf)) for has in sizes))


def reserve(sizing: Sizing, node: str | None) -> tuple[int, Callable[[], None]]:
    """Reserves an actor's other cores on its node. Returns its thread count, and a function that frees them."""
    if not (sizing.gpu and sizing.cpus):
        return sizing.threads, lambda: None
    sizes = (one["Resources"] for one in _alive() if one["NodeID"] == node)
    threads = min(sizing.threads, next((int(has["CPU"] // has["GPU"]) for has in sizes), 1))
    if threads <= sizing.cpus:
        return sizing.cpus, lambda: None
    # Nothing waits for this. If other jobs hold the cores now, it takes them as they come free.
    group = placement_group([{"CPU": threads - sizing.cpus}], bundle_label_selector=[{NODE_LABEL: str(node)}])
    return threads, lambda: remove_placement_group(group)


def check_nodes(sizing: Sizing, site: Site, patience: float) -> None:
    """Runs `site.check` on each node, and raises if one fails. A node that is lost, or slow, is left to its actor."""
    for name, fault in on_nodes(sizing, lambda *_: guarded(site.check), patience):
        if fault and fault.blame != "crash":
            raise MachineError(f"{name} is refused: {fault.message}")


def on_nodes(
    sizing: Sizing, task: Callable[[str, dict[str, float]], T], patience: float, **options: Any
) -> Iterator[tuple[str, T | Fault]]:
    """Calls `task` on each node that fits, with its name and resources. Yields the names and results as they come."""
    names, remote, calls = nodes(sizing), ray.remote(num_cpus=0, max_retries=0, **options)(task), {}
    for one in (one for one in _alive() if one["NodeID"] in names):
        there = remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(one["NodeID"], soft=False))
        calls[there.remote(names[one["NodeID"]], one["Resources"])] = one["NodeID"]
    deadline = time.monotonic() + patience
    # A call to a node that has just been lost may never return.
    while nodes(sizing).keys() & calls.values() and time.monotonic() < deadline:
        for call in ray.wait(list(calls), num_returns=len(calls), timeout=0.5)[0]:
            yield names[calls.pop(call)], outcome(call)
    for call, node in calls.items():
        ray.cancel(call, force=True)
        yield names[node], Fault("crash", f"no answer in {patience:g} s")


def outcome(call: "ray.ObjectRef[Any]") -> Any:
    """What a finished remote call returned, or a Fault that says why Ray couldn't finish it."""
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        lines = str(error).strip().splitlines() or [""]
        if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
            return Fault("machine", "out of memory, and Ray ended the worker; use fewer --workers or a larger machine")
        # Our own code raises nothing through Ray, so this comes from unpickling it.
        if isinstance(error, ray.exceptions.RayTaskError) or getattr(error, "actor_init_failed", False):
            return Fault("machine", f"it lacks the driver's wordqe; give all nodes one wheel ({one_line(lines[-1])})")
        return Fault("crash", "the worker's process died")


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _hide_secrets() -> bool:
    """Blanks URLs with credentials in this process's command line, which Ray logs. Returns whether none is left."""

    def blanked(word: str) -> str:
        head, mark, rest = word.partition("://")
        return word if public(word) == word else head + mark + "*" * len(os.fsencode(rest))

    with suppress(OSError):
        line = os.fsdecode(Path("/proc/self/cmdline").read_bytes())
        if (hidden := "\0".join(map(blanked, line.split("\0")))) != line:
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                # `arg_start` in proc(5). Python has its own copy of the arguments.
                memory.seek(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45]))
                memory.write(os.fsencode(hidden))
    return all(public(word) == word for word in psutil.Process().cmdline())


def _init(address: str, options: dict[str, Any]) -> None:
    """Calls `ray.init`, and undoes its changes to the caller's environment and SIGTERM handler."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings(action="ignore"), restored("PYTHONBREAKPOINT", "RAY_AUTH_MODE"):
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)
    except Exception as error:
        where = "start Ray" if address == "local" else f"join Ray at {address}"
        raise MachineError(f"can't {where}: {one_line(error)}") from None
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _reachable(address: str) -> str:
    """Returns the address if something answers there, and raises if not. Ray would go on trying for minutes."""
    if address == "auto":
        return address
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise MachineError("--address takes auto or the head's HOST:PORT; from outside a cluster, use `ray job submit`")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise MachineError(f"no Ray cluster answers at {address}: {one_line(error)}; check --address") from None
    return address


def _private_sizing(resources: Resources, shards: int) -> Sizing:
    cores, memory = limits.cores(), limits.memory()
    # The stages run on CUDA or on the CPU, whatever Ray makes of a Mac's graphics.
    gpus = 0 if resources.device == "cpu" or sys.platform == "darwin" else int(ray.cluster_resources().get("GPU", 0))
    if not gpus and resources.device != "cpu" and driver_cuda():
        raise GpuError("this machine has an NVIDIA GPU that Ray can't see; check nvidia-smi")
    if resources.device == "gpu" and not gpus:
        raise MachineError("--device gpu: this machine has no GPU that Ray can see; check nvidia-smi")
    count = min(gpus, resources.workers or gpus) or resources.workers or _cpu_actors(cores, memory)
    # With fewer shards than actors, those that have one get the others' cores.
    count = min(count, shards)
    threads = max(1, cores // count)
    return Sizing(gpu=bool(gpus), threads=min(threads, GPU_ACTOR_CORES) if gpus else threads, cpus=0, most=count)


def _shared_sizing(resources: Resources) -> Sizing:
    alive = [node["Resources"] for node in _alive()]
    with_cores = [has for has in alive if has.get("CPU", 0) >= 1]
    # A head with no cores of its own is waiting for an autoscaler, and that is usually for GPUs.
    if resources.device == "gpu" or (
        resources.device is None and (not with_cores or any("GPU" in has for has in alive))
    ):
        # One core fits on any node, even one that an autoscaler has yet to bring. `reserve` adds the others.
        return Sizing(gpu=True, threads=GPU_ACTOR_CORES, cpus=1, most=resources.workers)
    sizes = [int(has["CPU"]) // _cpu_actors(int(has["CPU"]), has.get("memory", 0)) for has in with_cores]
    threads = min(sizes, default=ACTOR_CORES)
    if resources.workers and with_cores:
        threads = max(1, min(threads, int(sum(has["CPU"] for has in with_cores)) // resources.workers))
    return Sizing(gpu=False, threads=threads, cpus=threads, most=resources.workers)


def _cpu_actors(cores: int, memory: float) -> int:
    return max(1, min(cores // ACTOR_CORES, int(memory // ACTOR_MEMORY)))
