"""The encoder's input for labelling: `<s> MT </s> source </s> reference </s>` or another order, word by word."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from ...schemas.errors import WordqeError
from ...schemas.settings import Model, Settings
from ..nn.families import ENCODERS, check_architecture, position_count
from ..nn.hub import pretrained
from ..text.lists import flattened, joined, lengths_of, lists_of
from ..text.subwords import Lexicon, Subwords
from ..text.words import unspaced


@lru_cache(maxsize=2)
def joiner_for(settings: Settings) -> "Joiner":
    return Joiner(settings)


@lru_cache(maxsize=2)
def _tokenizer_of(encoder: Model) -> Any:
    """Loading takes over a second, and a build's settings change with its precision, threshold and pair."""
    return pretrained("AutoTokenizer", encoder)


class Joiner:
    """Joins rows' words into the encoder's subword ids. Making one checks that the encoder can do the job."""

    def __init__(self, settings: Settings) -> None:
        name, config = settings.encoder.name, pretrained("AutoConfig", settings.encoder)
        check_architecture(name, config, ENCODERS)
        if settings.layer > config.num_hidden_layers:
            raise WordqeError(f"{name} has {config.num_hidden_layers} layers, so --layer can't be {settings.layer}")
        tokenizer = _tokenizer_of(settings.encoder)
        self.subwords, self.longest = Subwords(tokenizer), position_count(config)
        self.order = settings.order.split("-")
        self.first, self.separator = tokenizer.cls_token_id, tokenizer.sep_token_id
        self.source, self.target = (
            Lexicon(partial(self.subwords.of_words, spaced=not unspaced(language)))
            for language in (settings.src_lang, settings.tgt_lang)
        )

    def __call__(self, words: Mapping[str, pa.ListArray]) -> dict[str, pa.ListArray]:
        """From the words of `src`, `mt` and `ref`: `joint_ids`, and each word's count of subwords, as `mt_pieces`."""
        targets, count = self.target(pa.concat_arrays([words["mt"], words["ref"]])), len(words["mt"])
        sides = {"mt": targets[:count], "src": self.source(words["src"]), "ref": targets[count:]}
        parts = (part for side in self.order for part in (flattened(sides[side]), [self.separator]))
        return {"joint_ids": joined([self.first], *parts)} | {
            f"{side}_pieces": lists_of(ids.flatten().value_lengths(), lengths_of(ids)) for side, ids in sides.items()
        }
