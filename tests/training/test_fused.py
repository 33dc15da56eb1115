"""The GPU's fused layers against transformers' own. Without a GPU, Triton's kernels run in its interpreter."""

import pyarrow as pa
import pytest
import torch
import transformers

from wordqe.workers.nn.batches import Packed

pytest.importorskip("triton")
from wordqe.training.model import kernels
from wordqe.training.model.fused import FusedLayers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LENGTHS = [70, 5, 1]
pytestmark = pytest.mark.slow


def layers(dropout):
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 80}
    shape |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout, "vocab_size": 9}
    blocks = transformers.XLMRobertaModel(transformers.XLMRobertaConfig(**shape)).encoder.layer.to(DEVICE)
    for weight in blocks.parameters():
        weight.detach().add_(torch.randn_like(weight), alpha=0.1)
    states, direction = torch.randn(2, sum(LENGTHS), 48, device=DEVICE)
    return blocks, Packed.of(pa.array([[0] * length for length in LENGTHS]), DEVICE), states.requires_grad_(), direction


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)])
def test_states_and_gradients_are_those_of_transformers(dtype, error):
    if dtype != torch.float32 and DEVICE.type != "cuda":
        pytest.skip("half-precision products with float32 results need a GPU")
    blocks, batch, states, direction = layers(0)
    fused = FusedLayers(blocks, dtype)
    blocks[0].attention.self.key.weight.detach().mul_(2)  # as a step would change it
    expected = torch.cat([blocks[1](blocks[0](one[None]))[0] for one in states.split(LENGTHS)])
    # Softmax ignores the keys' bias, so its gradient is all rounding.
    inputs = [states, *(weight for name, weight in blocks.named_parameters() if not name.endswith("key.bias"))]
    both = ([out, *torch.autograd.grad(out, inputs, direction)] for out in (fused(states, batch, True), expected))
    assert max((ours - plain).norm() / plain.norm() for ours, plain in zip(*both, strict=True)) < error


def test_the_backward_pass_drops_what_the_forward_pass_dropped():
    blocks, batch, states, direction = layers(0.3)
    fused, shift = FusedLayers(blocks[:1], torch.float32), torch.randn_like(states) * 0.01

    def loss(states, seed=0):
        torch.manual_seed(seed)
        return (fused(states, batch, True).double() * direction).sum()

    [gradient] = torch.autograd.grad(first := loss(states), states)
    rise = (loss(states + shift) - loss(states - shift)) / 2
    assert (gradient * shift).sum().item() == pytest.approx(rise.item(), rel=3e-3)
    assert abs(loss(states, seed=1) - first) > 0.1


def test_dropout_drops_its_share_of_attention_and_of_updates_with_no_pattern():
    noise = kernels.Noise(torch.tensor([7], dtype=torch.int32, device=DEVICE), 0.3)
    # With equal scores, and a value of its own for each key, attention gives out its mask.
    qkv = torch.cat([torch.zeros(64, 256), torch.eye(64).repeat(1, 2)], 1).repeat(3, 1).to(DEVICE)
    weights = kernels.attend(qkv, Packed.of(pa.array([[0] * 64] * 3), DEVICE), 2, noise)[0] * 64
    assert weights.mean().item() == pytest.approx(1, abs=0.02)
    ones = torch.ones(24, 1024, device=DEVICE)
    for kept in weights > 0, kernels.add_norm(0 * ones, ones, ones[0], 0 * ones[0], 1e-5, noise)[0] > 0:
        assert kept.float().mean().item() == pytest.approx(0.7, abs=0.01)
        for shift, dimension in (1, 0), (1, 1), (64, 0), (64, 1):
            assert (kept & kept.roll(shift, dimension)).float().mean().item() == pytest.approx(0.49, abs=0.02)
