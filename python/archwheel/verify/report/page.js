"use strict";
const [form, search, statusChoice, count] = ["filters", "search", "status", "count"].map((id) =>
  document.getElementById(id),
);
const rows = Array.from(document.querySelectorAll(".filtered tbody tr"), (element) => ({
  element,
  text: element.textContent.toLowerCase(),
  statuses: Array.from(element.querySelectorAll(".status"), (cell) => cell.textContent),
}));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const wanted = statusChoice.value.split(" ");
  let shown = 0;
  for (const { element, text, statuses } of rows) {
    const matches =
      words.every((word) => text.includes(word)) &&
      (!statusChoice.value || statuses.some((status) => wanted.includes(status)));
    element.hidden = !matches;
    shown += matches;
  }
  count.textContent = `${shown} of ${rows.length} rows`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = rows.length === 0;
filter();
