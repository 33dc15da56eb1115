"""Tiny checkpoints of every supported architecture, made without downloads, and the toy language that they learn.

`checkpoint(name)` gives a folder that transformers' Auto classes (or sentence-transformers, for "labse") load.
"""

import hashlib
import io
import json
import random
import shutil
import string
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

CACHE = Path(__file__).parent.parent / ".pytest_cache" / "d" / "tiny"
ARCHITECTURES = ("m2m100", "nllb", "mbart", "mbart50", "marian", "bart", "t5", "t5-gated")
T5_PREFIX = "translate English to German: "

# A sentence takes one word from each of some slots, in this order, and is translated word for word.
SLOTS = [
    [tuple(entry.split(":")) for entry in slot.split()]
    for slot in (
        "today:heute yesterday:gestern perhaps:vielleicht",
        "my:mein your:dein our:unser",
        "old:alter young:junger tired:müder",
        "dog:Hund brother:Bruder teacher:Lehrer",
        "often:oft never:nie always:immer",
        "sees:sieht buys:kauft paints:malt",
        "two:zwei three:drei five:fünf",
        "small:kleine big:große heavy:schwere",
        "red:rote green:grüne yellow:gelbe",
        "books:Bücher chairs:Stühle apples:Äpfel",
        "behind:hinter beside:neben under:unter",
        "this:diesem that:jenem every:jedem",
        "quiet:stillen dark:dunklen new:neuen",
        "house:Haus tree:Baum garden:Garten",
        "again:wieder slowly:langsam alone:allein",
    )
]
LEXICON = dict(entry for slot in SLOTS for entry in slot)
ALPHABET = string.ascii_letters + string.digits + string.punctuation + "äöüßÄÖÜé"
FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


def pairs(count, seed=0):
    """Distinct (English, German) sentences of 1 to 15 words and a full stop."""
    rng = random.Random(seed)
    found = {}
    while len(found) < count:
        slots = sorted(rng.sample(range(len(SLOTS)), rng.randint(1, len(SLOTS))))
        english, german = zip(*(rng.choice(SLOTS[slot]) for slot in slots), strict=True)
        found[" ".join(english) + "."] = " ".join(german) + "."
    return list(found.items())


def checkpoint(name, cache=CACHE):
    """The folder of one of ARCHITECTURES, "encoder" or "labse", made on first use. Copy it before changing it."""
    libraries = [version(library) for library in ("torch", "transformers", "tokenizers", "sentencepiece")]
    key = hashlib.sha256(Path(__file__).read_bytes() + repr(libraries).encode()).hexdigest()[:12]
    folder = Path(cache) / key / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            import torch

            draft = folder.with_name(f"{name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            threads = torch.get_num_threads()
            torch.set_num_threads(1)  # At this size more threads only wait for each other.
            try:
                with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
                    torch.manual_seed(0)
                    {"encoder": _encoder, "labse": _labse}.get(name, lambda to: _translator(name, to))(draft)
            finally:
                torch.set_num_threads(threads)
            draft.rename(folder)
    return folder


def _corpus():
    return [text for pair in pairs(300) for text in pair] + [T5_PREFIX] * 50


def _sentencepiece(size=400):
    """A trained unigram model: its bytes, its ordinary pieces with their scores, and its normalization table."""
    import sentencepiece
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*_corpus(), ALPHABET]),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    proto = ModelProto.FromString(model.getvalue())
    return model.getvalue(), [(p.piece, p.score) for p in proto.pieces[3:]], proto.normalizer_spec.precompiled_charsmap


def _bpe(pre_tokenizer, alphabet):
    from tokenizers import Tokenizer, models, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(special_tokens=FAIRSEQ_SPECIALS, initial_alphabet=list(alphabet), show_progress=False)
    tokenizer.train_from_iterator([text.removesuffix(".") for text in _corpus()], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def _unscored(tokens):
    return [(token, 0.0) for token in tokens]


def _tokenizer(architecture, folder):
    import transformers as hf
    from tokenizers import pre_tokenizers
    from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

    model, pieces, table = _sentencepiece()
    normalized = {"_spm_precompiled_charsmap": table}
    if architecture in ("m2m100", "marian"):
        # As in the real checkpoints, the ids in vocab.json are not SentencePiece's.
        tokens = sorted(piece for piece, _ in pieces)
        tokens = FAIRSEQ_SPECIALS + tokens if architecture == "m2m100" else ["</s>", "<unk>", *tokens, "<pad>"]
        vocab = folder / "vocab.json"
        vocab.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        names = ["sentencepiece.bpe.model"] if architecture == "m2m100" else ["source.spm", "target.spm"]
        for name in names:
            (folder / name).write_bytes(model)
        files = [str(folder / name) for name in names]
        if architecture == "marian":
            return hf.MarianTokenizer(*files, str(vocab), source_lang="en", target_lang="de")
        languages = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
        return hf.M2M100Tokenizer(str(vocab), *files, additional_special_tokens=languages)
    if architecture == "nllb":
        return hf.NllbTokenizer(**_bpe(pre_tokenizers.Metaspace(), ALPHABET), **normalized)
    if architecture == "bart":
        byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return hf.BartTokenizer(**_bpe(byte_level, byte_level.alphabet()))
    if architecture == "mbart":
        return hf.MBartTokenizer(vocab=_unscored(FAIRSEQ_SPECIALS) + pieces, **normalized)
    if architecture == "mbart50":
        return hf.MBart50Tokenizer(vocab=_unscored(["<unk>", "<s>", "</s>"]) + pieces, **normalized)
    return hf.T5Tokenizer(vocab=_unscored(["<pad>", "</s>", "<unk>"]) + pieces, extra_ids=4, **normalized)


def _model(architecture, tokenizer):
    """An untrained model with the settings of the real checkpoints of its kind."""
    import torch
    import transformers as hf

    eos, pad = tokenizer.eos_token_id, tokenizer.pad_token_id
    size = len(tokenizer) + (8 if architecture in ("m2m100", "t5", "t5-gated") else 0)  # These have unused rows.
    ids = {"vocab_size": size, "eos_token_id": eos, "pad_token_id": pad}
    if architecture.startswith("t5"):
        gated = architecture == "t5-gated"
        task = {"early_stopping": True, "max_length": 300, "num_beams": 4, "prefix": T5_PREFIX}
        shape = {"d_model": 64, "d_kv": 32 if gated else 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
        config = hf.T5Config(
            **ids,
            **shape,
            dropout_rate=0.0,
            decoder_start_token_id=pad,
            feed_forward_proj="gated-gelu" if gated else "relu",
            tie_word_embeddings=not gated,
            task_specific_params={"translation_en_to_de": task},
        )
        model = hf.T5ForConditionalGeneration(config)
        if gated:
            model.lm_head.weight = torch.nn.Parameter(torch.randn(size, 64) / 8)
        return model

    shape = {"d_model": 64, "dropout": 0.0, "attention_dropout": 0.0, "init_std": 0.06}
    for side in ("encoder", "decoder"):
        heads = 2 if architecture in ("nllb", "mbart50") else 4
        layers = {"layers": 2, "attention_heads": heads, "ffn_dim": 128, "layerdrop": 0.0}
        shape |= {f"{side}_{key}": value for key, value in layers.items()}
    kind, activation, start = {
        "m2m100": (hf.M2M100Config, "relu", eos),
        "nllb": (hf.M2M100Config, "relu", eos),
        "mbart": (hf.MBartConfig, "gelu", "de_DE"),
        "mbart50": (hf.MBartConfig, "relu", eos),
        "marian": (hf.MarianConfig, "swish", pad),
        "bart": (hf.BartConfig, "gelu", eos),
    }[architecture]
    config = kind(
        **ids,
        **shape,
        activation_function=activation,
        scale_embedding=architecture != "bart",
        max_position_embeddings=512 if architecture == "marian" else 1024,
        decoder_start_token_id=tokenizer.convert_tokens_to_ids(start) if isinstance(start, str) else start,
    )
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    model.generation_config.update(max_length=200, num_beams=5, early_stopping=True)
    if kind is not hf.M2M100Config:
        model.generation_config.forced_eos_token_id = eos
    if architecture == "bart":
        model.generation_config.forced_bos_token_id = tokenizer.bos_token_id
    if architecture == "marian":
        model.generation_config.bad_words_ids = [[pad]]
        model.final_logits_bias.normal_(std=0.5)
    return model


def _translator(architecture, folder):
    import torch
    from torch.nn.utils.rnn import pad_sequence

    tokenizer = _tokenizer(architecture, folder)
    tokenizer.save_pretrained(folder)
    model = _model(architecture, tokenizer)
    codes = {"m2m100": "en de", "nllb": "eng_Latn deu_Latn", "mbart": "en_XX de_DE", "mbart50": "en_XX de_DE"}
    if architecture in codes:
        tokenizer.src_lang, tokenizer.tgt_lang = codes[architecture].split()

    steps, batch = (600, 24) if architecture == "m2m100" else (150, 16)
    english, german = zip(*pairs(steps * batch, seed=12345), strict=True)
    prefix = T5_PREFIX if architecture.startswith("t5") else ""
    encoded = tokenizer([prefix + text for text in english], text_target=list(german))
    rows = list(zip(encoded["input_ids"], encoded["labels"], strict=True))
    random.Random(0).shuffle(rows)  # Short sentences run out early in `pairs`.

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 6e-3 * min((step + 1) / 20, 1, 2 * (1 - step / steps))
        sources, targets = zip(*rows[step * batch : (step + 1) * batch], strict=True)
        source = pad_sequence([*map(torch.tensor, sources)], True, tokenizer.pad_token_id).to(device)
        target = pad_sequence([*map(torch.tensor, targets)], True, -100).to(device)
        model(source, attention_mask=source != tokenizer.pad_token_id, labels=target, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
    model.cpu().save_pretrained(folder)
    if architecture == "t5-gated":
        # transformers rewrites this flag on loading; flan-t5's file has it false.
        config = json.loads((folder / "config.json").read_text())
        del config["scale_decoder_outputs"]
        (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))


def _encoder(folder):
    """Random weights, and a vocabulary so small that about half of the toy words take several subwords."""
    import transformers as hf

    _, pieces, table = _sentencepiece(size=150)
    vocab = _unscored(FAIRSEQ_SPECIALS) + pieces + _unscored([*"我们的是在猫狗。", "<mask>"])
    tokenizer = hf.XLMRobertaTokenizer(vocab=vocab, _spm_precompiled_charsmap=table, model_max_length=512)
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 9, "num_attention_heads": 2, "intermediate_size": 64}
    config = hf.XLMRobertaConfig(
        **shape,
        vocab_size=len(tokenizer),
        max_position_embeddings=514,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
        initializer_range=0.08,
    )
    hf.XLMRobertaForMaskedLM(config).save_pretrained(folder)


def _labse(folder):
    """Random weights, arranged so that a toy pair scores above 0.7 and most misaligned toy pairs far below."""
    import torch
    import transformers as hf
    from safetensors.torch import save_file

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LEXICON, *LEXICON.values(), *ALPHABET]
    vocab = {token: index for index, token in enumerate(tokens + [f"##{letter}" for letter in ALPHABET])}
    tokenizer = hf.BertTokenizer(vocab=vocab, do_lower_case=False, model_max_length=512)
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    model = hf.BertModel(hf.BertConfig(**shape, vocab_size=len(vocab), initializer_range=0.15)).eval()
    with torch.no_grad():
        vectors = model.embeddings.word_embeddings.weight
        for english, german in LEXICON.items():
            vectors[vocab[german]] = vectors[vocab[english]] + 0.1 * vectors[vocab[german]]
        batch = tokenizer([english for english, _ in pairs(200)], padding=True, return_tensors="pt")
        centre = model(**batch).last_hidden_state[:, 0].mean(0)
    model.save_pretrained(folder)

    modules = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    pooling = {"word_embedding_dimension": 64, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    tanh = "torch.nn.modules.activation.Tanh"
    files = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (kind, path) in enumerate(modules.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 256, "do_lower_case": False},
        "1_Pooling/config.json": pooling,
        "2_Dense/config.json": {"in_features": 64, "out_features": 64, "bias": True, "activation_function": tanh},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    weight = torch.randn(64, 64) / 8
    save_file({"linear.weight": weight, "linear.bias": -weight @ centre}, folder / "2_Dense" / "model.safetensors")
