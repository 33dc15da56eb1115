"""Fixtures that every test may use. Nothing here imports Ray."""

import os
from pathlib import Path

import pytest
import torch

from tests import tiny

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Without a GPU, Triton kernels run in its interpreter. It reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def tiny_translator():
    """A function from one of `tiny.ARCHITECTURES` to its checkpoint's folder."""
    return tiny.checkpoint


@pytest.fixture(scope="session")
def tiny_m2m():
    return tiny.checkpoint("m2m100")


@pytest.fixture(scope="session")
def tiny_encoder():
    return tiny.checkpoint("encoder")


@pytest.fixture(scope="session")
def tiny_labse():
    return tiny.checkpoint("labse")


@pytest.fixture(scope="session")
def shared():
    """The public data sets, which are kept beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
