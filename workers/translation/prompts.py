"""How each family of translators is told the languages, and how its output is read."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import regex
from langcodes import Language

from ...schemas.columns import IDS, Reason
from ...schemas.errors import WordqeError
from ...schemas.parsing.languages import broader_language, language_of, usual_script
from ...schemas.settings import Model, Settings
from ..nn.families import TRANSLATORS, check_architecture, position_count
from ..nn.hub import pretrained
from ..text.subwords import Subwords
from ..text.words import composed
from .unknowns import HOLE, plain_forms, restore

# A stretch of subwords that comes at least three times running.
_REPEAT = re.compile(r"(.+?)\1{2,}", re.DOTALL)
_LOOP_SUBWORDS = 12
_NLLB_OR_MBART_CODE = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z]+")
# Room for the language tokens or the task's words around a source.
_FRAME = 24


class Translation(NamedTuple):
    text: str
    fault: Reason | None = None


def source_limit(settings: Settings) -> int:
    """The most tokens in a framed source, whatever the languages."""
    return 2 * settings.max_tokens + _FRAME


@lru_cache(maxsize=8)
def prompt_for(settings: Settings) -> "Prompt":
    assert settings.translator
    return Prompt(settings.translator, settings.src_lang, settings.tgt_lang, settings.max_tokens)


def encode_sources(rows: pa.Table, settings: Settings) -> pa.Table:
    """The text stage before translation: tokenizes `src`."""
    prompt = prompt_for(settings)
    sources = prompt.encode(rows["src"].to_pylist())
    reasons = [Reason.TOO_LONG if len(ids) > prompt.longest_source else None for ids in sources]
    return pa.table({"reason": pa.array(reasons, pa.string()), "source_ids": pa.array(sources, IDS)})


def read_translations(rows: pa.Table, settings: Settings) -> pa.Table:
    """The text stage after translation: turns `output_ids` into `mt`."""
    read = map(prompt_for(settings).read, *(rows[name].to_pylist() for name in ("output_ids", "source_ids", "src")))
    return pa.Table.from_struct_array(
        pa.array([*map(tuple, read)], pa.struct({"mt": pa.string(), "reason": pa.string()}))
    )


class Prompt:
    """One translator's text conventions for one pair. Making it checks that the model can do the job."""

    def __init__(self, model: Model, src_lang: str, tgt_lang: str, max_tokens: int) -> None:
        config = pretrained("AutoConfig", model)
        check_architecture(model.name, config, TRANSLATORS)
        self.name, self.tokenizer = model.name, pretrained("AutoTokenizer", model)
        self.subwords, self.eos = Subwords(self.tokenizer), config.eos_token_id
        self.targets = Subwords(self.tokenizer, target=True)
        self._plain = plain_forms(lambda text: self.subwords.unknown not in self.subwords([text])[0])
        self.before: list[int] = []
        self.after: list[int] = [self.tokenizer.eos_token_id]
        self._other_scripts: dict[str, int] = {}  # NLLB's further tokens for the source's language
        start = getattr(config, "decoder_start_token_id", None)
        if start is None and type(self.tokenizer).__name__ != "MBartTokenizer":
            start = pretrained("GenerationConfig", model).decoder_start_token_id
            if start is None:
                raise WordqeError(f"{self.name}: its configuration names no decoder_start_token_id")
        self.prefix: list[int] = [start or 0]  # what the decoder is made to begin with
        if config.model_type == "t5":
            self._name_task(config, src_lang, tgt_lang)
        elif config.model_type == "marian":
            self._name_target(src_lang, tgt_lang)
        elif config.model_type == "bart":
            self.before = [self.tokenizer.bos_token_id]
            self.prefix += self.before
        else:
            self._name_languages(src_lang, tgt_lang)
        positions, frame = position_count(config), len(self.before) + len(self.after)
        if max_tokens + len(self.prefix) + 1 > positions:
            raise WordqeError(f"{self.name} has only {positions} positions; lower --max-tokens")
        self.longest_source = min(2 * max_tokens + min(frame, _FRAME), positions)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [*map(self._shown, texts)]
        return [self._framed(text, ids) for text, ids in zip(texts, self.subwords(texts), strict=True)]

    def read(self, output: list[int], source: list[int], source_text: str = "") -> Translation:
        """The text of a hypothesis, and what is wrong with it if it is no usable translation."""
        ended = output[-1] == self.eos
        ids = [token for token in output if token not in self.targets.control]
        readable = [token for token in ids if token in self.targets.known]
        text = self.targets.text(readable)
        # Two thirds of such a stretch say again what came before, and most outputs have too few pairs that do.
        repeated = _repeated(ids) if len(ids) - len({*pairwise(ids)}) >= 2 * _LOOP_SUBWORDS // 3 else 0
        # A source may repeat itself too, as in a row of dots or a chant.
        if repeated >= _LOOP_SUBWORDS and (not ended or repeated > 2 * _repeated(source)):
            return Translation(text, Reason.MT_LOOP)
        if not ended:
            return Translation(text, Reason.MT_TOO_LONG)
        if len(readable) < len(ids):
            return Translation(text, Reason.MT_UNKNOWN_TOKEN)
        if unknowns := ids.count(self.targets.unknown):
            holed = text.replace(self.tokenizer.unk_token, HOLE)
            restored = restore(holed, self._shown(source_text), self._written)
            # The counts differ if the model spelled "<unk>" out, which is text.
            if HOLE in restored or holed.count(HOLE) != unknowns:
                return Translation(text, Reason.MT_UNKNOWN_TOKEN)
            text = restored
        return Translation(text, None if text else Reason.MT_EMPTY)

    def _framed(self, text: str, ids: list[int]) -> list[int]:
        before, after = self.before, self.after
        for script, token in self._other_scripts.items():
            if _is_written_in(text, script):
                # Some NLLB tokenizers put the language after the text.
                before, after = ([token], after) if before else (before, [*after[:-1], token])
        return before + ids + after

    def _shown(self, text: str) -> str:
        return composed(text).translate(self._plain)

    def _written(self, text: str) -> str:
        return self.targets.text(self.targets([text])[0]).replace(self.tokenizer.unk_token, HOLE)

    def _name_languages(self, src_lang: str, tgt_lang: str) -> None:
        """M2M-100, NLLB and mBART have a token for each language."""
        tokenizer = self.tokenizer
        added = [token for token in tokenizer.get_added_vocab() if _NLLB_OR_MBART_CODE.fullmatch(token)]
        codes = getattr(tokenizer, "lang_code_to_id", None) or {c: tokenizer.convert_tokens_to_ids(c) for c in added}
        for side in self.subwords, self.targets:
            side.control.update(codes.values())
        tokenizer.src_lang = source = self._code(src_lang, codes)
        kin = (code for code in codes if code != source and code[:4] == source[:4])
        self._other_scripts = {code[4:]: codes[code] for code in kin if len(code) == len("zho_Hant")}
        self.before, self.after = tokenizer.prefix_tokens, tokenizer.suffix_tokens
        target = codes[self._code(tgt_lang, codes)]
        # The first mBART starts from the language's token; its successors are forced to say it.
        self.prefix = [target] if type(tokenizer).__name__ == "MBartTokenizer" else [*self.prefix, target]

    def _name_target(self, src_lang: str, tgt_lang: str) -> None:
        """Marian models are made for one pair, or for several with a `>>de<<` token before the source."""
        tokenizer = self.tokenizer
        targets = {piece[2:-2]: token for piece, token in tokenizer.encoder.items() if re.fullmatch(">>.+<<", piece)}
        for side in [self.subwords] if tokenizer.separate_vocabs else [self.subwords, self.targets]:
            side.control.update(targets.values())
        if targets:
            self.before = [targets[self._code(tgt_lang, targets)]]
        for language, declared in (src_lang, tokenizer.source_lang), (tgt_lang, not targets and tokenizer.target_lang):
            codes = declared.split("+") if declared else []
            # A group's name, such as ROMANCE, gem or mul, says too little to refuse a language.
            if codes and all(len(language_of(code) or "") == 2 for code in codes):
                self._code(language, codes)

    def _name_task(self, config: Any, src_lang: str, tgt_lang: str) -> None:
        """T5 is asked in words, which its configuration lists."""
        tasks = getattr(config, "task_specific_params", None) or {}
        if not (task := tasks.get(f"translation_{src_lang}_to_{tgt_lang}")):
            pairs = [name[12:].replace("_to_", "-") for name in tasks if name.startswith("translation_")]
            offered = ", ".join(pairs) or "no pair in its config.json's task_specific_params"
            raise WordqeError(f"{self.name} does not translate {src_lang}-{tgt_lang}; it has {offered}")
        [self.before] = self.subwords([task.get("prefix", "").strip()])

    def _code(self, language: str, codes: Iterable[str]) -> str:
        """The model's name for a language: in its usual script and its standard form, where there are several."""
        codes = list(codes)
        for name in language, broader_language(language) or language:
            if matches := [code for code in codes if name in (code, language_of(code.split("_")[0]))]:
                language = name
                break
        else:
            some = ", ".join(codes[:6]) + (f" and {len(codes) - 6} more" if len(codes) > 6 else "")
            raise WordqeError(f"{self.name} does not have the language {language}; it has {some or 'none'}")

        def rank(code: str) -> tuple[bool, bool, bool]:
            name, _, variant = code.partition("_")
            standard = name in (language, Language.get(language).to_alpha3())
            return variant in ("", usual_script(language)), standard, not variant

        return max(matches, key=rank) if len(matches) > 1 else matches[0]


def _is_written_in(text: str, script: str) -> bool:
    if script == "Hant":
        # Unicode doesn't tell traditional characters from simplified ones. The older encodings do.
        han = "".join(regex.findall(r"\p{Han}", text))
        return len(han.encode("big5", "ignore")) > len(han.encode("gb2312", "ignore"))
    return 2 * len(regex.findall(rf"\p{{Script={script}}}", text)) > len(regex.findall(r"\p{L}", text))


def _repeated(ids: list[int]) -> int:
    """The length of the longest stretch that is one piece said over and over."""
    return max((len(match[0]) for match in _REPEAT.finditer("".join(map(chr, ids)))), default=0)
