"""`label`, `export`, `evaluate` and `calibrate`, one after another, on a tiny encoder."""

import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import matthews_corrcoef
from typer.testing import CliRunner

from tests import rig, tiny
from tests.corpora import shards, survey_translated
from tests.settings import tiny_settings
from tests.workers.evaluation.test_wmt_files import mqm
from tests.workers.labels.test_ok_prob import labelled
from wordqe.pipeline import cli
from wordqe.pipeline.calibrate import calibrate
from wordqe.pipeline.evaluate import evaluate
from wordqe.pipeline.export import export
from wordqe.pipeline.label import label
from wordqe.pipeline.verify import verify
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.inputs import Corpus
from wordqe.schemas.recipe import Choices, Recipe
from wordqe.workers.evaluation import grid_search
from wordqe.workers.nn.layers import Stack
from wordqe.workers.shard import ShardWorker

ROWS = [
    {"src": "my dog sleeps", "mt": "mein Katze schläft.", "ref": "mein Hund schläft.", "ref2": "mein Katze schläft."},
    {"src": "my dog sleeps", "mt": "mein Katze schläft.", "ref": "mein Hund schläft.", "ref2": ""},
    {"src": "a book", "mt": "", "ref": "ein Buch", "ref2": "das Buch"},
    {"src": "Anna", "mt": "Anna", "ref": "Anna", "ref2": "Anna"},
]


def save(folder, kind, rows=ROWS):
    path = folder / f"rows.{kind}"
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif kind == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif kind in ("csv", "tsv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            lines = [[name.upper() for name in rows[0]], *(row.values() for row in rows)]
            csv.writer(file, delimiter="," if kind == "csv" else "\t").writerows(line for line in lines)
    else:
        paths = [folder / (f"dev.{end}" if kind == "folder" else f"{end}.txt") for end in ("src", "mt", "pe", "ref2")]
        for name, one in zip(rows[0], paths, strict=True):
            one.write_text("".join(row[name] + "\n" for row in rows), encoding="utf-8")
        return [str(folder)] if kind == "folder" else [*map(str, paths)]
    return [str(path)]


def survey(files, **options):
    return survey_translated([Corpus(files=files, **options)], ("en", "de"))


@pytest.mark.parametrize("kind", ["tsv", "csv", "jsonl", "parquet", "folder", "files"])
def test_every_format_gives_the_same_rows_and_keeps_duplicates_and_copies(tmp_path, kind):
    inputs = survey(save(tmp_path, kind))
    [shard] = shards(inputs, 10)
    expected = [row | {"further_refs": [*filter(None, [row["ref2"]])]} for row in ROWS if row["mt"]]
    names = ["src", "mt", "ref", "further_refs"]
    assert shard.rows.select(names).to_pylist() == [{name: row[name] for name in names} for row in expected]
    assert shard.rejects.select(["line", "reason"]).to_pylist() == [{"line": 3, "reason": "mt_empty"}]
    for name in "mt", "ref2":
        [changed] = survey(save(tmp_path, kind, [ROWS[0] | {name: "anders"}, *ROWS[1:]]))
        assert changed.digest != inputs[0].digest


def test_input_that_is_not_three_aligned_texts_is_refused(tmp_path):
    files = save(tmp_path, "files")
    with pytest.raises(WordqeError, match="name the source, the MT and the reference"):
        survey(files[:2])
    for text in "one\n", "line\n" * 5:
        (tmp_path / "mt.txt").write_text(text)
        for limit in None, 1:
            with pytest.raises(WordqeError, match="must have the same number of lines"):
                survey(files, limit=limit)
    table = tmp_path / "bare.tsv"
    table.write_text("")
    with pytest.raises(WordqeError, match="no rows of text"):
        survey([str(table)])
    table.write_text("mein Katze\tmy dog\tmein Hund\n")
    with pytest.raises(WordqeError, match="has no columns src, mt and ref"):
        survey([str(table)])
    [shard] = shards(survey([str(table)], columns="2,3", mt_column="1"), 10)
    assert shard.rows["mt"].to_pylist() == ["mein Katze"]


@pytest.mark.parametrize(
    ("choices", "pair", "expected"),
    [
        ({}, "en-zh", (0.24, None, "found", False)),
        ({}, "en-fr", (0.02, None, "found", False)),
        ({"threshold": 0.37}, "en-de", (0.02, 0.37, "given", False)),
        ({"encoder": "FacebookAI/xlm-roberta-base", "layer": 6}, "en-de", (0.02, 0.28, "measured", True)),
        ({"encoder": "FacebookAI/xlm-roberta-base", "layer": 6}, "en-fr", (0.02, None, "found", False)),
        ({"encoder": "xlm-roberta-base", "layer": 6, "mass": 0.5}, "en-de", (0.5, None, "found", False)),
        ({"encoder": "xlm-roberta-base", "layer": 6, "threshold": 0.37}, "en-de", (0.02, 0.37, "given", False)),
        ({"encoder": "xlm-roberta-base", "layer": 3}, "en-de", (0.02, None, "found", False)),
        ({"encoder": "xlm-roberta-base", "order": "src-mt-ref"}, "en-de", (0.02, None, "found", False)),
    ],
)
def test_thresholds_belong_to_an_encoder_a_layer_and_a_pair(choices, pair, expected):
    settled, found = Recipe(pairs={pair: {"inputs": "x.tsv"}}, **choices).resolved()[pair].settled(pair)
    assert (settled.mass, settled.threshold, found.origin, found.measured) == expected


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """An annotator who marks the second word of every sentence, whether or not it differs from the reference."""
    rows, path = [], tmp_path_factory.mktemp("tagged") / "tagged.jsonl"
    for number, (src, ref) in enumerate([pair for pair in tiny.pairs(200) if " " in pair[1]][:110]):
        mt = ref.split()
        mt[number % 2] = "Garten"
        tags = [place != 1 for place in range(len(mt))]
        rows.append({"src": src, "mt": " ".join(mt), "ref": ref, "tags": tags})
    path.write_text("".join(json.dumps(row) + "\n" for row in [*rows, rows[0], rows[1] | {"mt": "", "tags": []}]))
    return path, [*rows, rows[0]]


@pytest.fixture(scope="module")
def calibrated(tagged, tiny_encoder, tmp_path_factory):
    encode, seen = Stack.encode, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stack, "encode", lambda self, batch: seen.append(len(batch.starts)) or encode(self, batch))
        patch.setattr("wordqe.workers.evaluation.fitting._REFIT_STEPS", 60)
        # The highest masses take most of the solver's time.
        patch.setattr(grid_search.Cosines.grid, "__defaults__", (grid_search.MASSES[:20], None))
        choices, out = Choices(encoder=str(tiny_encoder), precision="fp32"), tmp_path_factory.mktemp("calibrated")
        result = calibrate(tagged[0], "en-de", out, choices, layers=[1, 4], fit_ok_prob=True)
    # Each sentence once, and at most as many that are made up.
    assert 110 < sum(seen) <= 222
    return result


@pytest.mark.slow
def test_calibration_finds_the_best_cell_and_refits_ok_prob(calibrated, tagged):
    assert (len(grid_search.MASSES), len(grid_search.THRESHOLDS), calibrated.left_out) == (50, 99, 1)
    gold, worker = np.concatenate([row["tags"] for row in tagged[1]]), ShardWorker()
    for layer, best in calibrated.layers.items():
        settings = tiny_settings(translator=None, similarity=None, pretokenized=True, layer=layer, mass=best.mass)
        rows = labelled(worker, [(row["src"], row["mt"], row["ref"]) for row in tagged[1]], settings)
        soft = np.concatenate([row["ot_soft"] for row in rows])
        assert matthews_corrcoef(gold, soft > best.threshold) == pytest.approx(best.mcc, abs=0.005)
        assert all(matthews_corrcoef(gold, soft > other / 10) <= best.mcc + 0.005 for other in range(1, 10))
    assert calibrated.chosen.mcc == pytest.approx(max(best.mcc for best in calibrated.layers.values()), abs=1e-4)
    assert calibrated.ok_prob["refitted"].brier < 0.75 * calibrated.ok_prob["shipped"].brier
    texts = [element.text for element in ElementTree.parse(calibrated.heat_map).iter() if element.text]
    assert [text[:7] for text in texts if text.startswith("layer")] == ["layer 1", "layer 4"]


def test_settings_hold_only_for_what_was_calibrated(calibrated):
    for pair, choices, message in [("en-de", {"layer": 8}, "was calibrated with layer"), ("en-fr", {}, "has no en-fr")]:
        recipe = Recipe(pairs={pair: {"inputs": "x.tsv"}}, settings=str(calibrated.settings), **choices)
        with pytest.raises(WordqeError, match=message):
            recipe.resolved()[pair].settled(pair)


def test_calibrating_again_loses_no_fit(calibrated, tagged, tiny_encoder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("wordqe.workers.evaluation.fitting._REFIT_STEPS", 2)
    monkeypatch.setattr(grid_search.Cosines.grid, "__defaults__", (grid_search.MASSES[:1], None))
    shutil.copytree(calibrated.settings.parent, tmp_path, dirs_exist_ok=True)
    first = calibrated.chosen
    parameters = (tmp_path / first.judge / "ok_prob.safetensors").read_bytes()

    def judge(layer, **options):
        choices = Choices(encoder=str(tiny_encoder), precision="fp32", layer=layer)
        return calibrate(tagged[0], "en-de", tmp_path, choices, **options).chosen.judge

    assert judge(first.layer) == first.judge
    assert judge(first.layer, fit_ok_prob=True) not in (None, first.judge)
    assert (tmp_path / first.judge / "ok_prob.safetensors").read_bytes() == parameters
    assert judge(first.layer + 1) is None
    assert "the shipped ok_prob now applies" in caplog.messages[-1]


@pytest.mark.slow
def test_raw_ratings_calibrate_with_their_human_translations_as_references(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(grid_search.Cosines.grid, "__defaults__", (grid_search.MASSES[:1], None))
    rows = [["mt.1", "r1", "Die <v>Katze</v> schläft", "Accuracy/Mistranslation", "Major"]]
    ratings = mqm(tmp_path / "ratings.tsv", [*rows, ["Human-B", "r1", "Der Hund schläft"]])
    result = calibrate(ratings, "en-de", tmp_path / "out", Choices(encoder=str(tiny_encoder), precision="fp32"))
    # The human translation has no other to be compared with.
    assert (result.chosen.sentences, result.left_out) == (1, 1)


def test_ok_prob_is_not_fitted_on_post_edits(tiny_encoder, tmp_path):
    path = tmp_path / "edited.jsonl"
    path.write_text(json.dumps(ROWS[0] | {"tags": "OK BAD OK"}))
    with pytest.raises(WordqeError, match="its references are post-edits"):
        calibrate(path, "en-de", tmp_path, Choices(encoder=str(tiny_encoder)), fit_ok_prob=True)


@pytest.fixture(scope="module")
def datasets(calibrated, tagged, tiny_encoder, tmp_path_factory):
    """The tagged file labelled with the calibrated settings, and that dataset labelled again at another layer."""
    first, second = (tmp_path_factory.mktemp("datasets") / name for name in ("first", "second"))
    arguments = ["label", tagged[0], "--pair", "en-de", "--out", first, "--settings", calibrated.settings.parent]
    arguments += ["--pretokenized", "--shard-size", 50, "--precision", "fp32"]
    done = CliRunner().invoke(cli.app, [*map(str, arguments)], catch_exceptions=False)
    label([first], second, encoder=str(tiny_encoder), layer=2, quiet=True)
    again = CliRunner().invoke(cli.app, [*map(str, arguments)], catch_exceptions=False)
    assert "Nothing is left to build" in again.stderr
    return first, second, done.stdout


def test_label_applies_the_settings_and_says_so(datasets, calibrated, tagged):
    first, _, summary = datasets
    verdict = verify(first)
    assert (verdict.problems, verdict.manifest.rows_kept, verdict.manifest.rejects) == ([], 111, {"mt_empty": 1})
    thresholds = verdict.manifest.pairs["en-de"].thresholds
    assert (thresholds.threshold, thresholds.measured) == (calibrated.chosen.threshold, True)
    assert str(thresholds) in summary
    assert str(thresholds) in (first / "README.md").read_text(encoding="utf-8")
    found = evaluate(tagged[0], [first])
    scores = {one.system.split()[-1]: one.scores for one in found.results}
    assert (found.sentences, found.left_out) == (111, 1)
    assert scores["ot_ok"].mcc == pytest.approx(calibrated.chosen.mcc, abs=0.005)
    assert scores["ok_prob"].brier < 0.75 * calibrated.ok_prob["shipped"].brier


def test_a_dataset_is_relabelled_under_its_own_ids(datasets):
    before, after = (rig.contents(folder)[0] for folder in datasets[:2])
    kept = ["id", "input", "line", "src", "mt", "ref", "similarity", "ter_ok"]
    assert before.select(kept) == after.select(kept)
    assert before["ot_soft"] != after["ot_soft"]
    verdict = verify(datasets[1])
    assert (verdict.problems, verdict.manifest.pairs["en-de"].fingerprint.pretokenized) == ([], True)


@pytest.mark.parametrize(
    ("flags", "expected"), [([], True), (["--pair", "EN-deu"], True), (["--no-pretokenized"], False)]
)
def test_a_dataset_keeps_its_words_unless_told_otherwise(datasets, monkeypatch, flags, expected):
    monkeypatch.setattr("wordqe.pipeline.label.build", lambda recipe, *_, **__: recipe)
    recipes = []
    monkeypatch.setattr("wordqe.pipeline.cli.labelling.print_summary", lambda recipe, *_: recipes.append(recipe))
    CliRunner().invoke(cli.app, ["label", str(datasets[0]), "--out", "unused", *flags], catch_exceptions=False)
    assert recipes[0].resolved()["en-de"].pretokenized is expected


@pytest.mark.parametrize(("name", "gaps"), [("ter_ok", True), ("ot_ok", False), ("ok_prob", True)])
def test_exported_files_read_back_as_the_same_tags(datasets, tmp_path, name, gaps):
    assert export(datasets[0], tmp_path, label=name, gaps=gaps) == {"en-de": 111}
    results = evaluate(tmp_path, [datasets[0]], labels=[name]).results
    assert [(one.side, one.scores.brier == 0 or one.scores.mcc == 1) for one in results] == [
        (side, True) for side in (["mt", "gap"] if name == "ter_ok" else ["mt"])
    ]
    if name == "ter_ok":
        words = rig.contents(datasets[0])[0]["ref_words"][0]
        assert (tmp_path / "en-de.hter").read_text().split()[0] == f"{1 / len(words):.6f}"
    with pytest.raises(WordqeError, match="exists"):
        export(datasets[0], tmp_path)


def test_export_keeps_pairs_from_a_minimum_similarity(datasets, tmp_path, monkeypatch):
    with pytest.raises(WordqeError, match="has no similarity"):
        export(datasets[0], tmp_path, min_similarity=0.5)
    assert not [*tmp_path.iterdir()]
    rows = rig.contents(datasets[0])[0][:3]
    rows = rows.set_column(rows.column_names.index("similarity"), "similarity", pa.array([0.4, 0.5, 0.9], pa.float32()))
    monkeypatch.setattr(
        "wordqe.workers.dataset.reader.DatasetReader.table", lambda _, shard, *__: rows[shard.number :][:1]
    )
    for options, message in [
        ({"min_similarity": 75}, "from -1 to 1"),
        ({"min_similarity": float("nan")}, "from -1 to 1"),
        ({"min_similarity": 0.95}, "no row of en-de to export"),
        ({"label": "ter_ok", "threshold": 0.5}, "no soft labels"),
    ]:
        with pytest.raises(WordqeError, match=message):
            export(datasets[0], tmp_path, **options)
    assert export(datasets[0], tmp_path, min_similarity=0.5) == {"en-de": 2}
    assert (tmp_path / "en-de.mt").read_text(encoding="utf-8").splitlines() == rows["mt"][1:].to_pylist()
