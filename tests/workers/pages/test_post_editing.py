"""The page for post-editors: the edits that follow from tags, its reader, and the page in a browser."""

import itertools
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from tests import browser
from tests.browser import IMAGE, SCRIPT
from wordqe.pipeline.cli import app
from wordqe.schemas.errors import WordqeError
from wordqe.workers.pages import post_editing, predictions
from wordqe.workers.pages.edits import Edit, edits, quotes
from wordqe.workers.pages.post_editing import write_page
from wordqe.workers.pages.predictions import Prediction, read_predictions
from wordqe.workers.pages.rendering import direction, shade
from wordqe.workers.text.words import spans_of


def predicted(src, mt, alignment=None, gaps=None, joint=" "):
    """A word that starts with * is BAD, and so are the gaps that are listed."""
    row = {"line": 1, "alignment": alignment}
    for side, prefix, text, glue in (("src", "source_", src, " "), ("mt", "", mt, joint)):
        words, bad = [word.lstrip("*") for word in text.split()], [word[0] == "*" for word in text.split()]
        row |= {side: glue.join(words), f"{side}_words": words, f"{side}_spans": spans_of(glue.join(words), words)}
        row[f"{prefix}tags"] = ["BAD" if one else "OK" for one in bad]
        row[f"{prefix}ok_prob"] = [0.1 if one else 0.9 for one in bad]
    if gaps is not None:
        row["gap_tags"] = ["BAD" if gap in gaps else "OK" for gap in range(len(mt.split()) + 1)]
    return {key: value for key, value in row.items() if value is not None}


TEXTS = "I like *white cats *and *dogs .", "Ich mag *ja keine *schwarze Katzen ."
CATS = predicted(*TEXTS, [(0, 0), (1, 1), (2, 4), (3, 5), (6, 6)], gaps=[6])
TWICE = predicted("a b", "die Katze sieht *die Katze", [], gaps=[5]) | {
    "error_spans": [{"start": 16, "stop": 19, "severity": "major"}]
}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (CATS, [Edit("delete", (2,)), Edit("replace", (4,), (2,)), Edit("insert", (), (4, 5), 6)]),
        (
            predicted(*TEXTS),
            [
                *(Edit("replace or delete", (word,)) for word in (2, 4)),
                *(Edit("check", (), words) for words in ((2,), (4, 5))),
            ],
        ),
        (predicted("a b", "*x *y", []), [Edit("delete", (0, 1))]),
        (predicted("a b", "*x *y", [(1, 0), (0, 1)]), [Edit("replace", (0, 1), (0, 1))]),
        (predicted("*a", "x", [(0, 0)]), [Edit("check", (0,), (0,))]),
        (predicted("*a b", "x", [(1, 0)], gaps=[0]), [Edit("insert", (), (0,), 0)]),
        # A gap elsewhere is another omission.
        (predicted("*a b", "x", [(1, 0)], gaps=[1]), [Edit("insert", gap=1), Edit("insert", (), (0,))]),
        (predicted("a", "x", [(0, 0)], gaps=[]), []),
        # The neighbours' translations are swapped. Only where they touch is there a place between them.
        (predicted("a *b c", "C A", [(0, 1), (2, 0)], gaps=[1]), [Edit("insert", (), (1,), 1)]),
        *(
            (predicted("a *b c d", mt, links, gaps=[gap]), [Edit("insert", gap=gap), Edit("insert", (), (1,))])
            for mt, links in [("C D A", [(0, 2), (2, 0), (3, 1)]), ("A C A", [(0, 0), (0, 2), (2, 1)])]
            for gap in range(4)
        ),
        *(
            (
                predicted("a *b c", "C A", [(0, 1), (2, 0)], gaps=[gap]),
                [Edit("insert", gap=gap), Edit("insert", (), (1,))],
            )
            for gap in (0, 2)
        ),
    ],
)
def test_the_edits_follow_from_tags_and_alignment(row, expected):
    assert edits(Prediction(**row)) == expected


@pytest.mark.parametrize(
    ("words", "joint", "asked", "expected"),
    [
        ("die Katze und die Maus", " ", [0], [(0, 0, 1)]),
        ("die Katze und die Maus", " ", [3], [(3, 3, 2)]),
        ("die Katze und die Maus", " ", [1, 3, 4], [(1, 1, 0), (3, 4, 0)]),
        ("dieser Studie die", " ", [2], [(2, 2, 0)]),
        ("目的 是 我 的", "", [3], [(3, 3, 2)]),
    ],
)
def test_a_quote_says_which_of_its_like_it_means(words, joint, asked, expected):
    text = joint.join(words.split())
    assert [*quotes(text, spans_of(text, words.split()), asked)] == expected


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Microsoft Windows Server حر", "ar", "rtl"),
        ("Apple iPhone Pro Max חדש", "he", "rtl"),
        ("Say السلام عليكم ورحمة الله", "en", "ltr"),
        ("2027", "fa", "rtl"),
        # Rejected rows are often in the wrong language.
        ("All in English.", "ar", "ltr"),
        ("نظام مجاني", "en", "rtl"),
        ("Microsoft تعلن عن منتج جديد", None, "rtl"),
        ("שלום is how they greet", None, "ltr"),
        ("你好", "zh", "ltr"),
    ],
)
def test_the_language_decides_the_direction(text, language, expected):
    assert direction(text, language) == expected


def test_shade():
    assert [*map(shade, (1, 0.8, 0.5, 0.19, 0))] == [0, 0, 2, 4, 4]


def test_the_longest_error_row_of_predict_is_shown_in_short(tmp_path):
    huge = {"line": 2, "src": "\1" * (4 << 20), "mt": "\1" * (4 << 20), "error": "too long"}
    (path := tmp_path / "p.jsonl").write_text(f"{json.dumps(CATS)}\n{json.dumps(huge)}\n")
    write_page(read_predictions(path), out := tmp_path / "page.html", pair="en-ar")
    assert ("(4,194,304 characters in all)" in out.read_text(), out.stat().st_size < 100_000) == (True, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{", "one JSON object"),
        (b"[" * 100_000, "one JSON object"),
        (b"\xff", "not UTF-8"),
        (b" " * 300_000, "longer than"),
        ({"tags": ["OK"]}, "`tags` has 1 items where 7"),
        ({"tags": [0] * 7}, "`tags`: Input should be 'OK' or 'BAD'"),
        ({"ok_prob": [float("nan")] * 7}, "`ok_prob`"),
        ({"gap_tags": ["OK"] * 7}, "`gap_tags` has 7 items where 8"),
        ({"mt": " " + CATS["mt"]}, "`mt_spans` don't give"),
        ({"alignment": [[0, 7]]}, "`alignment` names a word"),
        ({"alignment": [[-1, 0]]}, "`alignment`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_row_is_named(tmp_path, monkeypatch, line, cause):
    monkeypatch.setattr(predictions, "_LONGEST_RECORD", 200_000)
    line = line if isinstance(line, bytes) else json.dumps(CATS | line).encode()
    (path := tmp_path / "p.jsonl").write_bytes(b"\xef\xbb\xbf%s\r\n\r\n%s\n" % (json.dumps(CATS).encode(), line))
    with pytest.raises(WordqeError, match=f"p.jsonl, line 3: .*{cause}"):
        list(read_predictions(path))


def test_parquet_that_is_cut_short_or_not_of_predict_is_named(tmp_path):
    pq.write_table(pa.Table.from_pylist([CATS, CATS | {"tags": ["OK"]}]), path := tmp_path / "p.parquet")
    with pytest.raises(WordqeError, match="parquet, row 2: `tags` has 1 items"):
        list(read_predictions(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(WordqeError, match="parquet: can't read it as Parquet"):
        list(read_predictions(path))


def test_too_many_rows_are_refused_before_the_rest_is_read(tmp_path, monkeypatch):
    for module in post_editing, predictions:
        monkeypatch.setattr(module, "MAX_ROWS", 20)
    with pytest.raises(WordqeError, match="at most 20 rows"):
        write_page(itertools.repeat(CATS), tmp_path / "page.html")
    (path := tmp_path / "p.jsonl").write_text((json.dumps(CATS) + "\n") * 21 + "{")
    with pytest.raises(WordqeError, match="line 21: a page holds at most"):
        list(read_predictions(path))
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_its_input(tmp_path):
    (path := tmp_path / "p.jsonl").write_text(json.dumps(CATS))
    assert ".html" in str(CliRunner().invoke(app, ["page", str(path), "--out", str(path)]).exception)
    assert next(read_predictions(path)).mt == CATS["mt"]


# For each line, how far its ends are from the middles of the words that it joins.
MISSES = """figure => [...figure.querySelectorAll("line")].flatMap(line => {
  const at = line.id.split("-")[1], words = [at, (at * 7) % 43];
  return [...figure.querySelectorAll("ol")].map((list, side) => {
    const box = list.children[words[side]].getBoundingClientRect();
    const end = line.getPointAtLength(side * line.getTotalLength()).matrixTransform(line.getScreenCTM());
    return Math.hypot(end.x - (side ? box.left : box.right), end.y - (box.top + box.bottom) / 2);
  });
})"""


@pytest.mark.slow
def test_the_page_in_a_browser(tmp_path):
    long = [" ".join(f"{stem}{number}" for number in range(count)) for stem, count in (("word", 40), ("Wort", 43))]
    rows = [
        CATS,
        predicted(*TEXTS),
        predicted(f"*{SCRIPT} \ud800", f"*{IMAGE} {SCRIPT}", [(0, 0)]),
        predicted(*long, [(number, number * 7 % 43) for number in range(40)]),
        predicted("Microsoft Windows Server is *free", "Microsoft Windows Server *حر", [(4, 3)]) | {"pair": "en-ar"},
        predicted("I like *white cats", "我 喜欢 😀 *黑 猫", joint="") | {"pair": "en-zh", "doc": SCRIPT},
        predicted("Hello", "", [], gaps=[0]),
        {"line": 8, "src": f"<!--{SCRIPT}", "mt": "", "error": f"too long {IMAGE}"},
        TWICE,
    ]
    (path := tmp_path / "p.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = CliRunner().invoke(app, ["page", str(path), "--out", str(out := tmp_path / "new" / "page.html")])
    assert result.exit_code == 0, result.exception

    with browser.chromium() as chromium, browser.tab(chromium, out.as_uri()) as page:
        page.goto(out.as_uri())
        cats, unaligned, hostile, forty, arabic, chinese, empty, untagged, twice = page.locator("article").all()
        assert [" ".join(text.split()) for text in cats.locator(".edits li").all_text_contents()] == [
            "Delete ja",
            "Replace schwarze with a better translation of white",
            "Insert a translation of and dogs after Katzen",
        ]
        assert cats.locator(".sentence .bad").all_text_contents() == ["white", "and", "dogs", "ja", "schwarze"]
        assert cats.locator(".gap + .word").text_content() == "."
        assert unaligned.locator(".edits b").all_text_contents() == ["Replace or delete"] * 2 + ["Check"] * 2
        assert hostile.locator(".sentence").all_text_contents() == [f"{SCRIPT} \ud800", f"{IMAGE} {SCRIPT}"]
        assert [one.get_attribute("dir") for one in arabic.locator(".sentence").all()] == ["ltr", "rtl"]
        assert chinese.locator(".sentence").last.text_content() == "我喜欢😀黑猫"
        assert chinese.locator("[lang=zh] .bad").text_content() == "黑"
        assert f"doc {SCRIPT}" in chinese.locator("h2").text_content()
        assert twice.locator(".edits li").all_text_contents() == [
            "Delete the 2nd die",
            "Insert what is missing after the 2nd Katze",
        ]
        assert "the MT is empty" in empty.text_content()
        assert f"too long {IMAGE}" in untagged.text_content()

        cats.locator(".sentence .word", has_text="schwarze").focus()
        assert page.locator(".word.match").text_content() == "white"
        assert page.locator("#tip").inner_text() == "BAD · aligned to \u2068white\u2069"
        twice.locator(".edits li").first.focus()
        assert page.locator(".match").get_attribute("class") == "word bad major match"
        hostile.locator(".sentence .word").first.hover()
        assert IMAGE in page.locator("#tip").inner_text()
        browser.assert_inert(page)
        browser.assert_accessible(page)

        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            forty.locator("figure").scroll_into_view_if_needed()
            expect(forty.locator("svg")).to_be_visible()
            misses = forty.locator("figure").evaluate(MISSES)
            assert len(misses) == 80
            assert max(misses) < 6
            browser.assert_fits(page)
        assert forty.locator("svg").is_visible()
        page.get_by_label("Alignment lines").uncheck()
        assert not forty.locator("svg").is_visible()
        assert forty.locator(".sentence").first.is_visible()


@pytest.mark.slow
def test_finding_the_work_in_a_long_file(tmp_path):
    rows = [predicted("a b", "x y") | {"score": 0.9} for _ in range(70)]
    rows[2] = predicted("a b", "*x (y*", []) | {"score": 0.1}
    rows[45], rows[66] = CATS | {"score": 0.5}, TWICE
    rows[50] = predicted("a", "Mu\u0308de")
    write_page((row | {"line": line} for line, row in enumerate(rows, 1)), out := tmp_path / "page.html")
    with browser.chromium() as chromium, browser.tab(chromium, out.as_uri()) as page:

        def shown():
            return [int(text.split()[1]) for text in page.locator("h2 a").all_text_contents()]

        def press(key):
            page.keyboard.press(key)
            return page.locator(":focus").evaluate("one => [one.closest('article').id, one.firstChild.textContent]")

        page.goto(out.as_uri())
        assert shown() == [*range(1, 11)]
        assert [press(key) for key in "nnnp"] == [
            ["row-3", "Delete"],
            *(["row-46", kind] for kind in ("Delete", "Replace", "Delete")),
        ]
        expect(page.locator(":focus")).to_be_in_viewport()
        assert [press(key) for key in "pp"] == [["row-3", "Delete"]] * 2
        expect(page.get_by_text("No earlier error")).to_be_visible()

        page.get_by_label("Sort").select_option("work")
        assert shown()[:4] == [46, 67, 3, 1]
        page.get_by_label("Sort").focus()
        assert press("n") == ["row-46", "Delete"]
        page.get_by_label("Show").select_option("major")
        assert shown() == [67]
        page.go_back()
        expect(page.get_by_label("Show")).to_have_value("")
        page.get_by_label("Sort").select_option("score")
        page.reload()
        assert (shown()[:3], page.get_by_label("Sort").input_value()) == ([3, 46, 1], "score")
        for text, lines in ("MÜDE", [51]), ("(y*", [3]), (".*", []), ("#12", [12]), ("katze", [46, 67]):
            page.get_by_label("Find").fill(text)
            assert shown() == lines

        page.get_by_role("link", name="Row 67").click()
        expect(page.get_by_label("Find")).to_have_value("")
        page.reload()
        assert shown() == [*range(61, 71)]
        expect(page.locator("#row-67 h2")).to_be_in_viewport()
        page.get_by_role("button", name="Previous page").first.click()
        assert shown() == [*range(51, 61)]

        page.emulate_media(color_scheme="dark")
        page.evaluate(
            "addEventListener('beforeprint', () => window.printed = document.querySelectorAll('article').length)"
        )
        assert 5 < len(re.findall(rb"/Type /Page\b", page.pdf())) < 20
        assert (page.evaluate("printed"), shown()) == (70, [*range(51, 61)])
        page.emulate_media(media="print")
        expect(page.locator("body")).to_have_css("color", "rgb(27, 31, 39)")
