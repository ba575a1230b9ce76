// Every page works without this file. It adds keys, live updates, and a few comforts in forms.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const TYPED_IN = "textarea, select, input:not([type=checkbox], [type=radio])";
const LEAST_WAIT_MS = 2000;

// A key clicks or focuses the element that names it in `data-key`.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches(TYPED_IN)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const element = all("[data-key]").find((each) => each.dataset.key === event.key.toLowerCase());
  if (!element) return;
  event.preventDefault();
  if (element.matches(TYPED_IN)) element.focus();
  else element.click();
});

// A second press, before the next item is on the screen, must not label or undo again.
let sent = false;
window.addEventListener("pageshow", () => (sent = false));
document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-once]")) return;
  if (sent) event.preventDefault();
  sent = true;
});

// `data-when="kind=scale"` shows a field only while its form has that value.
function showWhatApplies() {
  for (const element of all("[data-when]")) {
    const [name, value] = element.dataset.when.split("=");
    element.hidden = element.closest("form").elements[name].value !== value;
  }
}
showWhatApplies();

document.addEventListener("change", ({ target }) => {
  showWhatApplies();
  if (target.matches("[data-instant] select")) target.form.requestSubmit();
  if (target.matches("[data-remember]")) localStorage.setItem(target.name, target.value);
});
for (const input of all("[data-remember]")) input.value ||= localStorage.getItem(input.name) ?? "";

// Parts marked `data-live` are fetched again, less often the longer the server takes.
const served = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));
const isInUse = (part) => part.contains(document.activeElement) || part.querySelector(":checked");

async function refresh() {
  const began = performance.now();
  const response = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (response?.ok) {
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of all("[data-live]")) {
      const next = fresh.getElementById(part.id);
      if (!next || next.outerHTML === served.get(part.id) || isInUse(part)) continue;
      served.set(part.id, next.outerHTML);
      const wereOpen = all("details", part).map((details) => details.open);
      all("details", next).forEach((details, place) => (details.open = Boolean(wereOpen[place])));
      part.replaceWith(next);
    }
  }
  refreshAfter(Math.max(LEAST_WAIT_MS, 5 * (performance.now() - began)));
}

function refreshAfter(ms) {
  if (document.querySelector("[data-live]")) setTimeout(refresh, ms);
}
refreshAfter(LEAST_WAIT_MS);
