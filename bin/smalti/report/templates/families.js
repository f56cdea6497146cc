// The pileup plots of a joint call, in every sample. It uses the functions of page.js.

/** Displays the plots of `row` below its table, or hides them if they are displayed. */
async function toggleMemberPileups(row) {
  const viewport = row.closest(".origin").querySelector(".member-pileups");
  const isExpanded = row.ariaExpanded !== "true";
  for (const otherRow of row.parentElement.querySelectorAll("[data-rank]")) {
    otherRow.ariaExpanded = String(isExpanded && otherRow === row);
  }
  if (!isExpanded) return viewport.replaceChildren();
  const source = row.closest(".panel").querySelector(".compressed-member-pileups");
  source.plotsByRank ??= decompressText(source.textContent).then(JSON.parse);
  const plots = (await source.plotsByRank)[row.dataset.rank];
  if (row.ariaExpanded !== "true") return;
  const images = plots.map(([sampleName, svg]) => {
    const image = document.createElement("img");
    image.alt = `The pileup of ${sampleName} at ${row.cells[0].textContent.trim()}`;
    showSvg(image, svg);
    return image;
  });
  images[0].addEventListener("load", () => {
    viewport.scrollLeft = source.dataset.siteX - viewport.clientWidth / 2;
  });
  viewport.replaceChildren(...images);
}

for (const row of document.querySelectorAll("#families tr[data-rank]")) {
  row.addEventListener("click", () => getSelection().isCollapsed && toggleMemberPileups(row));
  row.addEventListener("keydown", (event) => {
    const targetRow = getRowForKey(row, event.key);
    if (!targetRow?.dataset.rank) return;
    event.preventDefault();
    targetRow.focus();
    toggleMemberPileups(targetRow);
  });
}
