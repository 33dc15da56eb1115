"""The quality estimator: an encoder under heads for tags and spans, and the folder that holds one."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...schemas.errors import WordqeError
from ...schemas.settings import Model
from ...workers.evaluation.tag_files import SIDES
from ...workers.labels.tagger.head import JudgeHead
from ...workers.nn import hub
from ...workers.nn.families import position_count
from ...workers.nn.trained import HEADS, WEIGHTS, Traits, read_tensors, traits_of, write_tensors
from ..data.frames import FrameBatch
from .backbone import Dropout, encode, load_encoder

_CARD = """\
---
library_name: wordqe
---
# A word-level quality estimator

`wordqe train` made this model, with the settings and figures in `training.json`. It tags the words of translations:

```sh
wordqe predict THIS_FOLDER new.en new.de --pair en-de
```

In Python, use `wordqe.training.predict.Predictor`. transformers' `AutoModel` loads the encoder alone. The head reads
whole words, which transformers' heads don't, so `AutoModelForTokenClassification` fails on `classifier.weight`.
With `ignore_mismatched_sizes=True` it starts a new head, whose tags are random until it is trained.
"""


class Logits(NamedTuple):
    tags: Tensor  # [sites], of being OK
    spans: Tensor  # [examples, words, 2], of being the first and the last of the marked word's span
    majors: Tensor  # [sites], of being a major error, given that it is an error
    scores: Tensor  # [examples]


class Heads(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.tags = Dropout(dropout), nn.Linear(2 * width, len(SIDES))
        nn.init.zeros_(self.tags.bias)
        # A multilingual encoder already puts a word near its translation, so the search for its span starts there.
        self.spans = nn.Parameter(torch.eye(width).repeat(2, 1, 1))
        self.majors, self.scores = nn.Linear(2 * width, 1), nn.Linear(width, 1)

    def forward(self, states: Tensor, batch: FrameBatch) -> Logits:
        with torch.autocast(states.device.type, enabled=False):
            states, (sides, *tokens) = self.dropout(states.float()), batch.sites
            around = torch.cat([states.index_select(0, each) for each in tokens], 1)
            tags = self.tags(around).gather(1, sides[:, None])[:, 0]
            means = nn.functional.embedding_bag(
                torch.arange(len(states), device=states.device), states, batch.packed.starts
            )
            logits = Logits(tags, _no_spans(batch), self.majors(around)[:, 0], self.scores(means)[:, 0])
            if not batch.words.numel():
                return logits
            words = nn.functional.embedding(batch.words.clamp(0), states).mean(0)
            spans = words[:, 1:] @ (words[:, 0] @ self.spans).permute(1, 2, 0) * states.shape[1] ** -0.5
            return logits._replace(spans=spans.masked_fill(batch.words[0, :, 1:, None] < 0, -1e4))


class JudgeHeads(nn.Module):
    """The head that a build runs too, with its answers in the form of the other heads'."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.judge = JudgeHead(width, dropout)

    def forward(self, states: Tensor, batch: FrameBatch) -> Logits:
        with torch.autocast(states.device.type, enabled=False):
            ok, major, score = self.judge(states, batch.layout)
        return Logits(ok, _no_spans(batch), major, score)


def _no_spans(batch: FrameBatch) -> Tensor:
    return batch.scores.new_zeros(len(batch.scores), 1, 2)


class Estimator(nn.Module):
    """An encoder with its heads. A saved estimator brings its heads and `traits`, unless `judge` asks for others."""

    def __init__(self, model: Model, dropout: float = 0, judge: bool | None = None, layers: int | None = None) -> None:
        super().__init__()
        saved = traits_of(model.name)
        self.judge = bool(saved and saved.judge) if judge is None else judge
        self.traits = saved if saved and saved.judge == self.judge else None
        self.encoder, self.tokenizer = load_encoder(model), hub.pretrained("AutoTokenizer", model)
        config = self.encoder.config
        if layers:
            if layers > config.num_hidden_layers:
                raise WordqeError(f"{model.name} has {config.num_hidden_layers} layers, so `layers` can't be {layers}")
            self.encoder.encoder.layer, config.num_hidden_layers = self.encoder.encoder.layer[:layers], layers
        self.heads = (JudgeHeads if self.judge else Heads)(config.hidden_size, dropout)
        self.longest = position_count(config)
        if self.traits:
            with hub.loading(model.name):
                # A model from before format 2 has no weights for these, and says that it hasn't learnt them.
                unlearnt = tuple(name for name in ("majors", "scores") if not getattr(self.traits, name))
                new = {name: each for name, each in self.heads.state_dict().items() if name.startswith(unlearnt)}
                self.heads.load_state_dict(new | read_tensors(Path(model.name, WEIGHTS), HEADS))

    def forward(self, batch: FrameBatch) -> Logits:
        logits: Logits = self.heads(encode(self.encoder, batch.packed), batch)
        return logits

    def save(self, folder: Path, traits: Traits) -> None:
        """Writes a transformers folder, from which `AutoModel` loads the encoder and nothing loads a wrong head."""
        self.encoder.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        tensors: dict[str, Any] = self.encoder.state_dict() | self.heads.state_dict(prefix=HEADS)
        # No head has this shape, so `AutoModelForTokenClassification` fails, where it would make one up.
        tensors["classifier.weight"] = torch.empty(0, 0)
        write_tensors(folder / WEIGHTS, tensors, traits.model_dump())
        (folder / "README.md").write_text(_CARD, encoding="utf-8")
