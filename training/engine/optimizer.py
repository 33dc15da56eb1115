"""Adam with clipped gradients, which steps only those rows of an embedding table that still move."""

from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from ...workers.nn.kernels.floats import Array, f32

_CLIPPED_NORM = 1.0
# This many steps after a row's last gradient, all that its momentum has left to move it is under 1e-7 of the rate.
_COASTING_STEPS = 200


class Adam(torch.optim.AdamW):
    """Trains to Adam's weights, whether a gradient is dense or, on a CPU, sparse.

    A row of a table with sparse gradients is stepped `until` its momentum is spent. The steps that it then sleeps
    through would only have shrunk its moments, which is made up for when it next has a gradient.
    """

    def __init__(self, rates: Iterable[tuple[list[nn.Parameter], float]]) -> None:
        """Takes groups of parameters, each with the `factor` by which its learning rate differs."""
        super().__init__([{"params": group, "factor": factor} for group, factor in rates], weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        dense, sparse = [], []
        for weight, rate in ((weight, group["lr"]) for group in self.param_groups for weight in group["params"]):
            if (gradient := weight.grad) is None:
                continue
            if gradient.is_sparse:
                sparse.append((weight, gradient.coalesce(), rate))
                weight.grad = None
                continue
            dense.append(gradient)
            # The checkpoint may be from another device, or from one process.
            if "until" in (state := self.state[weight]):
                self._wake(state, slice(None))
                del state["until"]
        norm = nn.utils.get_total_norm([*dense, *(gradient.values() for _, gradient, _ in sparse)])
        # The fused step divides the gradients by `grad_scale` as it reads them. fp16's scaler puts its own scale there.
        given = getattr(self, "grad_scale", None)
        self.grad_scale: Tensor | None = (norm / _CLIPPED_NORM).clamp(min=1.0 if given is None else given)
        super().step()
        for weight, gradient, rate in sparse:
            self._step_rows(weight, gradient.indices()[0], gradient.values() / self.grad_scale, rate)
        self.grad_scale = given

    def _step_rows(self, weight: Tensor, rows: Tensor, gradients: Tensor, rate: float) -> None:
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "until": torch.zeros(len(weight))}
            state |= {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        elif "until" not in state:
            state["until"] = state["step"].repeat(len(weight)) + _COASTING_STEPS
        self._wake(state, rows)
        step, (first, second) = int(state["step"].add_(1)), self.defaults["betas"]
        state["until"][rows] = step + _COASTING_STEPS
        slots = np.full(len(weight), -1)
        slots[rows.numpy()] = np.arange(len(rows))
        moving = np.flatnonzero(state["until"].numpy() >= step)
        tables = (each.detach().numpy() for each in (weight, state["exp_avg"], state["exp_avg_sq"], gradients))
        root = (1 - second**step) ** 0.5
        numbers = 1 - first, 1 - second, rate * root / (1 - first**step), self.defaults["eps"] * root
        _adam(moving, slots, *tables, *map(f32, numbers))

    def _wake(self, state: dict[str, Tensor], rows: Tensor | slice) -> None:
        slept = (state["step"] - state["until"][rows]).clamp(min=0)[:, None]
        for name, decay in zip(("exp_avg", "exp_avg_sq"), self.defaults["betas"], strict=True):
            state[name][rows] *= decay**slept


# Not cached: it compiles in under a second, and a full disk should be met where the model is written.
@numba.njit(error_model="numpy")  # type: ignore[untyped-decorator, unused-ignore]
def _adam(
    rows: Array, slots: Array, weights: Array, means: Array, squares: Array, gradients: Array,
    mean_share: Any, square_share: Any, rate: Any, eps: Any,
) -> None:  # fmt: skip
    zeros = np.zeros(weights.shape[1], f32)
    for row in rows:
        weight, mean, square = weights[row], means[row], squares[row]
        gradient = zeros if slots[row] < 0 else gradients[slots[row]]
        for i in range(len(weight)):
            mean[i] += mean_share * (gradient[i] - mean[i])
            square[i] += square_share * (gradient[i] * gradient[i] - square[i])
            weight[i] -= rate * mean[i] / (np.sqrt(square[i]) + eps)
