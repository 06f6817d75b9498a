"use strict";
const byId = (id) => document.getElementById(id);
const controls = ["gpu", "status", "search"].map(byId);
const [gpuChoice, statusChoice, search] = controls;
const form = byId("filters");
const PAGE_ROWS = Number(document.body.dataset.pageRows);
const GAPS = ["missing", "stub", "unknown", "gap", "broken"];

const isFor = (element, gpu) => !gpu || (element.dataset.sm ?? gpu).split(" ").includes(gpu);

class Row {
  #views = new Map();

  constructor(element) {
    this.element = element;
  }

  // Its text and statuses with one GPU chosen, or none. Read when a filter first needs them.
  on(gpu) {
    if (!this.#views.has(gpu)) {
      const [name, ...cells] = this.element.children;
      const reasons = cells.pop().children;
      const [own, why] = [cells, [...reasons]].map((all) =>
        all.filter((each) => isFor(each, gpu)).map((each) => each.textContent),
      );
      const text = [name.textContent, ...own, ...why].join(" ").toLowerCase();
      this.#views.set(gpu, { text, statuses: own });
    }
    return this.#views.get(gpu);
  }

  has(statuses, gpu) {
    return this.on(gpu).statuses.some((status) => statuses.includes(status));
  }
}

// A table shows only its first rows that match, since laying out thousands takes seconds.
class Listing {
  constructor(element) {
    this.element = element;
    this.body = element.querySelector("tbody");
    this.more = element.querySelector("button");
    const waiting = element.querySelector("template").content.querySelectorAll("tr");
    this.rows = [...this.body.rows, ...waiting].map((row) => new Row(row));
    this.more.addEventListener("click", () => this.show(2 * this.body.rows.length));
  }

  filter(gpu, statuses, words) {
    const rows = isFor(this.element.closest("section"), gpu) ? this.rows : [];
    this.matches = rows.filter(
      (row) =>
        words.every((word) => row.on(gpu).text.includes(word)) &&
        (!statuses || row.has(statuses, gpu)),
    );
    if (gpu) this.matches.sort((one, other) => other.has(GAPS, gpu) - one.has(GAPS, gpu));
    this.element.hidden = this.matches.length === 0;
    this.show(PAGE_ROWS);
    return this.matches.length;
  }

  show(count) {
    const shown = this.matches.slice(0, count).map((row) => row.element);
    const present = this.body.rows;
    if (shown.length !== present.length || shown.some((row, at) => row !== present[at])) {
      this.body.replaceChildren(...shown);
    }
    this.more.hidden = shown.length === this.matches.length;
    this.more.textContent = `Show more (${(this.matches.length - shown.length).toLocaleString("en")} left)`;
    showChosenGpu(this.body);
  }
}

const listings = Array.from(document.querySelectorAll(".listing"), (each) => new Listing(each));

function showChosenGpu(root) {
  for (const element of root.querySelectorAll("[data-sm]")) {
    element.toggleAttribute("hidden", !isFor(element, gpuChoice.value));
  }
}

function filter() {
  const gpu = gpuChoice.value;
  const statuses = statusChoice.value === "gaps" ? GAPS : statusChoice.value && [statusChoice.value];
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  let [matching, all] = [0, 0];
  for (const listing of listings) {
    matching += listing.filter(gpu, statuses, words);
    all += listing.rows.length;
  }
  showChosenGpu(document);
  document.body.classList.toggle("one-gpu", gpu !== "");
  for (const list of document.querySelectorAll(".answers")) list.hidden = list.dataset.choice !== gpu;
  byId("count").textContent = `${matching.toLocaleString("en")} of ${all.toLocaleString("en")} rows`;
  byId("nothing").hidden = matching > 0 || all === 0;
}

// The address holds the filters, so that Back, a reload and a shared link all show the same rows.
function restore() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const control of controls) {
    control.value = saved.get(control.id) ?? "";
    if (control.selectedIndex < 0) control.value = "";
  }
  filter();
}

function save() {
  const chosen = controls.filter((each) => each.value).map((each) => [each.id, each.value]);
  try {
    history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  } catch {
    // A sandboxed frame, such as a CI's viewer of artifacts, may not change its address.
  }
}

form.addEventListener("input", () => {
  filter();
  save();
});
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("pageshow", restore);
addEventListener("hashchange", restore);
form.hidden = listings.length === 0;
new ResizeObserver(() => {
  document.body.style.setProperty("--bar", `${form.offsetHeight}px`);
}).observe(form);
restore();

// Reads the rows ahead, a few at a time, so that the first key does not wait for them all.
const unread = listings.flatMap((listing) => listing.rows);
setTimeout(function readSome() {
  for (const row of unread.splice(0, 400)) row.on(gpuChoice.value);
  if (unread.length) setTimeout(readSome);
});
