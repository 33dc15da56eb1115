// A word under the pointer or in focus shows its tip, and lights up the words that it matches.
const tip = document.querySelector("main").appendChild(document.getElementById("tip"));
let explained;
function explain(word) {
  for (const lit of document.querySelectorAll(".match")) lit.classList.remove("match");
  document.querySelector("[aria-describedby=tip]")?.removeAttribute("aria-describedby");
  for (const id of word?.dataset.matches?.split(" ") ?? []) document.getElementById(id)?.classList.add("match");
  explained = word;
  tip.hidden = !word?.dataset.tip;
  if (tip.hidden) return;
  word.setAttribute("aria-describedby", "tip");
  tip.textContent = word.dataset.tip;
  // Above all the sentences where there is room, so that it hides none of the words to compare.
  const box = word.getBoundingClientRect(), room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const above = word.closest(".texts").getBoundingClientRect().top - tip.offsetHeight;
  const top = above > 0 ? above : Math.min(box.bottom + 6, innerHeight - tip.offsetHeight);
  tip.style.translate = `${Math.max(4, Math.min(box.left, room))}px ${top}px`;
}
// Not `mouseover`, which also fires when a key scrolls the page under a resting pointer.
for (const type of ["mousemove", "focusin"]) addEventListener(type, ({ target }) => {
  const word = target.closest?.("[data-tip], [data-matches]");
  if (word !== explained) explain(word);
});
addEventListener("focusout", () => explain(null));
addEventListener("keydown", event => event.key === "Escape" && explain(null));
addEventListener("scroll", () => explain(explained?.matches(":focus, :hover") ? explained : null));
