"""Text to a model's subword ids, with users' text kept apart from the model's control tokens."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.columns import IDS
from ...schemas.errors import WordqeError
from .lists import flattened, lengths_of, lists_of
from .words import composed

REMEMBERED_WORDS = 1 << 17
_FEWEST_PIECES = 20


class Lexicon:
    """Encodes each distinct word once. It remembers the first that it meets, among which are the common ones."""

    def __init__(self, encode: Callable[[list[str]], list[list[int]]]) -> None:
        self._encode, self._known = encode, (pa.array([], pa.string()), pa.array([], IDS))

    def __call__(self, words: pa.ListArray) -> pa.ListArray:
        """For each row of words, each word's subword ids."""
        known, ids = self._known
        numbered = pa.concat_arrays([known, words.flatten()]).dictionary_encode()
        ids = pa.concat_arrays([ids, pa.array(self._encode(numbered.dictionary[len(known) :].to_pylist()), IDS)])
        self._known = numbered.dictionary[:REMEMBERED_WORDS], ids[:REMEMBERED_WORDS]
        return lists_of(ids.take(numbered.indices[len(known) :]), lengths_of(words))


class Subwords:
    """Encodes and decodes text with one side of a tokenizer. Only Marian's `target` side differs from its source."""

    def __init__(self, tokenizer: Any, target: bool = False) -> None:
        # Given a folder without a tokenizer, transformers makes an empty one, to which every word is unknown.
        if len(tokenizer) - len(tokenizer.all_special_ids) < _FEWEST_PIECES:
            raise WordqeError(f"{tokenizer.name_or_path}: has no tokenizer files; save the model's tokenizer there too")
        self.tokenizer = tokenizer
        self.unknown: int = tokenizer.unk_token_id
        self.control = {*tokenizer.all_special_ids}
        self.known: Container[int] = range(len(tokenizer))
        self._lexicon = None
        self._letters: dict[int, str] = {}
        if tokenizer.is_fast:
            backend = tokenizer.backend_tokenizer
            backend.no_truncation()
            backend.no_padding()
            backend.encode_special_tokens = True
            steps = [type(step).__name__ for step in (backend.normalizer, backend.pre_tokenizer)]
            phrases = any(" " in token.content for token in backend.get_added_tokens_decoder().values())
            # BERT's tokenizer never looks across a space.
            if steps == ["BertNormalizer", "BertPreTokenizer"] and not phrases:
                self._lexicon = Lexicon(self)
        else:
            # M2M-100's and Marian's are slow wrappers, which look for control tokens, around SentencePiece and a table.
            self._model = getattr(tokenizer, "spm_target" if target else "spm_source", None) or tokenizer.sp_model
            self._ids = tokenizer.encoder
            if target and getattr(tokenizer, "separate_vocabs", False):
                self._ids = tokenizer.target_encoder
                self.unknown = self._ids[tokenizer.unk_token]
                self.control = {self._ids[token] for token in tokenizer.all_special_tokens if token in self._ids}
            self.known = self._pieces = {token: piece for piece, token in self._ids.items()}
        self.control.discard(self.unknown)

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        """Encodes each text to subword ids, with no control tokens added at the ends."""
        encoded = self._encode([*map(composed, texts)])
        return [ids if self.control.isdisjoint(ids) else self._spelled_out(ids) for ids in encoded]

    def column(self, texts: pa.StringArray) -> pa.ListArray:
        """The same for a column of texts."""
        if self._lexicon:
            return flattened(self._lexicon(pc.split_pattern(texts, " ")))
        return pa.array(self(texts.to_pylist()), IDS)

    def of_words(self, words: Sequence[str], spaced: bool) -> list[list[int]]:
        """Encodes each word. Unless they are `spaced` in running text, the encoder is not shown a space before one."""
        encoded = self(words)
        if not spaced:
            space = self.tokenizer.backend_tokenizer.token_to_id("▁")
            encoded = [[token for token in ids if token != space] for ids in encoded]
        # A word of only zero-width characters has no subword, and still needs a vector.
        return [ids or [self.unknown] for ids in encoded]

    def of_word(self, word: str, spaced: bool) -> list[int]:
        return self.of_words([word], spaced)[0]

    def text(self, ids: list[int]) -> str:
        """Decodes `known` ids to text, with single spaces."""
        if self.tokenizer.is_fast:
            text = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        else:
            # SentencePiece writes the unknown token as " ⁇ ", and a piece that it lacks as it stands.
            text = self._model.decode_pieces([self._pieces[token] for token in ids])
            text = text.replace(" ⁇ ", self.tokenizer.unk_token).replace("▁", " ")
        return " ".join(text.split())

    def letters(self, token: int) -> str:
        """What a `known` or control subword adds to a text, without spaces."""
        if token not in self._letters:
            self._letters[token] = "" if token in self.control else self.text([token]).replace(" ", "")
        return self._letters[token]

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self.tokenizer.is_fast:
            encodings = self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [encoding.ids for encoding in encodings]
        pieces = (self._model.encode(text, out_type=str) for text in texts)
        return [[self._ids.get(piece, self.unknown) for piece in each] for each in pieces]

    def _spelled_out(self, ids: list[int]) -> list[int]:
        """Replaces control tokens with their characters: a unigram model finds `</s>` in text even when told not to."""
        spelled = []
        for token in ids:
            pieces = (
                self._encode([*self.tokenizer.convert_ids_to_tokens(token)]) if token in self.control else [[token]]
            )
            spelled += [each for piece in pieces for each in piece]
        return spelled
