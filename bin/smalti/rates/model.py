"""A fitted context tree: the posterior summaries of every edge, and their file formats."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.core.statistics import Z_95
from smalti.genome.bases import BASE_SYMBOLS
from smalti.io.tables import FileFormat, is_delimited, write_tsv
from smalti.rates.attachments import NamedArrays, read_attachments, write_with_attachments
from smalti.rates.columns import (
    build_string_column,
    parse_context_column,
    parse_numeric_column,
    read_context_table,
)
from smalti.rates.contexts import (
    MAX_K,
    MUTATION_TYPES,
    MutationType,
    count_nodes,
    encode_nodes,
    get_focal_index,
    get_level_slice,
    infer_level,
    list_contexts,
)
from smalti.rates.counts import CountTable
from smalti.rates.covariates.effects import CovariateEffects
from smalti.rates.indels import IndelRates

type EdgeArray = NDArray[Any]
"""One value per edge, as (mutation type, edge), with edges ordered as `get_level_slice` defines.

A model's `n_sites` and `n_mutations` are int64, and its other columns are float32.
"""

MODEL_FORMAT = FileFormat("model", 2)
"""Version 2 adds attachments and the calibration."""

EDGE_KEY_COLUMNS = ("level", "context", "ref", "alt")
"""The columns that identify an edge in a table."""

MAX_PROBABILITY = 1 - 1e-7
"""Keeps the odds, and the rate per generation, of a saturated context finite."""

INCLUSION_THRESHOLD = 0.95
"""The posterior inclusion probability (`pip`) above which a shift is reported, as in the Baymer paper."""

_LEVEL_FOR_TOTALS = 3
_LEADING_COLUMNS = ("p_mean", "p_sd", "p_lo", "p_hi", "phi_mean", "phi_sd", "pip", "rhat", "ess")
_MIXTURE_COLUMNS = tuple(
    f"{quantity}_{component}_{moment}"
    for quantity in ("log_p", "phi")
    for component in ("spike", "slab")
    for moment in ("mean", "sd")
)
_COUNT_COLUMNS = ("n_sites", "n_mutations")

logger = logging.getLogger(__name__)


class Calibration(NamedTuple):
    """Converts a probability `p` to `-scale * log(1 - p)` mutations per haploid genome per generation.

    The field names are keys in a stored model's provenance.
    """

    scale: float
    log_sd: float
    """The SD of the logarithm of `scale`."""


@dataclass(frozen=True)
class RateModel:
    """Posterior summaries of each edge's mutation probability `p`, and of its shift `phi` from its parent.

    At level 1 the shift is the probability itself, as in the Baymer paper, and `pip` is 1.
    """

    types: tuple[MutationType, ...]
    columns: dict[str, EdgeArray]
    provenance: dict[str, Any] = field(default_factory=dict)
    effects: CovariateEffects | None = None
    """How rates vary between the sites of one context. `p` is their mean over the training sites."""
    indels: IndelRates | None = None

    @property
    def calibration(self) -> Calibration | None:
        """The conversion to rates per generation, if the model has one."""
        return Calibration(**self.provenance["calibration"]) if "calibration" in self.provenance else None

    def replace_calibration(self, calibration: Calibration) -> "RateModel":
        """Return a copy of the model with another calibration."""
        return replace(self, provenance=self.provenance | {"calibration": calibration._asdict()})

    def get_attachments(self) -> dict[str, NamedArrays]:
        """Return what a Parquet file stores apart from the edges."""
        parts = {"effects": self.effects, "indel_rates": self.indels}
        return {name: part.to_arrays() for name, part in parts.items() if part}

    @property
    def k(self) -> int:
        """The context length of the leaves."""
        return infer_level(3 * self.columns["p_mean"].shape[1] + 1) - 1

    def get_column(self, name: str, level: int) -> NDArray[Any]:
        """Return one level of the column `name`, as (mutation type, node)."""
        return self.columns[name][:, get_level_slice(level)]

    def get_rates(self, level: int | None = None) -> NDArray[np.float64]:
        """Return the mean probabilities of a level (default: the leaves), as (focal base, node, new base)."""
        means = self.get_column("p_mean", level or self.k)
        rates = np.zeros((2, means.shape[1], 4))
        for (ref, alt), type_means in zip(self.types, means, strict=True):
            rates[ref, :, alt] = type_means
        return rates

    def get_leaf_sites(self) -> NDArray[np.float64]:
        """Return the training sites as (focal base, node); one per context if `n_sites` is not stored."""
        sites = np.zeros((2, count_nodes(self.k)))
        refs = [ref for ref, _ in self.types]
        sites[refs] = self.get_column("n_sites", self.k) if "n_sites" in self.columns else 1
        return sites

    def get_training_counts(self) -> CountTable | None:
        """Return the counts that were fitted; None if they are not stored, or if a graft mixes two tables."""
        if "n_mutations" not in self.columns or "graft" in self.provenance:
            return None
        counts = CountTable.zeros(self.k)
        refs, alts = np.array(self.types).T
        counts.sites[refs] = self.get_column("n_sites", self.k)
        counts.mutations[refs, :, alts] = self.get_column("n_mutations", self.k)
        return counts

    def compute_log_moments(self) -> tuple[EdgeArray, EdgeArray]:
        """Compute the mean and SD of `log p` for the log-normal with each edge's `p_mean` and `p_sd`."""
        variance = np.log1p((self.columns["p_sd"] / self.columns["p_mean"]) ** 2)
        return np.log(self.columns["p_mean"]) - variance / 2, np.sqrt(variance)

    def get_credible_interval(self) -> tuple[EdgeArray, EdgeArray]:
        """Return the bounds of each edge's 95% credible interval: as stored, or else from a log-normal."""
        if "p_lo" in self.columns and "p_hi" in self.columns:
            return self.columns["p_lo"], self.columns["p_hi"]
        log_mean, log_sd = self.compute_log_moments()
        return np.exp(log_mean - Z_95 * log_sd), np.minimum(np.exp(log_mean + Z_95 * log_sd), 1)

    def select_edges(self, types: Sequence[MutationType], k: int) -> "RateModel":
        """Return the model restricted to `types`, in that order, and to levels 1 to `k`."""
        type_indexes = [self.types.index(mutation_type) for mutation_type in types]
        edge_count = get_level_slice(k).stop
        columns = {name: values[type_indexes, :edge_count] for name, values in self.columns.items()}
        return replace(self, types=tuple(types), columns=columns)

    def check_contents(
        self, source: Source, columns: Iterable[str] = (), all_types: bool = False
    ) -> "RateModel":
        """Check that the model has what an analysis requires, and return it.

        Args:
            source: The model's file, for error messages.
            columns: The required columns.
            all_types: Require all six mutation types.
        """
        missing_types = [str(required) for required in MUTATION_TYPES if required not in self.types]
        if all_types and missing_types:
            raise InputError(
                source, f"has no rates for {', '.join(missing_types)}; fit or gather all six mutation types"
            )
        if missing_columns := [name for name in columns if name not in self.columns]:
            raise InputError(source, f"has no column {missing_columns[0]}")
        return self

    def to_table(self) -> pa.Table:
        """Convert to an Arrow table with one row per edge, sorted by level, context and new base.

        It has every column that a fit writes: missing interval bounds are derived, and the rest are null.
        """
        columns = self.columns.copy()
        if "p_sd" in columns:
            columns["p_lo"], columns["p_hi"] = self.get_credible_interval()
        table = build_edge_table(self.types, self.k, columns)
        other_names = {*columns, *_MIXTURE_COLUMNS, *_COUNT_COLUMNS}.difference(_LEADING_COLUMNS)
        names = [*EDGE_KEY_COLUMNS, *_LEADING_COLUMNS, *sorted(other_names)]
        for name in set(names).difference(table.column_names):
            table = table.append_column(
                name, pa.nulls(len(table), pa.int64() if name in _COUNT_COLUMNS else pa.float32())
            )
        return table.select(names)


def intersect_models(model_a: RateModel, model_b: RateModel) -> tuple[RateModel, RateModel]:
    """Restrict two models to the mutation types and levels that both have."""
    shared_types = [mutation_type for mutation_type in model_a.types if mutation_type in model_b.types]
    if not shared_types:
        raise InputError("the two models", "have no mutation type in common")
    k = min(model_a.k, model_b.k)
    return model_a.select_edges(shared_types, k), model_b.select_edges(shared_types, k)


def merge_models(models: Sequence[RateModel]) -> RateModel:
    """Combine fits of one count table for disjoint mutation types."""
    types = [mutation_type for model in models for mutation_type in model.types]
    order = sorted(range(len(types)), key=types.__getitem__)
    columns = {}
    for name in models[0].columns:
        rows = [row for model in models for row in model.columns[name]]
        columns[name] = np.stack([rows[index] for index in order])
    effects = models[0].effects
    if effects:
        # A fit leaves the offsets of the other types at 0.
        offsets = np.sum([model.effects.offsets for model in models if model.effects], axis=0)
        effects = replace(effects, offsets=offsets)
    return replace(models[0], types=tuple(sorted(types)), columns=columns, effects=effects)


def compute_log_total_ratio(model_a: RateModel, model_b: RateModel) -> float:
    """Compute the log ratio of the mutations that two models of equal shape expect at the same sites.

    Trinucleotide rates are used, so that a CpG-rich region is not mistaken for a larger cohort.
    """
    level = min(model_a.k, _LEVEL_FOR_TOTALS)
    # The constant weights contexts equally if neither model stores its sites.
    sites = (
        sum(model.get_column("n_sites", level) for model in (model_a, model_b) if "n_sites" in model.columns)
        + 1e-9
    )
    total_a = (sites * model_a.get_column("p_mean", level)).sum()
    total_b = (sites * model_b.get_column("p_mean", level)).sum()
    return float(np.log(total_a / total_b))


def build_edge_table(types: Sequence[MutationType], k: int, columns: Mapping[str, EdgeArray]) -> pa.Table:
    """Build a table with one row per edge, sorted by level, context and new base.

    Args:
        types: The mutation type of each row of the arrays.
        k: The deepest level in the arrays.
        columns: The columns that follow `EDGE_KEY_COLUMNS`.
    """
    type_refs, type_alts = np.array(types).T
    base_symbols = np.array(list(BASE_SYMBOLS), "S1")
    edges_per_type = get_level_slice(k).stop
    level_tables = []
    for level in range(1, k + 1):
        sequences, refs, nodes = list_contexts(level)
        context_rows, type_indexes = np.nonzero(refs[:, None] == type_refs)
        keys = {
            "level": np.full(len(context_rows), level),
            "context": build_string_column(sequences[context_rows]),
            "ref": build_string_column(base_symbols[refs[context_rows]]),
            "alt": build_string_column(base_symbols[type_alts[type_indexes]]),
        }
        flat_indexes = type_indexes * edges_per_type + get_level_slice(level).start + nodes[context_rows]
        level_tables.append(
            pa.table(keys | {name: array.take(flat_indexes) for name, array in columns.items()})
        )
    return pa.concat_tables(level_tables)


def write_model(model: RateModel, path: Source) -> None:
    """Write TSV or Baymer's rate JSON if the suffix of `path` is `.tsv` or `.json`, and otherwise Parquet."""
    is_json = Path(path).name.lower().endswith(".json")
    if (is_delimited(path) or is_json) and (model.get_attachments() or model.calibration):
        logger.info(
            "%s has each context's mean rate only; covariates, indels and calibration need Parquet", path
        )
    if is_delimited(path):
        write_tsv(model.to_table(), path)
    elif is_json:
        _write_baymer_json(model, path)
    else:
        # Floats rarely repeat, so dictionaries and entropy coding are slow and save little space.
        write_with_attachments(
            model.to_table(),
            path,
            MODEL_FORMAT,
            model.provenance,
            model.get_attachments(),
            use_dictionary=("level", "ref", "alt"),
            write_statistics=EDGE_KEY_COLUMNS,
            compression_level=-1,
        )


def _write_baymer_json(model: RateModel, path: Source) -> None:
    sequences, refs, nodes = list_contexts(model.k)
    rates = model.check_contents(path, all_types=True).get_rates()[refs, nodes]
    # The format stores a multinomial, but independently fitted types can sum above 1 at multiallelic sites.
    rates /= np.maximum(rates.sum(axis=1, keepdims=True), 1)
    rates[np.arange(len(refs)), refs] = np.maximum(1 - rates.sum(axis=1), 0)
    rates_by_context = dict(zip(sequences.astype(str).tolist(), rates.tolist(), strict=True))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(rates_by_context))


def read_model(path: Source, extra_columns: Sequence[str] | None = None) -> RateModel:
    """Read a model from Parquet or delimited text.

    Args:
        path: The model's file.
        extra_columns: The columns to load besides `p_mean`, where present. Default: all.
    """
    table, provenance = read_context_table(path, MODEL_FORMAT, (*EDGE_KEY_COLUMNS, "p_mean"))
    types, edge_rows = _index_edge_rows(path, table)
    columns: dict[str, EdgeArray] = {}
    for name in table.column_names:
        is_model_column = (
            name.startswith(("p_", "phi_", "log_p_")) or name in _LEADING_COLUMNS + _COUNT_COLUMNS
        )
        if is_model_column and (extra_columns is None or name in ("p_mean", *extra_columns)):
            values = parse_numeric_column(path, table, name)
            # An empty column is one that the model does not have.
            if name == "p_mean" or not np.isnan(values).all():
                columns[name] = values.astype(np.int64 if name in _COUNT_COLUMNS else np.float32)[edge_rows]
    if not ((columns["p_mean"] > 0) & (columns["p_mean"] <= 1)).all():
        raise InputError(path, "every p_mean must be above 0 and at most 1")
    attachments = read_attachments(path)
    effects = CovariateEffects.from_arrays(attachments["effects"]) if "effects" in attachments else None
    indels = IndelRates.from_arrays(attachments["indel_rates"]) if "indel_rates" in attachments else None
    return RateModel(types, columns, provenance, effects, indels)


def _index_edge_rows(path: Source, table: pa.Table) -> tuple[tuple[MutationType, ...], NDArray[np.int64]]:
    """Return the table's mutation types, and the row of each edge as (mutation type, edge)."""
    levels = parse_numeric_column(path, table, "level")
    if not len(levels) or not np.isin(levels, range(1, MAX_K + 1)).all():
        raise InputError(path, f"must have at least one row, and every level must be from 1 to {MAX_K}")
    # A type's code is 4 * ref + alt.
    type_codes = parse_context_column(path, table["alt"])[:, 0].astype(np.int64)
    edges = np.empty(len(levels), np.int64)
    for level in np.unique(levels).astype(int).tolist():
        level_rows = np.flatnonzero(levels == level)
        contexts = parse_context_column(path, table["context"].take(level_rows))
        if contexts.shape[1] != level:
            raise InputError(path, f"level {level} has contexts of {contexts.shape[1]} bases")
        type_codes[level_rows] += 4 * contexts[:, get_focal_index(level)]
        edges[level_rows] = get_level_slice(level).start + encode_nodes(contexts)

    distinct_codes, type_indexes = np.unique(type_codes, return_inverse=True)
    types = tuple(MutationType(*divmod(code, 4)) for code in distinct_codes.tolist())
    k = int(levels.max())
    edge_rows = np.empty((len(types), get_level_slice(k).stop), np.int64)
    flat_indexes = type_indexes * edge_rows.shape[1] + edges
    rows_per_edge = np.bincount(flat_indexes, minlength=edge_rows.size)
    if not set(types) <= set(MUTATION_TYPES) or (rows_per_edge != 1).any():
        raise InputError(
            path, f"is not a complete tree: expected one row per type and folded context up to level {k}"
        )
    edge_rows.flat[flat_indexes] = np.arange(len(flat_indexes))
    return types, edge_rows
