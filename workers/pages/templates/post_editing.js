// Only one page of rows is ever drawn, so that the browser's work doesn't grow with the file. Texts enter as text nodes.
const PAGE_ROWS = 10, PAGE_CHARACTERS = 3500, PRINTED_ROWS = 2000, SOURCE = 0, MT = 1;
const data = document.getElementById("data"), rows = [];
for (const block of data.querySelectorAll(".rows"))
  JSON.parse(block.text).forEach((row, at) => rows.push(Object.assign(row, { number: rows.length + 1, block, at })));
data.remove();
const form = document.querySelector("form"), list = document.getElementById("rows"), end = document.getElementById("end");
const FILTERS = new Map(Object.entries({
  work: row => row.work, major: row => row.major, clean: row => row.work === 0, untagged: row => row.error,
}));
const ORDERS = new Map(Object.entries({
  work: (a, b) => (b.work ?? -1) - (a.work ?? -1),
  score: (a, b) => (a.score ?? Infinity) - (b.score ?? Infinity) || 0,
}));
const MARKS = { o: ["word", "OK"], b: ["word bad", "BAD"], m: ["word bad major", "BAD, in a major error"] };
const nearWindow = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) if (isIntersecting && !target.firstChild) target.fill();
}, { rootMargin: "100px" });
let chosen, pages, page, visited;

function make(tag, attributes, ...children) {
  const made = ["svg", "line"].includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const name in attributes) if (attributes[name] != null) made.setAttribute(name, attributes[name]);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const ordinal = n => n + (n % 100 > 10 && n % 100 < 14 ? "th" : ["th", "st", "nd", "rd"][n % 10] ?? "th");
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, at) => first + at);

// A row's two sides. `pieces` has what precedes each word and the word, by turns, and then the rest of the text.
function unpacked(row) {
  const [languages, lengths, marks, gaps, flat, edits] = JSON.parse(row.block.nextSibling.text)[row.at];
  const sides = row.texts.map((text, side) => {
    const points = [...text], [lang, dir] = languages[side];
    let done = 0;
    const pieces = [...lengths[side], Infinity].map(length => points.slice(done, (done += length)).join(""));
    const words = pieces.filter((_, at) => at % 2);
    return { lang, dir, pieces, words, marks: marks[side], links: words.map(() => []), id: at => `w${row.number}-${side}-${at}` };
  });
  const links = range(0, flat.length / 2 - 1).map(at => ({ ends: flat.slice(2 * at, 2 * at + 2), id: `l${row.number}-${at}` }));
  for (const link of links) link.ends.forEach((word, side) => sides[side].links[word].push(link));
  return { sides, links, gaps, edits, gapId: at => `g${row.number}-${at}` };
}

function sentence({ sides, gaps, gapId }, side) {
  const { lang, dir, pieces, words, marks, links, id } = sides[side], other = sides[1 - side];
  const gap = at => side === MT && gaps.includes(at) && make("span", { class: "gap", id: gapId(at), role: "img", "aria-label": "words are missing here" });
  return make("p", { class: "sentence", lang, dir }, words.map((text, at) => {
    const [style, tag] = MARKS[marks[at]] ?? ["word"], partners = links[at].map(link => link.ends[1 - side]);
    const tip = [tag, ...partners.map(word => `aligned to \u2068${other.words[word]}\u2069`)].filter(Boolean).join(" · ");
    const matches = [...partners.map(other.id), ...links[at].map(link => link.id)].join(" ");
    const attributes = { class: style, id: id(at), tabindex: style === "word" ? null : 0, "data-tip": tip || null, "data-matches": matches || null };
    return [pieces[2 * at], gap(at), make("span", attributes, text)];
  }), gap(words.length), pieces.at(-1));
}

function advice({ sides, gapId }, [kind, ...rest]) {
  const gap = rest.pop(), [source, mt] = rest.map((runs, side) => runs.length && runs.map(([first, last, nth], at) => {
    const { lang, dir, pieces } = sides[side], text = pieces.slice(2 * first + 1, 2 * last + 2).join("");
    return [at && " … ", nth && `the ${ordinal(nth)} `, make("q", {}, make("bdi", { lang, dir }, text))];
  }));
  const what =
    kind === "insert" ? [source ? ["a translation of ", source] : "what is missing", gap === 0 ? " at the start" : mt && [" after ", mt]]
    : kind === "check" ? ["the translation of ", source, mt && [", now ", mt]]
    : [mt, source && [" with a better translation of ", source]];
  const words = side => rest[side].flatMap(([first, last]) => range(first, last).map(sides[side].id));
  const matches = [...words(SOURCE), ...(gap === null ? words(MT) : [gapId(gap)])].join(" ");
  return make("li", { tabindex: 0, "data-matches": matches }, make("b", {}, kind[0].toUpperCase() + kind.slice(1)), " ", what);
}

// The words run downwards, so that lines never cross text, however long the sentences or narrow the window.
// They are most of a row's elements, so they are drawn only once their place is near the window.
function ladder({ sides, links }) {
  const figure = make("figure", { class: "ladder", "aria-label": "Word alignment" });
  figure.style.setProperty("--words", Math.max(...sides.map(side => side.words.length)));
  figure.fill = () => {
    const [source, mt] = sides.map(({ lang, words, marks }) =>
      make("ol", { lang }, words.map((text, at) => make("li", {}, make("span", { class: MARKS[marks[at] ?? "o"][0] }, text)))));
    const lines = links.map(({ id, ends }) => {
      const [y1, y2] = ends.map((word, side) => ((word + 0.5) * 100) / sides[side].words.length);
      return make("line", { id, class: sides[MT].marks[ends[MT]] === "o" ? null : "bad", x2: 100, y1, y2 });
    });
    const drawing = make("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, lines);
    figure.append(...["Source", "", "MT"].map(text => make("span", { class: "faint" }, text)), source, drawing, mt);
    explain(explained);
  };
  nearWindow.observe(figure);
  return figure;
}

function article(row, withLadder) {
  const parts = unpacked(row), entry = (name, content) => [make("dt", {}, name), make("dd", {}, content)];
  const edits =
    !row.work ? make("li", { class: "faint" }, "None")
    : parts.edits.length ? parts.edits.map(edit => advice(parts, edit))
    : make("li", { tabindex: 0 }, make("b", {}, "Translate"), " the whole sentence: the MT is empty");
  const facts = [row.work && `${counted(row.work, "word")} to work on`, row.score != null && `score ${row.score.toFixed(2)}`, ...row.notes];
  const heading = make("h2", {}, make("a", { href: `#row=${row.number}` }, `Row ${row.line}`), " ",
    make("span", { class: "faint" }, facts.filter(Boolean).map((fact, at) => [at && " · ", make("bdi", {}, fact)])));
  const texts = make("dl", { class: "texts" }, entry("Source", sentence(parts, SOURCE)), entry("MT", sentence(parts, MT)),
    row.error ? entry("No tags", row.error) : entry("Edits", make("ul", { class: "edits" }, edits)));
  return make("article", { class: "card", id: `row-${row.number}` }, make("div", {}, heading, texts),
    withLadder && parts.links.length && ladder(parts));
}

function finder(text) {
  const [, line] = text.match(/^#(\d+)$/) ?? [];
  if (line) return row => row.line === Number(line);
  const forms = new Set(["NFC", "NFD"].map(form => text.normalize(form).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")));
  const pattern = new RegExp([...forms].join("|"), "iu"), holds = one => pattern.test(one);
  return row => row.texts.some(holds) || row.notes.some(holds);
}

// Picks and orders the rows as the form says, and cuts them into pages. Long rows make short pages.
function choose() {
  const { q, show, sort } = form.elements, text = q.value.trim();
  chosen = rows.filter(FILTERS.get(show.value) ?? Boolean).filter(text ? finder(text) : Boolean);
  if (sort.value) chosen.sort(ORDERS.get(sort.value));
  pages = [[]];
  let size = 0;
  for (const row of chosen) {
    if (pages.at(-1).length === PAGE_ROWS || size > PAGE_CHARACTERS) pages.push([]), (size = 0);
    pages.at(-1).push(row);
    size += row.texts[SOURCE].length + row.texts[MT].length;
  }
}

function draw(shown, withLadders) {
  const [first, last] = [shown[0], shown.at(-1)].map(row => (chosen.indexOf(row) + 1).toLocaleString("en"));
  const place = shown.length ? `${first} to ${last} of ${counted(chosen.length, "row")}` : "No row matches";
  for (const one of document.querySelectorAll(".place")) one.textContent = place;
  nearWindow.disconnect();
  list.replaceChildren(...shown.map(row => article(row, withLadders)));
  visited = null;
  explain(null);
}

function turnTo(number) {
  page = Math.max(0, Math.min(number, pages.length - 1));
  for (const button of document.querySelectorAll("[data-turn]")) button.ariaDisabled = !pages[page + Number(button.dataset.turn)];
  draw(pages[page], true);
}

// The address holds the form and the page, or else one row, which is then shown among its neighbours in the file.
function remember(asNew) {
  const state = [...new FormData(form), ["page", page && page + 1]].filter(([, value]) => value);
  history[asNew ? "pushState" : "replaceState"](null, "", `#${new URLSearchParams(state)}`);
}
function recall() {
  const state = new URLSearchParams(location.hash.slice(1)), row = rows[state.get("row") - 1];
  for (const control of form.querySelectorAll("[name]")) {
    control.value = state.get(control.name) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  choose();
  turnTo(row ? pages.findIndex(one => one.includes(row)) : (parseInt(state.get("page")) || 1) - 1);
  const linked = document.getElementById(`row-${row?.number}`);
  linked?.classList.add("linked");
  linked?.querySelector("a").focus({ preventScroll: true });
  linked?.scrollIntoView();
}

// Goes to the next edit (1) or the previous (-1), from the last place that had the focus, on whichever page it is.
function step(way) {
  const edits = () => [...list.querySelectorAll(".edits [tabindex]")];
  const side = way > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const ahead = one => (visited ? visited.compareDocumentPosition(one) & side : way > 0);
  let edit = edits().filter(ahead).at(way > 0 ? 0 : -1), to = page + way;
  while (pages[to] && !pages[to].some(row => row.work)) to += way;
  if (!edit && pages[to]) {
    turnTo(to);
    remember();
    edit = edits().at(way > 0 ? 0 : -1);
  }
  end.textContent = edit ? "" : `No ${way > 0 ? "later" : "earlier"} error`;
  edit?.closest(".texts").scrollIntoView({ block: "nearest" });
  edit?.focus();
}

list.addEventListener("focusin", event => (visited = event.target));
form.addEventListener("submit", event => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  if (!target.name) return;
  choose();
  turnTo(0);
  remember(target.name !== "q");
});
addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.step) step(Number(button.dataset.step));
  if (!button?.dataset.turn || button.ariaDisabled === "true") return;
  turnTo(page + Number(button.dataset.turn));
  remember(true);
  document.querySelector(`[data-turn="${button.dataset.turn}"]`).focus();
});
addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("[type=search]")) return;
  // On a keyboard without Latin letters, the key's place counts.
  const letter = /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() : event.code.replace("Key", "");
  if (letter === "N" || letter === "P") step(letter === "N" ? 1 : -1);
});
addEventListener("popstate", recall);
addEventListener("beforeprint", () => {
  const from = chosen.length > PRINTED_ROWS ? chosen.indexOf(pages[page][0]) : 0;
  draw(chosen.slice(from, from + PRINTED_ROWS), false);
});
addEventListener("afterprint", () => turnTo(page));
recall();
