"""The dataset card: what a downstream team needs, without wordqe."""

import re
from collections import Counter

from ...schemas.columns import later_columns
from ...schemas.manifest import Manifest, PairRecord
from ...schemas.recipe import MODELS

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
| `system` | What made the MT: the translator and its way of decoding, or the input's name for it, if any |\
"""

_WITHOUT = {
    "translator": "none; the MT came with the input",
    "similarity": "none",
    "judge": "as shipped, for `ok_prob`",
}


def card(manifest: Manifest) -> str:
    languages = sorted({language for pair in manifest.pairs for language in pair.split("-")})
    state = "The build is complete." if manifest.complete else "**The build is not complete.** Rerun it to finish."
    blocks = [
        "---\n"
        f"language: {languages}\n"
        "task_categories: [token-classification]\n"
        "configs:\n- config_name: default\n  data_files: data/*/*.parquet\n"
        "---",
        "# Word-level quality estimation data",
        f"Machine translations with a label for each word, made by wordqe {manifest.wordqe_version} "
        f"(dataset format {manifest.format_version}). The labels come from models, not from people. "
        "The text remains under the terms of the corpora that it came from.",
        f"{state} Of {manifest.rows_in:,} input rows, {manifest.rows_kept:,} are in `data/`, and "
        f"{sum(manifest.rejects.values()):,} are in `rejects/` with a reason.",
        "## Loading",
        "Set `root` to this folder.",
    ]
    for reader, (imports, load, count) in _READERS.items():
        whole = f'assert {count} == manifest["rows_kept"], "files are missing"'
        blocks += [f"### {reader}", f"```python\nimport json\n{imports}\n\n{_CHECK}\n{load}\n{whole}\n```"]
    lacking = tuple(f"| `{name}`" for name in later_columns(manifest.format_version))
    blocks += ["## Columns", "\n".join(line for line in _COLUMNS.splitlines() if not line.startswith(lacking))]
    for name, pair in manifest.pairs.items():
        blocks += [f"## {name}", _facts(pair)]
    return "\n\n".join(blocks) + "\n"


def _facts(pair: PairRecord) -> str:
    rows: Counter[tuple[str, str]] = Counter()
    for one in pair.inputs:
        rows[one.name, "rows, sampled at random" if one.ranks else "rows"] += one.rows
    facts = [(f"Input {_text(name)}", f"{count:,} {unit}") for (name, unit), count in rows.items()]
    facts += [(f"Further column {_text(name)}", _text(kind)) for name, kind in pair.carried.items()]
    facts.append(("Kept", f"{pair.rows_kept:,}"))
    facts += [(f"Rejected as `{reason}`", f"{count:,}") for reason, count in pair.rejects.items()]
    for label, rates in pair.labels.items():
        clean = "" if rates.clean_sentences is None else f"; {rates.clean_sentences:.1%} of sentences have no BAD word"
        facts.append((f"By `{label}`", f"{rates.bad_words:.1%} of words are BAD{clean}"))
    for role in MODELS:
        model = getattr(pair.fingerprint, role)
        facts.append((role.capitalize(), _text(f"{model.name} at {model.revision}") if model else _WITHOUT[role]))
    options = pair.fingerprint.model_dump(exclude={*MODELS, "splitters", "exclude"})
    facts.append(("Settings", ", ".join(f"`{key}` {value}" for key, value in options.items())))
    if pair.thresholds:
        facts.append(("Thresholds", str(pair.thresholds)))
    facts.append(("Fingerprint", f"`{pair.digest}`"))
    return "| | |\n| --- | --- |\n" + "\n".join(f"| {key} | {value} |" for key, value in facts)


def _text(name: str) -> str:
    """A user's file name as text, whatever Markdown or HTML it holds."""
    return re.sub(r"[^\w ./+,=-]", lambda match: f"&#{ord(match[0])};", name).replace("_", r"\_")
