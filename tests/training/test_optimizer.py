"""Our Adam against torch's, with its clipping."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from wordqe.training.engine.optimizer import Adam

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.slow]


def adam(network):
    return Adam([([*network.parameters()], 1)])


@pytest.mark.parametrize("dense_steps", [range(0), range(280, 290)])
def test_rows_that_sleep_end_with_the_weights_and_moments_of_plain_adam(dense_steps):
    """Row 0 is always used, row 1 coasts between its uses, rows 2 and 3 sleep, and row 4 is never used."""
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Embedding(5, 8), nn.Linear(8, 1))
    ours = deepcopy(plain)
    optimizers = torch.optim.Adam(plain.parameters(), 1e-3), adam(ours)
    for step in range(330):
        ids = torch.tensor([0, 0] + [1] * (step % 50 == 0) + [2] * (step in (3, 270)) + [3] * (step in (0, 320)))
        # Some gradients are clipped, and some are not.
        weights, ours[0].sparse = torch.randn(len(ids)) * 0.3, step not in dense_steps
        for network in plain, ours:
            network.zero_grad()
            (network(ids)[:, 0] @ weights).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 1)
        for optimizer in optimizers:
            optimizer.step()
        if step == 250:
            assert (optimizers[1].state[ours[0].weight]["until"] > step).tolist() == [True, True, False, False, False]
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=2e-6, rtol=0)
    expected, found = (each.state_dict()["state"][0]["exp_avg_sq"] for each in optimizers)
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-4)


def test_gradients_are_clipped_as_they_were_before_fp16_scaled_them():
    torch.manual_seed(0)
    plain = nn.Linear(8, 1)
    ours, scaler = deepcopy(plain), torch.amp.GradScaler("cpu")
    optimizers = adam(plain), adam(ours)
    for size in 0.01, 10, torch.inf, 0.1:
        inputs = torch.randn(8)
        scaler.scale(ours(inputs) * size).backward()
        scaler.step(optimizers[1])
        scaler.update()
        if size != torch.inf:
            (plain(inputs) * size).backward()
            optimizers[0].step()
        for optimizer in optimizers:
            optimizer.zero_grad()
    torch.testing.assert_close(*(each.state_dict()["state"] for each in optimizers))
