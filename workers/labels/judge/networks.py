"""The two groups of small networks that read the evidence on a word, its neighbours and its sentence.

The first says whether people would mark the word. The second says what harm it does: whether it changes the meaning,
which people's tags hold too seldom to teach, and whether its error is major. A word is OK if neither objects.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import gelu, pad

from ....schemas.errors import WordqeError
from ....schemas.settings import Model, Settings, is_trained_judge
from ...nn import hub
from ...text.lists import Integers, lengths_of, lists_of, ranges, starts_of

FILE_NAME = "ok_prob.safetensors"
SHIPPED = Path(__file__).with_name(FILE_NAME)
DEPTH = 2
HARM = "harm "  # before the names of the second group's parameters

# `centre` and `scale` [features] standardize the evidence. Layer i has `weight{i}` [networks, in, out] and `bias{i}`
# [networks, 1, out]. `gain` [] says how much the most favourable of several references counts. A pair whose
# annotators have their own strictness has an offset to the first layer, [networks, 1, 1, out]. An encoder that was
# fitted on has a probe of its vectors: `centre` and `scale` [width], `in` [width, networks * few], and `out`
# [networks, few, out], which leads to the first layer too.
Parameters = Mapping[str, Tensor]


def pair_key(settings: Settings) -> str:
    return f"pair {settings.src_lang}-{settings.tgt_lang}"


def probe_key(settings: Settings, width: int) -> str:
    return f"probe {settings.encoder.name} {width} {settings.layer} {settings.order} "


def group(parameters: Parameters, prefix: str) -> Parameters:
    return {name.removeprefix(prefix): tensor for name, tensor in parameters.items() if name.startswith(prefix)}


def load_parameters(folder: Model | None, device: torch.device) -> Parameters:
    """Loads the shipped networks, with those that `calibrate` wrote to a folder in place of the first group."""
    parameters = load_file(SHIPPED)
    if folder and not is_trained_judge(folder):
        with hub.loading(folder.name):
            refitted = load_file(Path(folder.name, FILE_NAME))
        needed = {name for name in parameters if " " not in name}
        if not needed <= refitted.keys() or len(refitted["centre"]) > len(parameters["centre"]):
            raise WordqeError(f"{folder.name}: was fitted by another version of wordqe; run `wordqe calibrate` again")
        parameters = refitted | {name: tensor for name, tensor in parameters.items() if name.startswith(HARM)}
    return {name: tensor.to(device) for name, tensor in parameters.items()}


def verdicts(
    parameters: Parameters, settings: Settings, evidence: Tensor, vectors: Tensor, real: Tensor
) -> tuple[Tensor, Tensor]:
    """The chances that each word is OK, and that it is a major error if not, both [rows, words]."""
    offset = parameters.get(pair_key(settings), 0.0) + probed(parameters, settings, vectors)
    accepted = log_odds(parameters, evidence, real, offset)[..., 0].mean(0).sigmoid()
    harmless, minor = log_odds(group(parameters, HARM), evidence, real).mean(0).sigmoid().unbind(2)
    ok = accepted * harmless
    # A changed meaning is always major.
    return ok, 1 - minor * (harmless - ok) / (1 - ok).clamp(min=1e-6)


def probed(parameters: Parameters, settings: Settings, vectors: Tensor) -> Tensor | float:
    """What the words' own vectors add to the first layer, [networks, rows, words, out]; 0 under another encoder."""
    if not (probe := group(parameters, probe_key(settings, vectors.shape[2]))):
        return 0.0
    weights = probe["in"] / probe["scale"][:, None]
    few = (vectors @ weights - probe["centre"] @ weights).unflatten(2, probe["out"].shape[:2])
    return torch.einsum("rwnf,nfo->nrwo", few, probe["out"])


def log_odds(parameters: Parameters, evidence: Tensor, real: Tensor, offset: Tensor | float = 0.0) -> Tensor:
    """Each network's log-odds in a word's favour, [networks, rows, words, outputs], from [rows, words, features]."""
    networks, keep = len(parameters["weight0"]), real[..., None].float()

    def layer(number: int, x: Tensor) -> Tensor:
        product = torch.baddbmm(parameters[f"bias{number}"], x.flatten(1, 2), parameters[f"weight{number}"])
        return product.view(networks, *real.shape, -1)

    standard = (evidence[..., : len(parameters["centre"])] - parameters["centre"]) / parameters["scale"]
    hidden = gelu(layer(0, standard.expand(networks, -1, -1, -1)) + offset) * keep
    for reach in range(1, DEPTH + 1):
        around = pad(hidden, (0, 0, reach, reach))
        sentence = (hidden.sum(2, keepdim=True) / keep.sum(1, keepdim=True)).expand_as(hidden)
        context = torch.cat([hidden, around[:, :, : -2 * reach], around[:, :, 2 * reach :], sentence], 3)
        hidden = (hidden + gelu(layer(reach, context))) * keep
    return layer(DEPTH + 1, hidden)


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
