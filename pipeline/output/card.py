"""The dataset card: what a downstream team needs, without wordqe."""

import re
from collections import Counter

from ...schemas.columns import Reason, later_columns
from ...schemas.manifest import VALIDATION_FOLDER, Derivation, Manifest, PairRecord
from ...schemas.recipe import MODELS
from ...schemas.settings import as_flags

_CHECK = """\
root = "."
with open(f"{root}/manifest.json", encoding="utf-8") as file:
    manifest = json.load(file)
assert manifest["complete"], "this build is not complete"\
"""

# Reader: its import, its loading line, its count of rows.
_READERS = {
    "pyarrow": (
        "import pyarrow.dataset",
        'data = pyarrow.dataset.dataset(f"{root}/data", partitioning="hive")',
        "data.count_rows()",
    ),
    "DuckDB": (
        "import duckdb",
        'data = duckdb.read_parquet(f"{root}/data/*/*.parquet", hive_partitioning=True)',
        "len(data)",
    ),
    "Polars": (
        "import polars",
        'data = polars.scan_parquet(f"{root}/data/*/*.parquet", hive_partitioning=True)',
        "data.select(polars.len()).collect().item()",
    ),
    "datasets": (
        "import datasets",
        'data = datasets.Dataset.from_parquet(f"{root}/data/*/*.parquet")',
        "len(data)",
    ),
}

_COLUMNS = """\
| Column | Meaning |
| --- | --- |
| `id` | Unique in the dataset, and the same on a rerun |
| `input`, `line` | Where the row came from; the first row of data is 1 |
| `src_lang`, `tgt_lang` | The languages |
| `src`, `mt`, `ref` | The source, its machine translation, and the reference |
| `src_words`, `mt_words`, `ref_words` | Their words |
| `mt_spans` | Each MT word's `start` and exclusive `stop` in `mt`, in code points |
| `similarity` | Cosine of `src` and `ref`; null where the filter was off |
| `ot_soft` | Optimal-transport label per MT word, from 0 to 1; 1 is correct |
| `ot_ok` | `ot_soft` above the pair's threshold |
| `ot_ref_index` | The reference word that gave `ot_soft`, counted from 0 |
| `ter_ok`, `ter_gap_ok` | Edit-distance labels for the n MT words and the n+1 gaps |
| `ok_prob` | The estimated chance that a person would accept each MT word; up to 0.5 is BAD |
| `error_spans` | Runs of wrong words: `start` and `stop` as in `mt_spans`, and a `severity`, `minor` or `major` |
| `score` | The sentence's quality, from 0 to 1; higher is better |
| `system` | What made the MT: the translator and its way of decoding, or the input's name for it, if any |
| `mt_logprob` | The translator's natural log-probability of each MT word; null where it didn't make the MT |\
"""

_SHARES = {
    "translator": "`mt`",
    "encoder": "The soft labels",
    "similarity": "`similarity`, and the choice of rows",
    "judge": "`ok_prob`, `error_spans`, `score`",
}
_WITHOUT = {
    "translator": "none; the MT came with the input",
    "similarity": "none",
    "judge": "as shipped, for `ok_prob`",
}


def card(manifest: Manifest) -> str:
    languages = sorted({language for pair in manifest.pairs for language in pair.split("-")})
    state = "The build is complete." if manifest.complete else "**The build is not complete.** Rerun it to finish."
    held_out, first = manifest.rows_validation, next(iter(manifest.pairs), "default")
    tested = Reason.EXCLUDED in manifest.rejects
    if manifest.is_derived:
        state = "It was derived from another dataset, by the steps under each pair."
    blocks = [
        "---\n"
        f"language: {languages}\n"
        "task_categories: [token-classification]\n"
        f"configs:\n{_configurations(manifest)}"
        "---",
        "# Word-level quality estimation data",
        f"Machine translations with a label for each word, made by wordqe {manifest.wordqe_version} "
        f"(dataset format {manifest.format_version}). The labels come from models, not from people. "
        "The text remains under the terms of the corpora that it came from.",
        f"{state} Of {manifest.rows_in:,} input rows, {manifest.rows_kept - held_out:,} are in `data/`, "
        + (f"{held_out:,} are held out in `{VALIDATION_FOLDER}/`, " if held_out else "")
        + "and "
        f"{sum(manifest.rejects.values()):,} are in `rejects/` with a reason."
        + " **That folder holds sentences of test sets: don't train on it, or publish it.**"
        * tested,
        "## Loading",
        "Each language pair is a configuration, and `default` has them all. "
        f"The splits are {'`train` and `validation`' if held_out else 'only `train`'}.",
        f'```\ndatasets.load_dataset("FOLDER or HUB_NAME", "{first}", split="train")\n```',
        "The lines below load `data/` and check that it is whole. Set `root` to this folder.",
    ]
    rows = 'manifest["rows_kept"]' + ' - manifest["rows_validation"]' * bool(held_out)
    for reader, (imports, load, count) in _READERS.items():
        whole = f'assert {count} == {rows}, "files are missing"'
        blocks += [f"### {reader}", f"```python\nimport json\n{imports}\n\n{_CHECK}\n{load}\n{whole}\n```"]
    lacking = tuple(f"| `{name}`" for name in later_columns(manifest.format_version))
    blocks += ["## Columns", "\n".join(line for line in _COLUMNS.splitlines() if not line.startswith(lacking))]
    blocks += _licences(manifest)
    for name, pair in manifest.pairs.items():
        blocks += [f"## {name}", _facts(pair)]
    return "\n\n".join(blocks) + "\n"


def _configurations(manifest: Manifest) -> str:
    """The hub's list of them. `datasets` can't load a split that has no row."""
    lines, pairs = [], {name: (f"pair={name}", pair) for name, pair in manifest.pairs.items() if pair.rows_kept}
    for name, (folder, counts) in {"default": ("*", manifest), **pairs}.items():
        lines += [f"- config_name: {name}", "  data_files:"]
        rows = {"train": counts.rows_kept - counts.rows_validation, "validation": counts.rows_validation}
        for split, top in {"train": "data", "validation": VALIDATION_FOLDER}.items():
            if rows[split] or (split == "train" and not counts.rows_kept):
                lines += [f"  - split: {split}", f"    path: {top}/{folder}/*.parquet"]
    return "".join(f"{line}\n" for line in lines)


def _licences(manifest: Manifest) -> list[str]:
    if not any(pair.licences for pair in manifest.pairs.values()):
        return []
    rows = []
    for pair in manifest.pairs.values():
        # The translator of a relabelled dataset is known only by its licence.
        used = [role for role in MODELS if getattr(pair.fingerprint, role) or role in pair.licences]
        for key in [*(one.licence_key for one in pair.inputs), *used]:
            model = getattr(pair.fingerprint, key) if key in MODELS else None
            what = _text(f"{key} {model.name}" if model else key)
            rows.append(
                f"| {what} | {_SHARES.get(key, '`src`, `ref`')} | {_text(pair.licences.get(key, 'not given'))} |"
            )
    return [
        "## Licences",
        "These are as the recipe gives them; wordqe has not checked them. The texts stay under their inputs' terms. "
        "A model's terms may reach what it made, so a condition such as attribution, share-alike or non-commercial use "
        "in any row below may bind this dataset, and models that are trained on it.",
        "\n".join(["| From | It gave | Licence |", "| --- | --- | --- |", *dict.fromkeys(rows)]),
    ]


def _step(step: Derivation) -> str:
    choices = ", ".join(f"`{key}` {_text(_listed(value))}" for key, value in step.choices.items())
    return f"From {_text(step.parent)}, fingerprint `{_text(step.digest)}`" + (f", with {choices}" if choices else "")


def _listed(value: object) -> str:
    return " + ".join(map(str, value)) if isinstance(value, list) else str(value)


def _facts(pair: PairRecord) -> str:
    rows: Counter[tuple[str, str]] = Counter()
    for one in pair.inputs:
        rows[one.name, "rows, sampled at random" if one.ranks else "rows"] += one.rows
    facts = [(f"Input {_text(name)}", f"{count:,} {unit}") for (name, unit), count in rows.items()]
    facts += [(f"Further column {_text(name)}", _text(kind)) for name, kind in pair.carried.items()]
    facts += [("Derived", _step(step)) for step in pair.derived]
    facts.append(("Kept", f"{pair.rows_kept:,}"))
    if pair.rows_validation:
        facts.append(("Of those, for validation", f"{pair.rows_validation:,}"))
    facts += [(f"Rejected as `{reason}`", f"{count:,}") for reason, count in pair.rejects.items()]
    for label, rates in pair.labels.items():
        clean = "" if rates.clean_sentences is None else f"; {rates.clean_sentences:.1%} of sentences have no BAD word"
        facts.append((f"By `{label}`", f"{rates.bad_words:.1%} of words are BAD{clean}"))
    for role in MODELS:
        model = getattr(pair.fingerprint, role)
        facts.append((role.capitalize(), _text(f"{model.name} at {model.revision}") if model else _WITHOUT[role]))
    options = pair.fingerprint.model_dump(exclude={*MODELS, "splitters", "exclude"})
    facts.append(("Settings", ", ".join(f"`{key}` {as_flags(value)}" for key, value in options.items())))
    if pair.thresholds:
        facts.append(("Thresholds", str(pair.thresholds)))
    facts.append(("Fingerprint", f"`{pair.digest}`"))
    return "| | |\n| --- | --- |\n" + "\n".join(f"| {key} | {value} |" for key, value in facts)


def _text(name: str) -> str:
    """A user's file name as text, whatever Markdown or HTML it holds."""
    return re.sub(r"[^\w ./+,=-]", lambda match: f"&#{ord(match[0])};", name).replace("_", r"\_")
