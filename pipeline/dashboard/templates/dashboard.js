// The overview keeps itself up to date. Only the parts that changed are replaced, and focus stays where it was.
const stale = document.getElementById("stale");
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(part.id), focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
      if (next.isEqualNode(part)) continue;
      part.replaceWith(next);
      next.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
    }
    document.title = fresh.title;
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, 3000);
}
if (stale) setTimeout(refresh, 3000);

// Another pair or reason starts at its first page.
document.querySelector("form")?.addEventListener("change", ({ target }) => {
  if (target.name !== "page") target.form.elements.page.value = 1;
});
