"""A GPU's approximate mode on a CPU, with the same rounding to fp8, to measure what it costs in quality."""

from unittest.mock import patch

import torch

from wordqe.workers.nn.kernels import cpu
from wordqe.workers.nn.linear import Arithmetic
from wordqe.workers.translation import translator

from . import ours
from .measure import Result
from .workload import Workload


def rounded(x):
    """Each row as fp8 holds it, and its scale."""
    scale = x.float().abs().amax(1, keepdim=True).clamp(min=1e-20) / 448
    return (x / scale).to(torch.float8_e4m3fn).bfloat16(), scale


class Emulated(Arithmetic):
    in_fp8 = True

    def linear(self, weight, bias, activation="none"):
        exact = Emulated(self.device, self.dtype)  # which keeps int8 out
        return Arithmetic.linear(exact, weight, bias, activation)

    def fp8(self, weight, bias, rectifies=False):
        codes, scales = rounded(weight.detach())
        product, offset = Arithmetic(self.device, torch.bfloat16).linear(codes, None), 0 if bias is None else bias

        def linear(x):
            rows, row_scales = rounded(x.relu() if rectifies else x)
            return (product(rows) * row_scales).mul_(scales.T).add_(offset).to(self.dtype)

        return linear

    def vocabulary(self, weight, bias):
        weight = weight - weight.mean(0)
        shortlist, (codes, scales) = cpu.Vocabulary(weight, bias, self.fp8), rounded(weight)

        def best_tokens(hidden, count):
            log_probs, tokens = shortlist(hidden, count)
            rough = (codes[tokens] * scales[tokens]) @ torch.mul(*rounded(hidden))[:, :, None]
            precise = log_probs + (weight[tokens].bfloat16().float() @ hidden.float()[:, :, None] - rough)[:, :, 0]
            others = (1 - log_probs.exp().sum(1, keepdim=True)).clamp(min=0)
            return precise - (others + precise.exp().sum(1, keepdim=True)).log(), tokens

        return best_tokens


def decode(job: Workload) -> Result:
    with patch.object(translator, "Arithmetic", Emulated):
        return ours.decode(job, {"approximate": True})
