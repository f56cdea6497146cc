"""Count tables: sites and mutations by folded context, and their file formats.

A *context index* is a flat index into (focal base, node), and a *mutation index* is a flat index into
(focal base, node, new base).
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.genome.bases import BASE_SYMBOLS, G
from smalti.io.tables import FileFormat, is_delimited, write_tsv
from smalti.rates.attachments import read_attachments, write_with_attachments
from smalti.rates.columns import (
    build_string_column,
    parse_context_column,
    parse_numeric_column,
    read_context_table,
)
from smalti.rates.contexts import count_nodes, encode_nodes, get_focal_index, infer_level, list_contexts
from smalti.rates.covariates.strata import StratumCounts
from smalti.rates.indels import IndelCounts

COUNTS_FORMAT = FileFormat("counts", 2)
"""Version 2 adds attachments."""

FREQUENCY_BIN_COUNT = 100
"""Equal-width bins of derived allele frequency in a spectrum. Stored tables depend on this value."""

MAX_SITE_COUNT = 10**12
"""The largest count in one field: far above any genome's size, and exact in a float64."""

_CELLS_PER_CONTEXT = 4 * FREQUENCY_BIN_COUNT
_MUTATION_COLUMNS = tuple(f"n_{base}" for base in BASE_SYMBOLS[:4])
_COLUMNS = ("context", "n_sites", *_MUTATION_COLUMNS)
_BAYMER_ENTRY_FIELDS = ("nA", "nC", "nG", "nT", "n_sites", "ref_index", "focal_index")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrequencySpectrum:
    """A sparse matrix of mutation counts by mutation index and bin of derived allele frequency."""

    cells: NDArray[np.int64]
    """The sorted flat indexes of the non-zero cells: `FREQUENCY_BIN_COUNT * mutation index + bin`."""
    counts: NDArray[np.int64]

    @classmethod
    def from_cells(cls, cell_chunks: Sequence[NDArray[np.int64]]) -> "FrequencySpectrum":
        """Build a spectrum from arrays that hold the cell of each mutation."""
        return cls(*np.unique(np.concatenate([np.empty(0, np.int64), *cell_chunks]), return_counts=True))

    def __add__(self, other: "FrequencySpectrum") -> "FrequencySpectrum":
        return FrequencySpectrum(*sum_sparse_counts([self.cells, other.cells], [self.counts, other.counts]))


@dataclass(frozen=True)
class CountTable:
    """Site and mutation counts of every context of one length."""

    sites: NDArray[np.int64]
    """(focal base, node). Mutated sites are included."""
    mutations: NDArray[Any]
    """(focal base, node, new base). A multiallelic site counts once for each of its alleles.

    Observed counts are int64. A model can also be fitted to expected counts, which are float64.
    """
    spectrum: FrequencySpectrum | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    strata: StratumCounts | None = None
    """The same sites and mutations by covariate."""
    indels: IndelCounts | None = None

    @classmethod
    def zeros(cls, k: int) -> "CountTable":
        """Create a table of `k`-mers with no sites."""
        shape = (2, count_nodes(k))
        return cls(np.zeros(shape, np.int64), np.zeros((*shape, 4), np.int64))

    @property
    def k(self) -> int:
        """The context length."""
        return infer_level(self.sites.shape[1])

    def __add__(self, other: "CountTable") -> "CountTable":
        """Add the counts of other positions or individuals, by the same covariates. Provenance is dropped."""
        spectrum = self.spectrum + other.spectrum if self.spectrum and other.spectrum else None
        strata = self.strata + other.strata if self.strata and other.strata else None
        indels = self.indels + other.indels if self.indels and other.indels else None
        sites = self.sites + other.sites
        return CountTable(sites, self.mutations + other.mutations, spectrum, strata=strata, indels=indels)

    def compute_digest(self) -> str:
        """Compute the SHA-256 digest of the site and mutation counts."""
        return hashlib.sha256(self.sites.tobytes() + self.mutations.tobytes()).hexdigest()

    def aggregate_to_level(self, level: int) -> "CountTable":
        """Sum the counts into contexts of `level` bases, which must not exceed `k`, without strata."""
        if level == self.k:
            return self
        sites = self.sites.reshape(2, count_nodes(level), -1).sum(axis=2)
        mutations = self.mutations.reshape(2, count_nodes(level), -1, 4).sum(axis=2)
        return replace(self, sites=sites, mutations=mutations, spectrum=None, strata=None)

    def to_table(self) -> pa.Table:
        """Convert to an Arrow table with one row per context, in alphabetical order."""
        sequences, refs, nodes = list_contexts(self.k)
        columns = [build_string_column(sequences), self.sites[refs, nodes], *self.mutations[refs, nodes].T]
        table = pa.table(dict(zip(_COLUMNS, columns, strict=True)))
        if self.spectrum is None:
            return table
        row_by_context = np.argsort(refs.astype(np.int64) * count_nodes(self.k) + nodes)
        context_indexes, cells_in_row = np.divmod(self.spectrum.cells, _CELLS_PER_CONTEXT)
        cell_rows = row_by_context[context_indexes]
        order = np.argsort(cell_rows, kind="stable")
        offsets = np.r_[0, np.bincount(cell_rows, minlength=len(table)).cumsum()]
        for name, values in (("spectrum_cell", cells_in_row), ("spectrum_count", self.spectrum.counts)):
            table = table.append_column(name, pa.LargeListArray.from_arrays(offsets, values[order]))
        return table


def sum_sparse_counts[Key: np.integer](
    key_chunks: Sequence[NDArray[Key]], count_chunks: Sequence[NDArray[np.int64]]
) -> tuple[NDArray[Key], NDArray[np.int64]]:
    """Return the sorted distinct keys of several sparse vectors, and the total count of each key."""
    keys, key_indexes = np.unique(np.concatenate(key_chunks), return_inverse=True)
    return keys, np.bincount(key_indexes, np.concatenate(count_chunks)).astype(np.int64)


def write_counts(counts: CountTable, path: Source) -> None:
    """Write Parquet, or TSV if the suffix of `path` is `.tsv`, which has the contexts' counts only."""
    parts = {"strata": counts.strata, "indel_counts": counts.indels}
    attachments = {name: part.to_arrays() for name, part in parts.items() if part}
    if not is_delimited(path):
        write_with_attachments(counts.to_table(), path, COUNTS_FORMAT, counts.provenance, attachments)
        return
    if attachments:
        logger.info("%s has each context's SNVs only; covariates and indels need Parquet", path)
    write_tsv(replace(counts, spectrum=None).to_table(), path)


def read_counts(path: Source) -> CountTable:
    """Read a count table from Parquet, delimited text or Baymer's count JSON.

    Rows may be in any order, absent contexts have no sites, and contexts of odd length may be unfolded.
    """
    provenance: dict[str, Any] = {}
    if Path(path).suffix.lower() == ".json":
        limits.CONTEXT_TABLE_SIZE.check_file_size(path)
        table = _read_baymer_json(path)
    else:
        table, provenance = read_context_table(path, COUNTS_FORMAT, _COLUMNS)
    contexts = parse_context_column(path, table["context"])
    sites = _parse_count_column(path, table, "n_sites")
    mutations = np.column_stack([_parse_count_column(path, table, name) for name in _MUTATION_COLUMNS])
    _validate_rows(path, table, contexts, sites, mutations)

    k = contexts.shape[1]
    is_unfolded = contexts[:, get_focal_index(k)] >= G
    contexts[is_unfolded] = 3 - contexts[is_unfolded, ::-1]
    mutations[is_unfolded] = mutations[is_unfolded, ::-1]
    refs = contexts[:, get_focal_index(k)].astype(np.int64)
    nodes = encode_nodes(contexts)
    counts = CountTable.zeros(k)
    np.add.at(counts.sites, (refs, nodes), sites)
    np.add.at(counts.mutations, (refs, nodes), mutations)
    has_spectrum = "spectrum_cell" in table.column_names
    spectrum = _parse_spectrum(table, refs * count_nodes(k) + nodes) if has_spectrum else None
    attachments = read_attachments(path)
    strata = StratumCounts.from_arrays(attachments["strata"]) if "strata" in attachments else None
    indels = IndelCounts(**attachments["indel_counts"]) if "indel_counts" in attachments else None
    return replace(counts, spectrum=spectrum, provenance=provenance, strata=strata, indels=indels)


def _read_baymer_json(path: Source) -> pa.Table:
    with translate_read_errors(path, "JSON"):
        entries = json.loads(Path(path).read_text(encoding="utf-8-sig"))
    is_well_formed = isinstance(entries, dict) and all(
        isinstance(entry, list) and len(entry) == len(_BAYMER_ENTRY_FIELDS) for entry in entries.values()
    )
    if not is_well_formed:
        raise InputError(path, f"expected {{context: [{', '.join(_BAYMER_ENTRY_FIELDS)}]}}")
    rows = []
    for context, (*mutation_counts, site_count, stored_ref, stored_focal_index) in entries.items():
        focal_index = get_focal_index(len(context))
        ref = BASE_SYMBOLS.find(context[focal_index : focal_index + 1].upper(), 0, 4)
        if (stored_ref, stored_focal_index) != (ref, focal_index):
            raise InputError(
                path,
                f"context {context}: expected ref_index {ref} and focal_index {focal_index} (a central focal "
                f"base), found {stored_ref} and {stored_focal_index}",
            )
        # Baymer stores the unmutated sites under the focal base.
        mutation_counts[ref] = 0
        rows.append(dict(zip(_COLUMNS, map(str, (context, site_count, *mutation_counts)), strict=True)))
    return pa.Table.from_pylist(rows, pa.schema((name, pa.string()) for name in _COLUMNS))


def _parse_count_column(path: Source, table: pa.Table, name: str) -> NDArray[np.int64]:
    values = parse_numeric_column(path, table, name, is_integer=True)
    is_valid = (values >= 0) & (values <= MAX_SITE_COUNT) & (values == np.floor(values))
    if not is_valid.all():
        row = int(is_valid.argmin())
        message = f"{name} is {table[name][row].as_py()!r}; expected an integer from 0 to {MAX_SITE_COUNT:,}"
        raise InputError(path, f"context {table['context'][row]}: {message}")
    return values.astype(np.int64)


def _validate_rows(
    path: Source,
    table: pa.Table,
    contexts: NDArray[np.uint8],
    sites: NDArray[np.int64],
    mutations: NDArray[np.int64],
) -> None:
    row_count, k = contexts.shape
    refs = contexts[:, get_focal_index(k)]
    context_keys = encode_nodes(contexts) * 4 + refs
    _, first_rows, occurrences = np.unique(context_keys, return_index=True, return_counts=True)
    invalid_rows_by_message = {
        "is duplicated": np.bincount(first_rows[occurrences > 1], minlength=row_count) > 0,
        "has an even length, so its focal base must be A or C": (refs >= G) & (k % 2 == 0),
        "must have 0 in the column of its focal base": mutations[np.arange(row_count), refs] > 0,
        "has more mutations to one base than n_sites": mutations.max(axis=1) > sites,
    }
    for message, is_invalid in invalid_rows_by_message.items():
        if is_invalid.any():
            raise InputError(path, f"context {table['context'][int(is_invalid.argmax())]} {message}")


def _parse_spectrum(table: pa.Table, context_indexes: NDArray[np.int64]) -> FrequencySpectrum:
    cell_lists = table["spectrum_cell"].combine_chunks()
    cell_contexts = context_indexes.repeat(np.diff(cell_lists.offsets.to_numpy()))
    cells = cell_contexts * _CELLS_PER_CONTEXT + cell_lists.values.to_numpy()
    order = np.argsort(cells)
    return FrequencySpectrum(cells[order], table["spectrum_count"].combine_chunks().values.to_numpy()[order])
