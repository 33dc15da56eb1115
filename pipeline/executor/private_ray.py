"""Keeps a Ray that we start on loopback, with no usage report and no call to a cloud's metadata address.

Ray has no public setting for most of that. This is the only file that touches its private names.
"""

import os
import pkgutil
import secrets
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

from ...schemas.errors import MachineError, WordqeError
from .environment import restored

# Ray takes any /dev/accel* for a TPU, and would ask Google's metadata address about it.
RESOURCES = {"TPU": 0}
# A socket's path may have 103 bytes, of which our folder's name and Ray's own take up to 76.
_LONGEST_FOLDER = 27
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # A node's first call to its own object store often comes too soon. Ray would sleep a second, up to ten times.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
}
_REPLACEMENTS: dict[tuple[str, str], object] = {
    # RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER, as Ray read it on import. Without it, every port is on loopback.
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER"): False,
    # Even with the dashboard and usage reports off, this process asks the clouds' metadata addresses where it is.
    ("ray._private.node:Node", "start_api_server"): lambda *_, **__: None,
    # The autoscaler and the log forwarder would only slow the start.
    ("ray._private.node:Node", "start_monitor"): lambda _: None,
    ("ray._private.node:Node", "start_log_monitor"): lambda _: None,
    # Ray logs our command line, and only on Linux can a password be blanked out of that.
    ("ray._private.utils", "get_entrypoint_name"): lambda: "wordqe",
}


@contextmanager
def confined() -> Iterator[None]:
    """Confines the Ray nodes that are started in this block. Refuses a release of Ray that it can't confine."""

    def refusal(cause: str) -> MachineError:
        remedy = "install a release that wordqe lists, or pass --address"
        return MachineError(f"Ray {ray.__version__} can't be kept private, since {cause}; {remedy}")

    with ExitStack() as stack:
        stack.enter_context(restored(**_SETTINGS))
        for (path, name), replacement in _REPLACEMENTS.items():
            try:
                owner = pkgutil.resolve_name(path)
                stack.callback(setattr, owner, name, getattr(owner, name))
            except (ImportError, AttributeError):
                raise refusal(f"it lacks {path}.{name}") from None
            setattr(owner, name, replacement)
        if (address := ray.util.get_node_ip_address()) not in ("127.0.0.1", "::1"):  # type: ignore[no-untyped-call]
            raise refusal(f"it would listen at {address}")
        yield


@contextmanager
def traceless() -> Iterator[dict[str, str]]:
    """Yields options for `ray.init`. The Ray that is started and stopped in this block leaves no file behind.

    It has a token of its own in memory, or it would write one into the user's home. Its logs and sockets are removed,
    unless RAY_TMPDIR says where they are wanted, or an error sends the user to them.
    """
    with ExitStack() as stack:
        stack.callback(_forget_token)
        stack.enter_context(restored(RAY_AUTH_TOKEN=secrets.token_hex(32)))
        _forget_token()
        if "RAY_TMPDIR" in os.environ:
            yield {}
            return
        place = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
        folder, wanted = tempfile.mkdtemp(prefix="ray", dir=place), False
        try:
            yield {"_temp_dir": folder}
        except WordqeError as error:
            if wanted := str(error).endswith(" logs"):
                error.args = (f"{error}, in {folder}/session_latest/logs",)
            raise
        finally:
            if not wanted:
                shutil.rmtree(folder, ignore_errors=True)


def _forget_token() -> None:
    """Ray keeps the first token that it reads, which would shut this process out of any later cluster."""
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()


@contextmanager
def muted() -> Iterator[None]:
    """Drops the pages that a thread of Ray's prints about each lost worker. It knows the thread by its name."""

    class Output:
        def __getattr__(self, name: str) -> Any:
            return getattr(stream, name)

        def write(self, text: str) -> int:
            return len(text) if threading.current_thread().name.startswith("ray_listen") else stream.write(text)

    stream, sys.stdout = sys.stdout, (output := Output())
    try:
        yield
    finally:
        if sys.stdout is output:
            sys.stdout = stream
