// Plots, panels and sortable tables. User-supplied text is inserted only as text nodes.
"use strict";

// Printing does not wait for images, so the plots of this many panels are loaded in advance.
const MAX_PRELOADED_PANEL_COUNT = 100;

const naturalCollator = new Intl.Collator("en", { numeric: true });

/** Decodes the output of `compress_text` in compression.py. */
async function decompressText(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

/** Displays `svg` in an <img>, where it can neither run scripts nor load resources. */
function showSvg(image, svg) {
  image.src = URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
}

async function showPlots(panel) {
  const images = [...panel.querySelectorAll("img[data-compressed-svg]:not([src])")];
  await Promise.all(images.map(async (image) => showSvg(image, await decompressText(image.dataset.compressedSvg))));
}

async function preloadPlots() {
  await Promise.all([...document.querySelectorAll(".panel:not([hidden])")].map(showPlots));
  for (const panel of [...document.querySelectorAll(".panel[hidden]")].slice(0, MAX_PRELOADED_PANEL_COUNT)) {
    await showPlots(panel);
  }
}

function expandDetailsForPrinting() {
  const collapsedDetails = document.querySelectorAll("details:not([open])");
  const setOpen = (isOpen) => collapsedDetails.forEach((details) => details.toggleAttribute("open", isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
}

/** Returns a comparator by numeric or string key. Null keys sort last in both directions. */
function createComparator(getKey, isDescending) {
  return (left, right) => {
    const leftKey = getKey(left);
    const rightKey = getKey(right);
    if (leftKey === null || rightKey === null) return (leftKey === null) - (rightKey === null);
    const order = typeof leftKey === "string" ? naturalCollator.compare(leftKey, rightKey) : leftKey - rightKey;
    return isDescending ? -order : order;
  };
}

/** Makes `header` the sort column or reverses it, and returns whether it descends, as numbers do at first. */
function toggleSortDirection(header, isNumeric) {
  const isDescending = header.ariaSort ? header.ariaSort === "ascending" : isNumeric;
  for (const cell of header.parentElement.cells) cell.ariaSort = null;
  header.ariaSort = isDescending ? "descending" : "ascending";
  return isDescending;
}

function getSortKey({ dataset, textContent }) {
  if (!("sortValue" in dataset)) return textContent.trim();
  return dataset.sortValue ? Number(dataset.sortValue) : null;
}

function sortTable(header) {
  const body = header.closest("table").tBodies[0];
  const keysByRow = new Map([...body.rows].map((row) => [row, getSortKey(row.cells[header.cellIndex])]));
  const isNumeric = [...keysByRow.values()].some((key) => typeof key === "number");
  const comparator = createComparator((row) => keysByRow.get(row), toggleSortDirection(header, isNumeric));
  body.append(...[...keysByRow.keys()].sort(comparator));
}

/** Returns the row that a key selects while `row` has the focus, if any. */
function getRowForKey(row, key) {
  return { Enter: row, ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[key];
}

function selectPanel(selectedRow) {
  for (const row of selectedRow.parentElement.rows) row.ariaCurrent = String(row === selectedRow);
  selectedRow.closest("section").querySelectorAll(".panel").forEach((panel, index) => {
    panel.hidden = index !== Number(selectedRow.dataset.panelIndex);
    if (!panel.hidden) showPlots(panel);
  });
}

for (const tableHead of document.querySelectorAll(".sortable thead")) {
  tableHead.addEventListener("click", ({ target }) => {
    const header = target.closest("th");
    if (header) sortTable(header);
  });
}
for (const row of document.querySelectorAll(".overview tbody tr")) {
  row.addEventListener("click", () => selectPanel(row));
  row.addEventListener("keydown", (event) => {
    const targetRow = getRowForKey(row, event.key);
    if (!targetRow) return;
    event.preventDefault();
    targetRow.focus();
    selectPanel(targetRow);
  });
}
addEventListener("beforeprint", expandDetailsForPrinting);
preloadPlots();
