import json
import re
import tomllib

import jsonschema
import pytest

from tests.rig import ROOT
from wordqe.schemas.errors import WordqeError
from wordqe.schemas.recipe import Recipe
from wordqe.schemas.settings import DEFAULT_ENCODER, DEFAULT_TRANSLATOR, as_flags

TEXT = """
out = "out"
beam = 3
exclude = ["test.txt"]

[pairs.EN-deu]
inputs = ["a.en", "a.de"]
translator = "tuned"
beam = 2
exclude = "s3://bucket/dev.txt"

[pairs.ro-en]
inputs = [["b.ro", "b.en"], "/data/*.tsv", {files = "c.csv", columns = [3, 4], limit = 9}]
similarity = false
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "recipe.toml").write_bytes(text.encode(encoding))
        return Recipe.read(tmp_path / "recipe.toml")

    (tmp_path / "tuned").mkdir()
    return read


def test_pairs_inherit_and_paths_start_at_the_recipe(read, tmp_path):
    recipe = read(TEXT)
    german, romanian = recipe.resolved()["en-de"], recipe.resolved()["ro-en"]
    assert recipe.out == f"{tmp_path}/out"
    assert (german.beam, german.translator, german.shard_size) == (2, f"{tmp_path}/tuned", 10_000)
    assert (romanian.beam, romanian.translator, romanian.similarity) == (3, DEFAULT_TRANSLATOR, False)
    assert german.exclude == (f"{tmp_path}/test.txt", "s3://bucket/dev.txt")
    assert [corpus.files for corpus in (*german.inputs, *romanian.inputs)] == [
        (f"{tmp_path}/a.en", f"{tmp_path}/a.de"),
        (f"{tmp_path}/b.ro", f"{tmp_path}/b.en"),
        ("/data/*.tsv",),
        (f"{tmp_path}/c.csv",),
    ]


def test_the_json_schema_takes_every_shorthand_and_refuses_wrong_keys_and_values(command):
    schema = json.loads(command("schema")[1])
    short = '[pairs.en-de]\ninputs = {files = "a.tsv", columns = "en,de", keep = "url", licence = "CC0-1.0"}'
    for text in (TEXT, short, *(path.read_text() for path in (ROOT / "examples").glob("*.toml"))):
        jsonschema.validate(tomllib.loads(text), schema)
    for right, wrong in ("beam = 3", "beams = 3"), ("limit = 9", "limit = 0"), ("= false", "= true"):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(TEXT.replace(right, wrong)), schema)


def test_a_models_licence_is_not_handed_to_the_model_that_replaces_it(read):
    recipe = read('licences = { translator = "MIT", encoder = "CC0" }' + TEXT)
    pairs = [*recipe.resolved().values(), recipe.override(encoder="other").resolved()["ro-en"]]
    terms = [(pair.licences.translator, pair.licences.encoder) for pair in pairs]
    assert terms == [(None, "CC0"), ("MIT", "CC0"), ("MIT", None)]


def test_a_recipe_saved_on_windows_is_the_same(read):
    assert read(TEXT.replace("\n", "\r\n"), "utf-8-sig") == read(TEXT)


def test_flags_override_every_pair_but_never_drop_a_test_set(read, tmp_path):
    pairs = read(TEXT).override(beam=4, limit=5, layer=None, exclude=["more.txt"]).resolved()
    assert [(pair.beam, pair.layer) for pair in pairs.values()] == [(4, 8), (4, 8)]
    assert {corpus.limit for pair in pairs.values() for corpus in pair.inputs} == {5}
    assert pairs["ro-en"].inputs[2].columns == (3, 4)
    assert set(pairs["en-de"].exclude) == {f"{tmp_path}/test.txt", "s3://bucket/dev.txt", "more.txt"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beam = 3", "beams = 3", "beams: unknown key; did you mean `beam`?"),
        (
            'inputs = ["a.en", "a.de"]',
            'input = ["a.en", "a.de"]',
            "pairs.EN-deu.input: unknown key; did you mean `inputs`?",
        ),
        ("limit = 9", "limits = 9", "pairs.ro-en.inputs.2.limits: unknown key; did you mean `limit`?"),
        ("beam = 3", "min-similarity = 0.8", "did you mean `min_similarity`?"),
        (
            "beam = 3",
            'licences = { translater = "MIT" }',
            "licences.translater: unknown key; did you mean `translator`?",
        ),
        ("beam = 3", "zzz = 3", "zzz: unknown key; check its spelling"),
        ("beam = 2", "beam = 0", "pairs.EN-deu.beam: should be greater than or equal to 1"),
        ("similarity = false", "similarity = true", "pairs.ro-en.similarity: give a model, or false"),
        ("pairs.ro-en", "pairs.en-de", "a pair is named twice"),
        ("pairs.ro-en", "pairs.romanian", "'romanian' is not a language pair"),
        ("beam = 3", "beam = three", "line 3"),
    ],
)
def test_a_wrong_recipe_gets_one_line(read, tmp_path, old, new, message):
    with pytest.raises(WordqeError, match=re.escape(message)) as caught:
        read(TEXT.replace(old, new))
    assert str(caught.value).startswith(f"{tmp_path}/recipe.toml: ")
    assert "\n" not in str(caught.value)


def test_the_papers_recipe_has_its_six_pairs_and_no_filter():
    pairs = Recipe.read(ROOT / "examples" / "paper.toml").resolved()
    masses = {"en-de": 0.02, "en-zh": 0.24, "ro-en": 0.14, "et-en": 0.02, "ne-en": 0.14, "si-en": 0.02}
    assert {name: (pair.mass, pair.threshold) for name, pair in pairs.items()} == {
        name: (mass, None) for name, mass in masses.items()
    }
    models = {(pair.translator, pair.encoder, pair.similarity) for pair in pairs.values()}
    assert models == {(DEFAULT_TRANSLATOR, DEFAULT_ENCODER, False)}


@pytest.mark.parametrize(
    "given", ['["sample=1", "beam=3"]', "{ beam = 75, sample = 25 }", "{ sample = 0.25, beam = 0.75 }"]
)
def test_equal_proportions_are_one_mixture(read, given):
    recipe = read(f"generate = {given}").applied_to(["a.tsv"], "en-de")
    assert recipe.resolved()["en-de"].generate == (("beam", 0.75), ("sample", 0.25))
    jsonschema.validate(tomllib.loads(f"generate = {given}"), Recipe.model_json_schema())


def test_a_mixture_can_be_typed_as_it_is_shown():
    mixture = Recipe(generate={"beam": 2, "sample": 1}).generate
    assert Recipe(generate=as_flags(mixture)).generate == mixture == (("beam", 0.666667), ("sample", 0.333333))


def test_a_pair_may_go_back_to_beam_search(read):
    recipe = read(
        "generate = 'sample'\npairs.en-de = { inputs = 'a.tsv', generate = 'beam' }\npairs.en-fr.inputs = 'b'"
    )
    assert [pair.generate for pair in recipe.resolved().values()] == [(("beam", 1),), (("sample", 1),)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("[]", "one above 0"),
        ("{ beam = 0 }", "one above 0"),
        ("{ beam = 2, sample = -1 }", "0 or more"),
        ("{ beam = nan }", "one above 0"),
        ("['beam', 'beam=2']", "named twice"),
        ("{ sample = [1] }", "give a number"),
        ("3", "'3' is no way"),
        ("'sample'\ntranslator = false", "needs a translator"),
    ],
)
def test_a_wrong_mixture_is_named(read, given, cause):
    with pytest.raises(WordqeError, match=cause):
        read(f"generate = {given}").applied_to(["a.tsv"], "en-de").resolved()["en-de"].settled("en-de")


def test_a_recipe_without_pairs_keeps_its_own_paths_and_is_no_build_alone(read, tmp_path):
    recipe = read("translator = 'tuned'\nexclude = 'test.txt'")
    [pair] = recipe.applied_to(["a.en", "a.de"], "EN-deu").resolved().values()
    assert (pair.translator, pair.exclude) == (str(tmp_path / "tuned"), (str(tmp_path / "test.txt"),))
    assert [one.files for one in pair.inputs] == [("a.en", "a.de")]
    with pytest.raises(WordqeError, match="names no pairs"):
        recipe.resolved()
