"""The device that a process computes on, and the number format that suits it."""

from typing import Any

import numpy.typing as npt
import torch

from ..schemas.settings import Precision

DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_precision() -> Precision:
    """Half precision where the hardware multiplies in it, rather than emulates it."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def upload(array: npt.NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy an array to the device without waiting for the work that is queued there."""
    tensor = torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
