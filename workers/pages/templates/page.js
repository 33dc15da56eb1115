// A word under the pointer or in focus shows its tip, and lights up the words that it matches.
const tip = document.getElementById("tip");
function explain(word) {
  for (const lit of document.querySelectorAll(".match")) lit.classList.remove("match");
  document.querySelector("[aria-describedby=tip]")?.removeAttribute("aria-describedby");
  tip.hidden = !word;
  if (!word) return;
  for (const id of word.dataset.matches?.split(" ") ?? []) document.getElementById(id).classList.add("match");
  word.setAttribute("aria-describedby", "tip");
  tip.textContent = word.dataset.tip;
  // Above all the sentences where there is room, so that it hides none of the words to compare.
  const box = word.getBoundingClientRect(), room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const above = word.closest(".texts").getBoundingClientRect().top - tip.offsetHeight;
  const top = above > 0 ? above : Math.min(box.bottom + 6, innerHeight - tip.offsetHeight);
  tip.style.translate = `${Math.max(4, Math.min(box.left, room))}px ${top}px`;
}
for (const type of ["mouseover", "focusin"]) addEventListener(type, event => explain(event.target.closest?.("[data-tip]")));
addEventListener("focusout", () => explain(null));
addEventListener("keydown", event => event.key === "Escape" && explain(null));
addEventListener("scroll", () => explain(document.querySelector("[aria-describedby=tip]:is(:focus, :hover)")));
