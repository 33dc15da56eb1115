"""Checkpoints with the default models' shapes, made without downloads, and tokenizers trained on the benchmark's text.

The encoders are random. The translator is random too, but for one attention layer that is set by hand to translate
token by token. So its search has real work to do and ends by itself, and any engine can load it.
"""

import io
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from scipy import sparse

from wordqe.workers.nn.device import best_device

# Sizes at which news splits into about 28 tokens a sentence for the translator, and a few more for the encoders.
_TRANSLATOR_PIECES, _ENCODER_PIECES = 32_000, 24_000
_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_EOS = _SPECIALS.index("</s>")
_CHOICES = 3  # translations of a token
_LOOPING = 0.01  # the share of sentences whose translation never ends
# Set so that the search behaves much as t5-small's does on NTREX, which goes on for 1.2 steps after its best hypothesis
# has ended, and keeps 1.9 beams of 5 when it is pruned.
_WEAKEST_CHOICE, _ENDINGS, _SHARPNESS = 0.0, (1, 0.99, 0.98), 32


def random_models(folder: Path, sources: list[str], references: list[str], toy: bool = False) -> dict[str, str]:
    """Makes the three checkpoints side by side, unless the folder has them. A `toy` one is small, to try things out."""
    makers = {"translator": _m2m100, "encoder": _infoxlm, "similarity": _labse}
    with ProcessPoolExecutor(1 if toy else len(makers), multiprocessing.get_context("spawn")) as processes:
        lacking = [role for role in makers if not (folder / role).exists()]
        for job in [processes.submit(_make, makers[role], folder / role, sources, references, toy) for role in lacking]:
            job.result()
    return {role: str(folder / role) for role in makers}


def random_encoder(folder: Path, sources: list[str], references: list[str]) -> str:
    """Makes only the checkpoint in InfoXLM-base's shape."""
    _make(_infoxlm, folder / "encoder", sources, references, False)
    return str(folder / "encoder")


@torch.no_grad()
def _make(maker, folder: Path, *arguments) -> None:
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
    maker(draft, *arguments)
    draft.rename(folder)


def _sentencepiece(texts: list[str], kind: str, size: int):
    import sentencepiece

    model = io.BytesIO()
    options = {"vocab_size": size, "hard_vocab_limit": False, "character_coverage": 1.0, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, model_type=kind, **options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def _m2m100(folder: Path, sources: list[str], references: list[str], toy: bool) -> None:
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    trained = _sentencepiece(sources + references, "bpe", _TRANSLATOR_PIECES)
    pieces = [*_SPECIALS, *map(trained.id_to_piece, range(3, len(trained)))]
    tokens = pieces + [f"▁unused{index}" for index in range(len(pieces), 0 if toy else 128_004)]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "sentencepiece.bpe.model").write_bytes(trained.serialized_model_proto())
    languages = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    files = (str(folder / name) for name in ("vocab.json", "sentencepiece.bpe.model"))
    hf.M2M100Tokenizer(*files, additional_special_tokens=languages).save_pretrained(folder)

    def occurrences(texts: list[str]) -> sparse.csr_array:
        """[sentences, pieces], 1 where the sentence has the piece. Our ids are one above SentencePiece's."""
        cells = [(row, token + 1) for row, ids in enumerate(trained.encode(texts)) for token in {*ids}]
        return sparse.csr_array((np.ones(len(cells), np.float32), np.array(cells).T), (len(texts), len(pieces)))

    src, ref = occurrences(sources), occurrences(references)
    lexicon = _lexicon(src, ref, pieces)
    lexicon[_EOS] = _EOS, *np.argsort(-ref.sum(0))[1:_CHOICES]
    rare = np.random.default_rng(0).permutation(np.flatnonzero((src.sum(0) > 0) & (src.sum(0) < 20)))
    traps = rare[src.sum(0)[rare].cumsum() <= _LOOPING * len(sources)]
    shape = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64} if toy else {}
    with best_device():
        network = hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=len(tokens) + 108, **shape))
        _teach(network, torch.tensor(lexicon), torch.tensor(traps))
    network.save_pretrained(folder)


def _lexicon(src: sparse.csr_array, ref: sparse.csr_array, pieces: list[str]) -> np.ndarray:
    """For each piece, the pieces of its own kind that most often stand in its references, by Dice's coefficient."""
    kind = np.array([2 * piece.startswith("▁") + piece.lstrip("▁").isalpha() for piece in pieces])
    both = (src.T @ ref).tocoo()
    dice = both.data / (src.sum(0)[both.row] + ref.sum(0)[both.col]) * (kind[both.row] == kind[both.col])
    order = np.lexsort((-dice, both.row))
    rows, columns = both.row[order], both.col[order]
    rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
    lexicon = np.random.default_rng(0).integers(len(_SPECIALS), len(pieces), (len(pieces), _CHOICES))
    lexicon[rows[rank < _CHOICES], rank[rank < _CHOICES]] = columns[rank < _CHOICES]
    return lexicon


def _teach(network, lexicon: torch.Tensor, traps: torch.Tensor) -> None:
    """Makes the network write, at each position, a translation of the source's token at that position.

    An embedding holds a random code for its token, and a mix of its translations' codes. Seven heads look at the
    source's token by position, and copy its mix to where the output layer reads codes. Beyond the source they keep
    finding its end, which translates to the end or to a filler. Where the source has one of the `traps`, an
    eighth head forbids the end, and a ninth makes that filler follow itself.
    """
    table, size = network.model.shared.weight, 7 * 64
    dimension = torch.arange(1024)
    clock = dimension[(dimension % 8 == 0) & (dimension % 512 < 256)]  # 32 sines of the position, then their cosines
    level, flag = 510, 511  # the slowest sines, which are nearly 0
    own, mix, _ = dimension[~torch.isin(dimension, clock) & (dimension != level) & (dimension != flag)].split(size)

    def unit(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x - x.mean(-1, keepdim=True), dim=-1)

    codes = unit(torch.randn(len(table), size))
    wanted = torch.empty(lexicon.shape).uniform_(_WEAKEST_CHOICE, 1).index_fill_(1, torch.tensor(0), 1)
    wanted[_EOS] = torch.tensor(_ENDINGS)
    chosen, mixes = codes[lexicon], unit(torch.randn_like(codes))
    # Random codes are not quite orthogonal, so the weights are solved for.
    weights = torch.linalg.solve(chosen @ chosen.mT + 1e-4 * torch.eye(_CHOICES), wanted)
    mixes[: len(lexicon)] = unit((weights[:, :, None] * chosen).sum(1))
    length = 5.0  # of a code; the model multiplies embeddings by 32, and then adds positions of amplitude 1
    table[:, own], table[:, mix], table[:, clock], table[:, [level, flag]] = length * codes, length * mixes, 0, 0
    table[traps, flag] = 1
    spread = length * 2**0.5  # by which a norm divides an embedded token

    # The other layers do all their arithmetic on random numbers, but add little to the stream.
    for name, weight in network.named_parameters():
        if name.endswith(("out_proj.weight", "fc2.weight")):
            weight *= 0.02
    across = network.model.decoder.layers[0].encoder_attn
    query, key, value, output = (each.weight for each in (across.q_proj, across.k_proj, across.v_proj, across.out_proj))
    for weight in query, key, value, output:
        weight.zero_()
    inner, gain = torch.arange(size), 40
    # After its start token, the decoder reads at position t and writes the source's token t, which follows a language.
    query[inner, clock.repeat(7)] = key[inner, clock.repeat(7)] = 7 * spread
    query[inner, level] = key[inner, level] = -7 * spread  # undoes the norm's centring
    value[inner, mix], output[own, inner] = 1, gain * spread
    forbids, repeats, filler = size, size + 64, codes[lexicon[_EOS, 1]]
    across.q_proj.bias[forbids], across.q_proj.bias[repeats], query[repeats, own] = 8, -12, filler
    for head, code in (forbids, -0.6 * codes[_EOS]), (repeats, 2 * filler):
        key[head, flag], value[head, flag], output[own, head] = spread, spread / 32, gain * 32 * length * code
    network.model.decoder.layer_norm.weight.fill_(_SHARPNESS / 32 / length)


def _infoxlm(folder: Path, sources: list[str], references: list[str], toy: bool) -> None:
    trained = _sentencepiece(sources[::2] + references[::2], "unigram", _ENCODER_PIECES)
    pieces = [(trained.id_to_piece(index), trained.get_score(index)) for index in range(3, len(trained))]
    hf.XLMRobertaTokenizer(vocab=[*((token, 0.0) for token in _SPECIALS), *pieces, ("<mask>", 0.0)]).save_pretrained(
        folder
    )
    config = hf.XLMRobertaConfig(vocab_size=250_002, max_position_embeddings=514, type_vocab_size=1, **_width(toy))
    with best_device():
        network = hf.XLMRobertaModel(config)
    network.embeddings.word_embeddings.weight *= 3  # so that a word finds itself elsewhere, which a build checks
    network.save_pretrained(folder)


def _labse(folder: Path, sources: list[str], references: list[str], toy: bool) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    hf.BertTokenizer(do_lower_case=False).train_new_from_iterator(
        sources + references, _ENCODER_PIECES, show_progress=False
    ).save_pretrained(folder)
    config = hf.BertConfig(vocab_size=501_153, **_width(toy))
    with best_device():
        hf.BertModel(config).save_pretrained(folder)
    width, body = config.hidden_size, modules.Transformer(str(folder), max_seq_length=256)
    head = [modules.Pooling(width, "cls"), modules.Dense(width, width), modules.Normalize()]
    SentenceTransformer(modules=[body, *head], device="cpu").save(str(folder), create_model_card=False)


def _width(toy: bool) -> dict[str, int]:
    return {"hidden_size": 64, "num_attention_heads": 1, "intermediate_size": 64} if toy else {}
