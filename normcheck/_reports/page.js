"use strict";

const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b) {
  if ("order" in a.dataset && "order" in b.dataset) return a.dataset.order - b.dataset.order;
  return collator.compare(a.textContent, b.textContent);
}

function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const column = title.cellIndex;
  const rows = [...body.rows];
  // Figures and verdicts start with the worst, names with A.
  const measured = "order" in rows[0].cells[column].dataset;
  const sorted = title.getAttribute("aria-sort");
  const descending = sorted ? sorted === "ascending" : measured;
  for (const other of title.parentNode.cells) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", descending ? "descending" : "ascending");
  rows.sort((a, b) => (descending ? -1 : 1) * compare(a.cells[column], b.cells[column]));
  body.replaceChildren();
  for (const row of rows) body.append(row);
}

function filterBy(box) {
  const words = box.value.toLowerCase().split(/\s+/);
  for (const row of box.parentNode.querySelector("tbody").rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

for (const title of document.querySelectorAll("th")) {
  title.addEventListener("click", () => sortBy(title));
}
for (const box of document.querySelectorAll("input")) {
  box.addEventListener("input", () => filterBy(box));
}
