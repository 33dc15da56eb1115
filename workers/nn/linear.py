"""A linear layer and its activation, on the fastest matrix path that the device has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from .families import Activation
from .kernels import kernels_for, slow_path

Linear = Callable[[Tensor], Tensor]
# Hidden states and a count to that many best log-probabilities and tokens, each [rows, count].
BestTokens = Callable[[Tensor, int], tuple[Tensor, Tensor]]

# The function, and oneDNN's name and algorithm for it.
_ACTIVATIONS: dict[Activation, tuple[Linear, str, str]] = {
    "none": (lambda x: x, "none", ""),
    "relu": (torch.relu_, "relu", ""),
    "gelu": (functional.gelu, "gelu", "none"),
    "gelu_tanh": (partial(functional.gelu, approximate="tanh"), "gelu", "tanh"),
    "swish": (functional.silu, "swish", ""),
}
_TYPICAL_ROWS = 256


@dataclass(frozen=True)
class Arithmetic:
    """The device and the number format that a network computes in."""

    device: torch.device
    dtype: torch.dtype
    approximate: bool = False

    @property
    def kernels(self) -> ModuleType:
        return kernels_for(self.device)

    @cached_property
    def in_fp8(self) -> bool:
        """Whether the larger products take fp8, which Ada's and Hopper's tensor cores run at twice the rate."""
        wanted = self.approximate and self.device.type == "cuda" and self.dtype == torch.bfloat16
        return wanted and not slow_path(self.device) and torch.cuda.get_device_capability(self.device) >= (8, 9)

    def place(self, tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        # A copy even where none is needed: a view would keep the whole checkpoint mapped.
        return tensor.detach().to(self.device, dtype, copy=True).contiguous()

    def linear(self, weight: Tensor, bias: Tensor | None, activation: Activation = "none") -> Linear:
        """Builds a linear layer as a function. A fast path is passed over if torch lacks its private names."""
        on_cpu = self.device.type == "cpu"
        has_int8 = all(hasattr(torch.ops.onednn, name) for name in ("qlinear_prepack", "qlinear_pointwise"))
        # Without VNNI, int8 products saturate at 16 bits.
        if self.approximate and on_cpu and has_int8 and torch.cpu.get_capabilities().get("avx512_vnni"):
            return self._int8(weight, bias, activation)
        activate, name, algorithm = _ACTIVATIONS[activation]
        if self.takes_fp8(weight):
            product = self.fp8(weight, bias)
            return lambda x: activate(product(x))
        weight, bias = self.place(weight, self.dtype), None if bias is None else self.place(bias, self.dtype)
        if on_cpu and _has_onednn(self.dtype):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
            return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, name, [], algorithm)
        # cuBLAS's GELU is the tanh form, which differs by less than half precision rounds.
        fuses = activation == "relu" or (name == "gelu" and self.dtype != torch.float32)
        if not on_cpu and bias is not None and fuses and hasattr(torch, "_addmm_activation"):
            return partial(torch._addmm_activation, bias, mat2=weight.T, use_gelu=name == "gelu")
        return lambda x: activate(functional.linear(x, weight, bias))

    def vocabulary(self, weight: Tensor, bias: Tensor | None) -> BestTokens:
        """Builds the output layer, with log-softmax and top-k."""
        if self.in_fp8 and not weight.shape[1] % 16:
            # Softmax ignores what all tokens have in common, and fp8 would spend its few digits on it.
            weight = (weight := self.place(weight)) - weight.mean(0)
            bias = None if bias is None else self.place(bias)
            return cast(BestTokens, self.kernels.Vocabulary(weight, bias, self.fp8, weight.to(self.dtype)))
        return cast(BestTokens, self.kernels.Vocabulary(weight, bias, self.linear))

    def takes_fp8(self, weight: Tensor) -> bool:
        # A square product is too small to pay for the rounding of its input.
        return self.in_fp8 and len({*weight.shape}) == 2 and not any(size % 16 for size in weight.shape)

    def fp8(self, weight: Tensor, bias: Tensor | None, rectifies: bool = False) -> Linear:
        """Builds an fp8 layer, with a scale for each output and row. One that `rectifies` applies ReLU to its input."""
        quantize, offset = self.kernels.quantize, None if bias is None else self.place(bias, self.dtype)
        codes, scales = quantize(self.place(weight), False)

        def linear(x: Tensor) -> Tensor:
            rows, row_scales = quantize(x, rectifies)
            return torch._scaled_mm(rows, codes.T, row_scales, scales.T, offset, None, self.dtype, True)

        return linear

    def _int8(self, weight: Tensor, bias: Tensor | None, activation: Activation) -> Linear:
        """Builds an int8 layer, with a scale for each output and row, so that no sentence's outliers blur another."""
        from .kernels import cpu

        weight = weight.detach().float()
        scales = weight.abs().amax(1).clamp(min=1e-20) / 127
        packed = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round_().to(torch.int8), None)
        zero_points = torch.zeros(len(scales), dtype=torch.int64)
        offset = torch.zeros_like(scales) if bias is None else self.place(bias)
        # The product's rows are scaled afterwards, so they need fp32's range.
        product_dtype = torch.bfloat16 if self.dtype == torch.bfloat16 else torch.float32

        def linear(x: Tensor) -> Tensor:
            codes, row_scales = cpu.quantize(x)
            product = torch.ops.onednn.qlinear_pointwise(
                codes, 1.0, 128, packed, scales, zero_points, None, 1.0, 0, product_dtype, "none", [], ""
            )
            cpu.rescale(product, row_scales, offset)
            return _ACTIVATIONS[activation][0](product).to(self.dtype)

        return linear


def _has_onednn(dtype: torch.dtype) -> bool:
    present = all(hasattr(torch.ops.mkldnn, name) for name in ("_reorder_linear_weight", "_linear_pointwise"))
    bf16 = dtype == torch.bfloat16 and getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)()
    return torch.backends.mkldnn.is_available() and present and (dtype == torch.float32 or bf16)
