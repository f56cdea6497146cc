// The table of calls, which uses the functions of page.js. A call is identified by its index in the columns of
// `calls`, and only the current page of rows is in the DOM.

const PAGE_SIZE = 20;
// About 100 pages. Laying out more would stall the print dialog.
const MAX_PRINTED_ROW_COUNT = 5000;
const MAX_DISPLAYED_ALLELE_LENGTH = 12;
const MISSING_VALUE = "–";
const COMPLEMENT = { A: "T", C: "G", G: "C", T: "A" };
const INTERVAL_BAR_MAX_VAF = 0.5;
// Exceeds any contig's length, so that a contig rank and a position combine into one exact sort key.
const CONTIG_SORT_STRIDE = 2 ** 36;
// The `scroll-padding-top` of report.css, which clears the navigation bar.
const SCROLL_PADDING_PIXELS = 56;
const REGION_PATTERN = /^(?:chr)?(?<contig>.+):(?<start>[\d,]+)(?:-(?<end>[\d,]+))?$/;
// Such as 1-109263-g-a, chr1:109263:g:a, chr1:109263g>a or, without REF, chr1:109263:a.
const VARIANT_PATTERN = /^(?:chr)?(?<contig>.+)[:_-](?<start>\d[\d,]*)[:_-]?(?:(?<ref>[acgt]+)[:_>/-])?(?<alt>[acgt]+)$/;
// The columns that only the page uses.
const UNEXPORTED_COLUMNS = ["sample_index", "row_index", "has_pileup"];

const readEmbeddedJson = (id) => JSON.parse(document.getElementById(id).textContent);
const parsePosition = (digits) => Number(digits.replaceAll(",", ""));
const formatCount = (count) => count.toLocaleString("en");
const formatLogOdds = (logOdds) => `${logOdds > 0 ? "+" : ""}${formatDecimal(logOdds)}`;
const quoteShellArgument = (text) => (/^[\w:.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** Formats a VAF as `format_vaf` in formatting.py does. */
function formatVaf(vaf) {
  return vaf === null ? MISSING_VALUE : `${(100 * vaf).toFixed(vaf < 0.01 ? 2 : 1)}%`;
}

/** Abbreviates a long allele as `format_allele` in formatting.py does. */
function formatAllele(allele) {
  if (allele.length <= MAX_DISPLAYED_ALLELE_LENGTH) return allele;
  return `${allele.slice(0, MAX_DISPLAYED_ALLELE_LENGTH / 2)}…(${allele.length} bp)`;
}

/** Formats a TSV field. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe. */
function formatTsvField(value) {
  if (typeof value !== "string") return value ?? "";
  return value.replace(/[\t\r\n]/g, " ").replace(/^[=+@"-]/, "'$&");
}

function formatDecimal(value) {
  if (value === null) return MISSING_VALUE;
  return value > 0 && value < 0.1 ? value.toPrecision(1) : value.toFixed(1);
}

function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** The embedded calls, and the values that are derived from their columns. */
class CallSet {
  #compressedPileups = document.querySelectorAll(".compressed-pileups");
  #compressedFlanks = document.querySelectorAll(".compressed-flanks");
  #pileupCache = { sampleIndex: null };

  columns = readEmbeddedJson("call-columns");
  sampleNames = readEmbeddedJson("sample-names");
  contigRanks = new Map(
    [...new Set(this.columns.chrom)].sort(naturalCollator.compare).map((contig, rank) => [contig, rank]),
  );

  hasValues = (columnName) => this.columns[columnName].some((value) => value !== null);
  isPass = (index) => this.columns.filter[index] === "PASS";
  hasPileup = (index) => Boolean(this.columns.has_pileup[index]);
  getSampleName = (index) => this.sampleNames[this.columns.sample_index[index]];
  formatLocus = (index) => `${this.columns.chrom[index]}:${this.columns.pos[index]}`;
  formatChange = (index) => `${this.columns.ref[index]}>${this.columns.alt[index]}`;
  getVaf = (index) => (this.columns.depth[index] ? this.columns.alt_count[index] / this.columns.depth[index] : null);

  /** Returns the values of the Type filter that select the call. An SNV's is on the strand where REF is C or T. */
  getVariantTypes(index) {
    const ref = this.columns.ref[index];
    const alt = this.columns.alt[index];
    if (!/^[ACGT]+$/.test(ref + alt)) return [];
    if (ref.length !== alt.length) return ["Indel", ref.length < alt.length ? "Insertion" : "Deletion"];
    if (ref.length > 1) return ["MNV"];
    return ["SNV", "CT".includes(ref) ? `${ref}>${alt}` : `${COMPLEMENT[ref]}>${COMPLEMENT[alt]}`];
  }

  /** Resolves to a TSV of the calls at `indexes`, with their flanking sequences. */
  async formatTsv(indexes) {
    const { sample_index: sampleIndexes, row_index: rowIndexes } = this.columns;
    const flanksBySample = new Map();
    for (const sampleIndex of new Set(indexes.map((index) => sampleIndexes[index]))) {
      flanksBySample.set(sampleIndex, JSON.parse(await decompressText(this.#compressedFlanks[sampleIndex].textContent)));
    }
    const columnNames = Object.keys(this.columns).filter((name) => !UNEXPORTED_COLUMNS.includes(name));
    const rows = indexes.map((index) => [
      this.getSampleName(index),
      ...columnNames.map((name) => this.columns[name][index]),
      ...(flanksBySample.get(sampleIndexes[index])[rowIndexes[index]] ?? [null, null]),
    ]);
    const header = ["sample", ...columnNames, "left_flank", "right_flank"];
    return [header, ...rows].map((row) => `${row.map(formatTsvField).join("\t")}\n`).join("");
  }

  /** Resolves to the call's pileup plot as SVG. Only one sample's plots are kept decompressed. */
  async loadPileupSvg(index) {
    const sampleIndex = this.columns.sample_index[index];
    if (this.#pileupCache.sampleIndex !== sampleIndex) {
      const svgByRow = decompressText(this.#compressedPileups[sampleIndex].textContent).then(JSON.parse);
      this.#pileupCache = { sampleIndex, svgByRow };
    }
    return (await this.#pileupCache.svgByRow)[this.columns.row_index[index]];
  }
}

/** Returns a predicate on call indexes for one lower-case search term: a variant, region, contig or substring. */
function createSearchPredicate(calls, term) {
  const { chrom, pos, ref, alt, gene, region, consequence, hgvs_c: hgvsC, hgvs_p: hgvsP, filter, reason } = calls.columns;
  const query = (term.match(REGION_PATTERN) ?? term.match(VARIANT_PATTERN))?.groups;
  const start = query && parsePosition(query.start);
  const end = query && parsePosition(query.end ?? query.start);
  const isAtLocus = (index) =>
    pos[index] >= start &&
    pos[index] <= end &&
    chrom[index].toLowerCase().replace(/^chr/, "") === query.contig &&
    (!query.ref || ref[index].toLowerCase() === query.ref) &&
    (!query.alt || alt[index].toLowerCase() === query.alt);
  // A sample's name, such as donor_1_a, may resemble a variant.
  if (query && !calls.sampleNames.some((name) => name.toLowerCase().includes(term))) return isAtLocus;
  // A contig name requires an exact match, so that chr1 does not select chr10.
  if ([...calls.contigRanks.keys()].some((contig) => contig.toLowerCase() === term)) {
    return (index) => chrom[index].toLowerCase() === term;
  }
  return (index) =>
    [
      calls.getSampleName(index),
      calls.formatLocus(index),
      calls.formatChange(index),
      gene[index],
      region[index],
      consequence[index],
      hgvsC[index],
      hgvsP[index],
      filter[index],
      reason[index],
    ].some((text) => text?.toLowerCase().includes(term));
}

/** Returns a predicate on call indexes for each filter that is set, other than Records. */
function createFilterPredicates(calls, { sample, variantType, minVaf, maxVaf, minQual, search }) {
  const { sample_index: sampleIndexes, qual: quals } = calls.columns;
  const searchTerms = search.toLowerCase().split(/\s+/).filter(Boolean);
  // The limits apply to the rounded VAF, so that a minimum of 14 keeps a row that displays 14.0%.
  const getDisplayedPercent = (index) => parseFloat(formatVaf(calls.getVaf(index)));
  return [
    sample && ((index) => sampleIndexes[index] === Number(sample)),
    variantType && ((index) => calls.getVariantTypes(index).includes(variantType)),
    minVaf && ((index) => getDisplayedPercent(index) >= Number(minVaf)),
    maxVaf && ((index) => getDisplayedPercent(index) <= Number(maxVaf)),
    minQual && ((index) => quals[index] >= Number(minQual)),
    ...searchTerms.map((term) => createSearchPredicate(calls, term)),
  ].filter(Boolean);
}

function renderVaf(calls, index) {
  const { columns } = calls;
  const bar = createElement("span", "interval");
  for (const [property, vafs] of [["--lower", columns.af_lo], ["--estimate", columns.af], ["--upper", columns.af_hi]]) {
    bar.style.setProperty(property, `${100 * Math.min(vafs[index] / INTERVAL_BAR_MAX_VAF, 1)}%`);
  }
  return createElement("span", "", formatVaf(calls.getVaf(index)), bar);
}

function renderFilter(calls, index) {
  const { filter, reason } = calls.columns;
  const badge = createElement("span", calls.isPass(index) ? "badge success" : "badge", filter[index].replaceAll(";", " "));
  return createElement("span", "", badge, reason[index] ? createElement("small", "", ` ${formatTerm(reason[index])}`) : "");
}

const formatTerm = (term) => term.replace(/_variant$/, "").replace("_prime", "′").replaceAll("_", " ");

/** Formats the most severe term, with the protein change if it is known and else the DNA change. */
function formatConsequence({ columns }, index) {
  if (columns.consequence[index] === null) return MISSING_VALUE;
  const proteinChange = columns.hgvs_p[index];
  const change = proteinChange && proteinChange !== "p.?" ? proteinChange : columns.hgvs_c[index];
  return `${formatTerm(columns.consequence[index].split("&")[0])} ${change}`;
}

/** Defines the table's columns. A cell displays `render(index)` if it is defined, or else `getKey(index)`. */
function defineTableColumns(calls) {
  const { columns } = calls;
  const createGetter = (columnName) => (index) => columns[columnName][index];
  return [
    { label: "", render: (index) => createElement("span", calls.hasPileup(index) ? "pileup-icon" : "") },
    calls.sampleNames.length > 1 && { label: "Sample", isText: true, wraps: true, getKey: calls.getSampleName },
    {
      label: "Position",
      isText: true,
      getKey: (index) => calls.contigRanks.get(columns.chrom[index]) * CONTIG_SORT_STRIDE + columns.pos[index],
      render: calls.formatLocus,
    },
    {
      label: "Change",
      isText: true,
      getKey: calls.formatChange,
      render: (index) => `${formatAllele(columns.ref[index])}>${formatAllele(columns.alt[index])}`,
    },
    { label: "Context", isText: true, getKey: createGetter("context") },
    calls.hasValues("gene") && { label: "Gene", isText: true, wraps: true, getKey: createGetter("gene") },
    calls.hasValues("consequence") && {
      label: "Consequence",
      tooltip: "The most severe effect on the preferred transcript, and its HGVS description",
      isText: true,
      wraps: true,
      getKey: createGetter("consequence"),
      render: (index) => formatConsequence(calls, index),
    },
    {
      label: "VAF",
      tooltip: "The variant allele fraction and its 95% interval, on a scale of 0 to 50%",
      getKey: createGetter("af"),
      render: (index) => renderVaf(calls, index),
    },
    { label: "ALT fragments", tooltip: "High-quality fragments with the ALT allele", getKey: createGetter("alt_count") },
    { label: "Depth", tooltip: "All high-quality fragments", getKey: createGetter("depth") },
    calls.hasValues("unrelated_carriers") && {
      label: "Others",
      tooltip: "Unrelated individuals in whom the same allele passed; a true mosaic variant has none",
      getKey: createGetter("unrelated_carriers"),
      render: (index) => {
        const carrierCount = columns.unrelated_carriers[index];
        return carrierCount ? createElement("span", "badge warning", carrierCount) : carrierCount;
      },
    },
    {
      label: "QUAL",
      tooltip: "The Phred-scaled probability that this is not a mosaic variant",
      getKey: createGetter("qual"),
      render: (index) => formatDecimal(columns.qual[index]),
    },
    {
      label: "Filter",
      isText: true,
      wraps: true,
      getKey: createGetter("filter"),
      render: (index) => renderFilter(calls, index),
    },
  ].filter(Boolean);
}

function renderEvidence(calls, index) {
  const { columns } = calls;
  const variantType = calls.getVariantTypes(index).findLast((type) => !type.includes(">"));
  const formatIfPresent = (columnName, format = String) =>
    columns[columnName][index] !== null && format(columns[columnName][index]);
  const formatInterval = (lowerBound) => `${formatVaf(lowerBound)} to ${formatVaf(columns.af_hi[index])}`;
  const repeatTypes = ["homopolymer", "dinucleotide"].filter((columnName) => columns[columnName][index]);
  const metrics = [
    [variantType ?? "Change", calls.formatChange(index)],
    ["Class", columns.class[index].replace("_", " ")],
    ["VAF", formatIfPresent("af_lo", formatInterval), "95% interval"],
    ["Count model", formatIfPresent("count_odds", formatLogOdds), "log10 odds of a mosaic variant"],
    ["Network", formatIfPresent("network_odds", formatLogOdds), "log10 odds of a true variant"],
    ["Haplotypes", formatIfPresent("haplotypes"), "3 supports a mosaic variant"],
    ["Prior rate", formatIfPresent("rate", (rate) => `${rate}×`), "the genome-wide mean"],
    ["Population", formatIfPresent("population_af"), "allele frequency"],
    ["Gene region", formatIfPresent("region")],
    ["Consequence", formatIfPresent("consequence", (terms) => terms.split("&").map(formatTerm).join(", "))],
    ["Transcript", formatIfPresent("transcript"), columns.transcript_gene[index]],
    ["DNA change", formatIfPresent("hgvs_c")],
    ["Protein change", formatIfPresent("hgvs_p")],
    ["Adjacent repeat", repeatTypes.join(", ")],
    ["Unrelated individuals", formatIfPresent("unrelated_with_reads"), "with enough ALT fragments to explain this call"],
  ];
  const renderMetric = ([label, value, note = ""]) =>
    createElement("div", "", createElement("dt", "", label), createElement("dd", "", value, createElement("small", "", note)));
  return createElement("dl", "metrics", ...metrics.filter(([, value]) => value).map(renderMetric));
}

/** Renders the pileup plot, scrolled to its variant, which is `siteX` pixels from the left edge of the SVG. */
function renderPileup(calls, index, siteX) {
  if (!calls.hasPileup(index)) {
    const site = quoteShellArgument(`${calls.formatLocus(index)}:${calls.columns.ref[index]}:${calls.columns.alt[index]}`);
    const command = createElement("code", "", `smalti-mosaic draw READS --fasta REF --site ${site} --out site.png`);
    return createElement("p", "caption", "The report has no pileup plot of this record. To create one: ", command);
  }
  const image = createElement("img");
  image.alt = `The pileup of ${calls.getSampleName(index)} at ${calls.formatLocus(index)}`;
  const viewport = createElement("div", "scroll-x pileup", image);
  viewport.centerVariant = () => {
    viewport.scrollLeft = (siteX * image.width) / image.naturalWidth - viewport.clientWidth / 2;
  };
  image.addEventListener("load", viewport.centerVariant);
  calls.loadPileupSvg(index).then((svg) => showSvg(image, svg));
  return viewport;
}

/** The table's state (sort order, filters, page and expanded row) and its event handlers. */
class CallTable {
  #calls = new CallSet();
  #tableColumns = defineTableColumns(this.#calls);
  #filterDescriptions = readEmbeddedJson("filter-descriptions");
  #reasonDescriptions = readEmbeddedJson("reason-descriptions");
  #sortedIndexes;
  #matchingIndexes = [];
  #pageIndex = 0;
  #expandedIndex = null;
  // Reused by later renders, since printing does not wait for a new pileup plot to load.
  #detailRow = null;
  #section;
  #form;
  #body;

  constructor(section) {
    this.#section = section;
    this.#form = section.querySelector("form");
    this.#body = section.querySelector("tbody");
    const quals = this.#calls.columns.qual;
    this.#sortedIndexes = [...quals.keys()].sort(createComparator((index) => quals[index], true));
    section.querySelector("thead tr").append(...this.#tableColumns.map((column) => this.#renderHeader(column)));
    this.#addEventListeners();
  }

  /** Resets the filters to one sample, or to all if `sampleIndex` is null, and expands the first plotted call. */
  showSample(sampleIndex) {
    const calls = this.#calls;
    const indexes = this.#sortedIndexes.filter(
      (index) => sampleIndex === null || calls.columns.sample_index[index] === sampleIndex,
    );
    // Without PASS calls, the top filtered records are displayed instead.
    const hasPassCalls = indexes.some(calls.isPass);
    this.#form.reset();
    this.#form.elements.sample.value = sampleIndex ?? "";
    this.#form.elements.records.value = hasPassCalls ? "pass" : "all";
    this.#expandedIndex = indexes.find((index) => calls.hasPileup(index) && (calls.isPass(index) || !hasPassCalls)) ?? null;
    this.#applyFilters();
  }

  /** Scrolls to the table, and moves the keyboard focus to its first row, or to the search field if it is empty. */
  focus() {
    this.#section.scrollIntoView();
    (this.#body.querySelector("tr[tabindex]") ?? this.#form.elements.search).focus({ preventScroll: true });
  }

  #addEventListeners() {
    this.#form.addEventListener("input", () => this.#applyFilters());
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    this.#body.addEventListener("click", ({ target }) => {
      const row = target.closest("tr[tabindex]");
      // Selecting text, to copy a position, does not toggle the row.
      if (row && getSelection().isCollapsed) this.#toggleRow(row.callIndex, row.getBoundingClientRect().top);
    });
    this.#body.addEventListener("keydown", (event) => {
      if (event.target.callIndex === undefined) return;
      const step = { Enter: 0, ArrowDown: 1, ArrowUp: -1 }[event.key];
      const index = this.#matchingIndexes[this.#matchingIndexes.indexOf(event.target.callIndex) + step];
      if (index === undefined) return;
      event.preventDefault();
      if (step) this.#expandedIndex = null;
      this.#toggleRow(index, step ? SCROLL_PADDING_PIXELS : event.target.getBoundingClientRect().top);
    });
    for (const [name, step] of [["previous", -1], ["next", 1]]) {
      this.#getPagerButton(name).addEventListener("click", ({ target }) => {
        this.#pageIndex += step;
        this.#renderPage();
        this.#section.scrollIntoView();
        if (target.disabled) this.focus();
      });
    }
    this.#getPagerButton("export").addEventListener("click", () => this.#exportRows());
    addEventListener("beforeprint", () => this.#renderRows(0, MAX_PRINTED_ROW_COUNT));
    addEventListener("afterprint", () => this.#renderPage());
  }

  #getPagerButton(name) {
    return this.#section.querySelector(`.pager [name=${name}]`);
  }

  async #exportRows() {
    const blob = new Blob([await this.#calls.formatTsv(this.#matchingIndexes)], { type: "text/tab-separated-values" });
    Object.assign(createElement("a"), { href: URL.createObjectURL(blob), download: "selected_calls.tsv" }).click();
  }

  #applyFilters() {
    const filters = Object.fromEntries(new FormData(this.#form));
    const predicates = createFilterPredicates(this.#calls, filters);
    const allMatches = this.#sortedIndexes.filter((index) => predicates.every((predicate) => predicate(index)));
    const isSelectedRecord = { pass: this.#calls.isPass, pileup: this.#calls.hasPileup }[filters.records];
    const selectedMatches = isSelectedRecord ? allMatches.filter(isSelectedRecord) : allMatches;
    const otherMatchCount = filters.search.trim() ? allMatches.length - selectedMatches.length : 0;
    // A search that only the other records match displays them, so that a filtered variant is found.
    this.#matchingIndexes = otherMatchCount && !selectedMatches.length ? allMatches : selectedMatches;
    const recordsLabel = this.#form.elements.records.selectedOptions[0].text;
    const notice = this.#section.querySelector(".notice");
    notice.hidden = !otherMatchCount;
    notice.textContent = selectedMatches.length
      ? `“Records: ${recordsLabel}” hides ${formatCount(otherMatchCount)} more that match.`
      : `Nothing under “Records: ${recordsLabel}” matches, so the other matching records are displayed.`;
    this.#pageIndex = 0;
    this.#renderPage();
  }

  /** Expands or collapses a call, and scrolls its row to `viewportTop`, since a row above it may collapse. */
  #toggleRow(index, viewportTop) {
    this.#expandedIndex = index === this.#expandedIndex ? null : index;
    this.#pageIndex = Math.floor(this.#matchingIndexes.indexOf(index) / PAGE_SIZE);
    this.#renderPage();
    const row = [...this.#body.rows].find(({ callIndex }) => callIndex === index);
    row.focus({ preventScroll: true });
    scrollBy(0, row.getBoundingClientRect().top - viewportTop);
  }

  #renderHeader({ label, tooltip = "", isText, getKey }) {
    const header = createElement("th", isText && "text", label && createElement("button", "", label));
    Object.assign(header, { scope: "col", title: tooltip, ariaSort: label === "QUAL" ? "descending" : null });
    if (getKey) {
      header.addEventListener("click", () => {
        this.#sortedIndexes.sort(createComparator(getKey, toggleSortDirection(header, !isText)));
        this.#applyFilters();
      });
    }
    return header;
  }

  #renderFullWidthRow(className, ...children) {
    const cell = createElement("td", "", ...children);
    cell.colSpan = this.#tableColumns.length;
    return createElement("tr", className, cell);
  }

  /** Returns the call's row, followed by a detail row if the call is expanded. */
  #renderCallRows(index) {
    const isExpanded = index === this.#expandedIndex;
    const cells = this.#tableColumns.map(({ isText, wraps, render, getKey }) =>
      createElement("td", wraps ? "text wrap" : isText && "text", (render ?? getKey)(index) ?? MISSING_VALUE),
    );
    const row = createElement("tr", "", ...cells);
    Object.assign(row, { tabIndex: 0, ariaExpanded: String(isExpanded), callIndex: index });
    if (!isExpanded) return [row];
    if (this.#detailRow?.expandedIndex !== index) this.#detailRow = this.#renderDetailRow(index);
    return [row, this.#detailRow];
  }

  #renderDetailRow(index) {
    const { filter, reason } = this.#calls.columns;
    const explanations = [
      ...filter[index].split(";").map((name) => [name, this.#filterDescriptions[name]]),
      [reason[index], this.#reasonDescriptions[reason[index]]],
    ];
    const paragraphs = explanations
      .filter(([, description]) => description)
      .map(([name, description]) => createElement("p", "", createElement("b", "", name), `: ${description}.`));
    const pileup = renderPileup(this.#calls, index, Number(this.#section.dataset.pileupSiteX));
    const content = createElement("div", "pinned", renderEvidence(this.#calls, index), ...paragraphs, pileup);
    return Object.assign(this.#renderFullWidthRow("detail", content), { expandedIndex: index });
  }

  #renderPage() {
    this.#renderRows(this.#pageIndex * PAGE_SIZE, PAGE_SIZE);
  }

  #renderRows(start, maxRowCount) {
    const matchCount = this.#matchingIndexes.length;
    const end = Math.min(start + maxRowCount, matchCount);
    const rows = this.#matchingIndexes.slice(start, end).flatMap((index) => this.#renderCallRows(index));
    const emptyMessage = createElement("div", "pinned", this.#section.dataset.emptyMessage);
    this.#body.replaceChildren(...(matchCount ? rows : [this.#renderFullWidthRow("empty", emptyMessage)]));
    // Reattaching an element resets its scroll position.
    this.#body.querySelector(".pileup")?.centerVariant();
    const range = matchCount ? `${formatCount(start + 1)} to ${formatCount(end)} of ` : "";
    this.#section.querySelector("output").value = range + formatCount(matchCount);
    this.#getPagerButton("previous").disabled = start === 0;
    this.#getPagerButton("next").disabled = end === matchCount;
    this.#getPagerButton("export").disabled = matchCount === 0;
  }
}

const callSection = document.getElementById("calls");
if (callSection) {
  const callTable = new CallTable(callSection);
  callTable.showSample(null);
  document.querySelectorAll(".show-calls").forEach((button, sampleIndex) =>
    button.addEventListener("click", () => {
      callTable.showSample(sampleIndex);
      callTable.focus();
    }),
  );
}
