"""Each kernel against plain float64 arithmetic. Without a GPU, Triton's run in its interpreter."""

import os
import subprocess
import sys
from importlib import import_module

import numpy as np
import pyarrow as pa
import pytest
import torch

from wordqe.workers.nn.batches import BeamRows, Packed
from wordqe.workers.nn.kernels.plain import Norm
from wordqe.workers.nn.linear import Arithmetic
from wordqe.workers.translation.sampling import SAMPLED_TOKENS

TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


pytestmark = pytest.mark.slow


@pytest.fixture(params=[(name, dtype) for name in ("cpu", "gpu", "plain") for dtype in TOLERANCE], ids=str)
def backend(request):
    name, dtype = request.param
    on_gpu = name != "cpu" and torch.cuda.is_available()
    if name == "gpu":
        pytest.importorskip("triton")
        if dtype == torch.bfloat16 and not (on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)):
            pytest.skip("bf16 kernels need a GPU that has it")
    torch.manual_seed(0)
    return import_module(f"wordqe.workers.nn.kernels.{name}"), torch.device("cuda" if on_gpu else "cpu"), dtype


def close(actual, expected, dtype):
    torch.testing.assert_close(actual.double(), expected.double(), atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


def attention(query, entries, heads, bias=0):
    """[queries, inner] against [keys, 2 * inner]."""
    query, key, value = (x.double().unflatten(1, (heads, -1)).transpose(0, 1) for x in (query, *entries.chunk(2, 1)))
    return ((query @ key.mT + bias).softmax(2) @ value).transpose(0, 1).flatten(1)


@pytest.mark.parametrize(
    ("centres", "replaces", "adds"), [(True, True, True), (False, False, True), (True, False, False)]
)
def test_add_norm(backend, centres, replaces, adds):
    kernels, device, dtype = backend
    stream, (weight, bias) = torch.randn(3, 96, device=device) + 1, torch.randn(2, 96, device=device)
    update, out = torch.randn_like(stream, dtype=dtype), torch.full_like(stream, torch.nan, dtype=dtype)
    total = stream.double() + update * adds
    centred = total - total.mean(1, keepdim=True) * centres
    expected = centred / (centred.square().mean(1, keepdim=True) + 0.1).sqrt() * weight + bias
    kernels.add_norm(stream, update if adds else None, Norm(weight, bias, 0.1, centres, replaces), out)
    close(out, expected, dtype)
    close(stream, expected if replaces else total, torch.float32)


@pytest.mark.parametrize(("lengths", "width", "biased"), [([33, 7, 7, 1], 24, True), ([100, 2], 64, False)])
def test_attend_packed(backend, lengths, width, biased):
    kernels, device, dtype = backend
    batch = Packed.of(pa.array([[0] * length for length in lengths]), device)
    qkv = (torch.randn(sum(lengths), 3 * 3 * width, device=device) / 2).to(dtype)
    table = torch.randn(3, 255, device=device)
    expected = []
    for part in qkv.split(lengths):
        place = torch.arange(len(part))
        bias = table[:, 127 + place - place[:, None]] * biased
        expected.append(attention(part[:, : 3 * width], part[:, 3 * width :], 3, bias))
    close(kernels.attend_packed(qkv, batch, 3, table if biased else None), torch.cat(expected), dtype)


@pytest.fixture
def rows(backend):
    """Two beams of slot 0 at position 6, one of slot 2 at its start, and slot 1 idle."""
    columns = [0, 0, 2], [0, 1, 0], [6, 6, 0], [0, 0, 0], [0, 2, 2], [2, 0, 1]
    return BeamRows(*(torch.tensor(column, device=backend[1]) for column in columns))


@pytest.mark.parametrize("biased", [False, True])
def test_attend_history_follows_ancestors_and_writes_only_its_own_entry(backend, rows, biased):
    kernels, device, dtype = backend
    history, qkv = (
        torch.randn(3, 8, 3, 2 * 72, device=device).to(dtype),
        torch.randn(3, 3 * 72, device=device).to(dtype),
    )
    ancestors, table = torch.randint(3, (3, 3, 8), dtype=torch.uint8, device=device), torch.randn(3, 31, device=device)
    after, expected = history.clone(), []
    after[rows.slot, rows.position, rows.beam] = qkv[:, 72:]
    for row, (slot, beam, position) in enumerate(zip(rows.slot, rows.beam, rows.position.tolist(), strict=True)):
        line = [*ancestors[slot, beam, :position].tolist(), int(beam)]
        bias = table[:, None, 15 - position : 16] * biased
        expected.append(attention(qkv[row, None, :72], after[slot, range(position + 1), line], 3, bias))
    close(
        kernels.attend_history(qkv, history, ancestors, rows, 3, table if biased else None), torch.cat(expected), dtype
    )
    assert torch.equal(history, after)


def test_attend_source_reads_no_further_than_the_source(backend, rows):
    kernels, device, dtype = backend
    source, query = torch.randn(3, 40, 2 * 72, device=device).to(dtype), torch.randn(3, 72, device=device).to(dtype)
    source[0, 37:] = source[1] = source[2, 1:] = torch.nan
    expected = torch.cat([attention(query[:2], source[0, :37], 3), attention(query[2:], source[2, :1], 3)])
    close(kernels.attend_source(query, source, torch.tensor([37, 9, 1], device=device), rows, 3), expected, dtype)


@pytest.mark.parametrize(("size", "count"), [(50, 6), (9001, 6), (9001, SAMPLED_TOKENS)])
def test_vocabulary_gives_the_best_log_probabilities(backend, size, count):
    kernels, device, dtype = backend
    # Unit vectors pick out columns, so the logits are exact. In the last, the best tokens share a lane.
    weight = (torch.randn(size, 16, device=device) * 4).to(dtype)
    weight[7::1024, 2] = 30 + torch.arange(len(weight[7::1024]))
    hidden = torch.eye(3, 16, device=device, dtype=dtype)
    log_probs, tokens = kernels.Vocabulary(weight, None, Arithmetic(device, dtype).linear)(hidden, count)
    expected = weight.T[:3].double().log_softmax(1)
    close(log_probs, expected.topk(count).values, torch.float32)
    close(log_probs, expected.gather(1, tokens.long()), torch.float32)
    assert all(len(set(row)) == count for row in tokens.tolist())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_keeps_small_rows_precise_beside_large_ones(dtype):
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 256), torch.randn(48) / 100
    x = (torch.randn(4, 256) * torch.tensor([[1e-3], [1], [1e4], [0]])).to(dtype)
    actual = Arithmetic(torch.device("cpu"), dtype, approximate=True).linear(weight, bias, "relu")(x)
    expected = (x.float() @ weight.T + bias).relu()
    np.testing.assert_array_less((actual - expected).norm(dim=1) / expected.norm(dim=1), 0.03)


has_fp8 = torch.cuda.is_available() and Arithmetic(torch.device("cuda"), torch.bfloat16, approximate=True).in_fp8


@pytest.mark.skipif(not has_fp8, reason="needs a GPU with fp8")
@pytest.mark.parametrize("rectifies", [False, True])
def test_fp8_keeps_small_rows_precise_beside_large_ones(rectifies):
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 256).cuda(), torch.randn(48).cuda() / 100
    x = (torch.randn(4, 256) * torch.tensor([[1e-3], [1], [1e4], [0]])).cuda().bfloat16()
    linear = Arithmetic(x.device, x.dtype, approximate=True).fp8(weight, bias, rectifies)
    expected = (x.relu() if rectifies else x).float() @ weight.T + bias
    assert ((linear(x) - expected).norm(dim=1) < 0.06 * expected.norm(dim=1)).all()
    assert linear(x[1:2]).equal(linear(x)[1:2])


def test_a_shortlist_from_rough_logits_gets_its_precise_log_probabilities():
    gpu, device = (
        import_module("wordqe.workers.nn.kernels.gpu"),
        torch.device("cuda" if torch.cuda.is_available() else "cpu"),
    )
    torch.manual_seed(0)
    weight, bias, hidden = (torch.randn(shape, device=device) for shape in [(300, 48), 300, (3, 48)])
    rough = weight * (1 + torch.randn_like(weight) / 20)
    linear = Arithmetic(device, torch.float32).linear
    log_probs, tokens = gpu.Vocabulary(rough, bias, linear, weight)(hidden, 6)
    logits, listed = hidden @ rough.T + bias, tokens.long()
    assert listed.equal(logits.topk(6).indices)
    logits.scatter_(1, listed, (hidden @ weight.T + bias).gather(1, listed))
    torch.testing.assert_close(log_probs, logits.log_softmax(1).gather(1, listed), atol=1e-4, rtol=0)


ROUNDING = """
import hashlib, pyarrow as pa, torch
from wordqe.workers.nn.batches import BeamRows, Packed
from wordqe.workers.nn.kernels import cpu, plain
torch.manual_seed(0)
x, out = torch.randn(60, 3 * 128), torch.empty(60, 3 * 128)
cpu.add_norm(x.clone(), x, plain.Norm(x[0], x[1], 1e-5, True, True), out)
found = [out, cpu.attend_packed(x, Packed.of(pa.array([[0] * 60]), x.device), 2, None)]
found += cpu.Vocabulary(x, None, lambda weight, _: lambda hidden: hidden @ weight.T.repeat(1, 9) / 99)(x, 3)
rows = BeamRows(*torch.zeros(6, 60, dtype=torch.int64))
found.append(cpu.attend_source(x[:, :128].clone(), x[None, :, 128:].clone(), torch.tensor([60]), rows, 2))
print([hashlib.md5(each.numpy()).hexdigest() for each in found])
"""


def test_the_process_that_compiles_the_cpu_kernels_rounds_like_those_that_load_them(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", ROUNDING], env=environment) for _ in range(2))
    assert any(tmp_path.rglob("*.nbc"))
    assert first == second
