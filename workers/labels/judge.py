"""`ok_prob`: the mean of a few small networks that read the evidence on a word, its neighbours and its sentence."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import gelu, pad

from ...schemas.errors import WordqeError
from ...schemas.settings import Model, Settings, is_trained_judge
from ..nn import hub
from ..nn.batches import Integers, lengths_of, lists_of, ranges, starts_of

FILE_NAME = "ok_prob.safetensors"
SHIPPED = Path(__file__).with_name(FILE_NAME)
DEPTH = 2

# `centre` and `scale` [features] standardize the evidence. Layer i has `weight{i}` [networks, in, out] and `bias{i}`
# [networks, 1, out]. `gain` [] says how much the most favourable of several references counts. Each pair that was
# fitted on has an offset to the first layer, [networks, 1, 1, out], since its annotators have their own strictness.
Parameters = Mapping[str, Tensor]


def pair_key(settings: Settings) -> str:
    return f"pair {settings.src_lang}-{settings.tgt_lang}"


def load_parameters(folder: Model | None, device: torch.device) -> Parameters:
    """Loads the `ok_prob` networks that `calibrate` wrote to a folder, or else the shipped ones."""
    parameters = load_file(SHIPPED)
    if folder and not is_trained_judge(folder):
        with hub.loading(folder.name):
            shipped, parameters = parameters, load_file(Path(folder.name, FILE_NAME))
        if any(name not in parameters or parameters[name].shape != shipped[name].shape for name in shipped):
            raise WordqeError(f"{folder.name}: was fitted by another version of wordqe; run `wordqe calibrate` again")
    return {name: tensor.to(device) for name, tensor in parameters.items()}


def log_odds(parameters: Parameters, evidence: Tensor, real: Tensor, offset: Tensor | None) -> Tensor:
    """Each network's log-odds that a word is OK, [networks, rows, words], from [rows, words, features]."""
    networks, keep = len(parameters["weight0"]), real[..., None].float()

    def layer(number: int, x: Tensor) -> Tensor:
        product = torch.baddbmm(parameters[f"bias{number}"], x.flatten(1, 2), parameters[f"weight{number}"])
        return product.view(networks, *real.shape, -1)

    standard = (evidence - parameters["centre"]) / parameters["scale"]
    hidden = layer(0, standard.expand(networks, -1, -1, -1))
    hidden = gelu(hidden if offset is None else hidden + offset) * keep
    for reach in range(1, DEPTH + 1):
        around = pad(hidden, (0, 0, reach, reach))
        sentence = (hidden.sum(2, keepdim=True) / keep.sum(1, keepdim=True)).expand_as(hidden)
        context = torch.cat([hidden, around[:, :, : -2 * reach], around[:, :, 2 * reach :], sentence], 3)
        hidden = (hidden + gelu(layer(reach, context))) * keep
    return layer(DEPTH + 1, hidden)[..., 0]


def pool_references(first: pa.ListArray, further: pa.ListArray, rows: Integers, gain: float) -> pa.ListArray:
    """Pools `ok_prob` against each row's first reference with that against the further references of `rows`.

    A word needs only one reference's support, so the mean of the log-odds moves towards their highest by `gain`.
    """
    lengths, chances = lengths_of(first), np.array(first.flatten())
    at = np.append(np.arange(len(chances)), ranges(starts_of(lengths)[rows], lengths[rows]))
    odds = torch.logit(torch.tensor(np.append(chances, further.flatten())).double(), 1e-7).numpy()
    count, highest = np.bincount(at), np.full(len(chances), -np.inf)
    np.maximum.at(highest, at, odds)
    mean = np.bincount(at, odds) / count
    pooled = np.where(count > 1, 1 / (1 + np.exp(-mean - gain * (highest - mean))), chances)
    return lists_of(pooled.astype(np.float32), lengths)
