// Makes a node like its fresh copy by changing it in place, so that the focus, a selection and typed text all stay.
// Children are paired by their id, or else in order.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!node.attributes) return void (node.data = fresh.data);
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  const key = one => one.id || one.nodeName, spare = Map.groupBy(node.childNodes, key);
  const pairs = [...fresh.childNodes].map(child => [spare.get(key(child))?.shift(), child]);
  for (const left of [...spare.values()].flat()) left.remove();
  let place = node.firstChild;
  for (const [old, child] of pairs) {
    // A text gives way, since an element that is moved loses the focus.
    while (old && place !== old && !place.attributes) node.append((place = place.nextSibling).previousSibling);
    if (old === place) place = place.nextSibling;
    else node.insertBefore(old ?? child, place);
    if (old) update(old, child);
  }
}

const stale = document.getElementById("stale");
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(60000) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) update(part, fresh.getElementById(part.id));
    document.title = fresh.title;
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, 3000);
}
if (stale) setTimeout(refresh, 3000);

// After Back, a browser shows what was last typed, over the rows of what was asked before.
addEventListener("pageshow", ({ persisted }) => persisted && [...document.forms].forEach(form => form.reset()));
// The address gets only what is filled in.
addEventListener("formdata", ({ formData }) => [...formData].forEach(([name, value]) => value || formData.delete(name)), true);
