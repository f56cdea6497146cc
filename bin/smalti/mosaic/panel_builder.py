"""Build a panel of normals from the call files of unrelated samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.annotation.normals import ERROR_RATE_KEY, ERROR_VARIANCE_KEY, POOLED_DEPTH_KEY, SAMPLE_COUNT_KEY
from smalti.calling.genotyping.panel_errors import estimate_cv2
from smalti.core.errors import InputError, Source
from smalti.core.progress import track_progress
from smalti.genome.variants import is_small_variant
from smalti.io.vcf_columns import split_alleles
from smalti.io.vcf_header import FieldDefinition, format_field_lines
from smalti.io.vcf_writer import SiteRecord, write_vcf
from smalti.mosaic.call_files import CallFiles, select_passing_hotspots

_DEFAULT_MIN_SAMPLES = 2
"""Any one deep sample has sequencing errors at many sites."""
_IMPUTATION_ITERATIONS = 20
"""Of the expectation-maximization that imputes the single ALT fragments, which have no record."""
_ALLELE_ID_BITS = 28
_INFO_FIELDS = {
    SAMPLE_COUNT_KEY: FieldDefinition("A", "Integer", "Samples that show the allele"),
    "NORMAL_ALT_COUNTS": FieldDefinition(".", "Integer", "ALT fragments in each of those samples"),
    "NORMAL_DEPTHS": FieldDefinition(".", "Integer", "High-quality fragments in each of those samples"),
    ERROR_RATE_KEY: FieldDefinition("A", "Float", "Mean VAF in all of the panel's samples"),
    ERROR_VARIANCE_KEY: FieldDefinition("A", "Float", "Squared coefficient of variation of a sample's VAF"),
    POOLED_DEPTH_KEY: FieldDefinition("A", "Integer", "Estimated fragments in all of the panel's samples"),
}

_OBSERVATION_DTYPE = np.dtype([("key", "i8"), ("sample", "i4"), ("alt_count", "i4"), ("depth", "i4")])
"""One sample's support for one allele. `key` holds the 0-based position, and then the allele's id."""

type _ObservationArray = NDArray[np.void]
"""An array of _OBSERVATION_DTYPE, on one contig."""


class _ErrorModels(NamedTuple):
    """The error distribution of each allele; see `panel_errors`."""

    mean_vaf: NDArray[np.float64]
    cv2: NDArray[np.float64]
    pooled_depth: NDArray[np.float64]


class _ObservationCollector:
    """Collects the supported alleles of call files.

    Attributes:
        batches_by_contig: Unsorted.
        allele_ids: The id of each pair of REF and ALT, which a tab joins.
        mean_depths: Of each sample's supported alleles; 0 if it has none.
    """

    def __init__(self) -> None:
        self.batches_by_contig: dict[str, list[_ObservationArray]] = defaultdict(list)
        self.allele_ids: dict[str, int] = {}
        self.mean_depths: list[float] = []

    def add_sample(self, batches: Iterator[pa.Table]) -> None:
        """Add one sample's records, as `CallFiles.read_supported_records` yields them."""
        depth_sum = 0
        observation_count = 0
        for batch in batches:
            # A hotspot that passes in a normal is a true variant, such as clonal hematopoiesis.
            records = batch.filter(pc.invert(select_passing_hotspots(batch)))
            variants = split_alleles(records)
            # Support is known only for a record's first ALT allele.
            variants = variants.filter(is_small_variant(variants) & (variants["alt_index"].to_numpy() == 0))
            observations = np.empty(len(variants), _OBSERVATION_DTYPE)
            observations["key"] = self._pack_keys(variants)
            observations["sample"] = len(self.mean_depths)
            for name in ("alt_count", "depth"):
                observations[name] = records[name].take(variants["record_index"]).to_numpy()
            depth_sum += int(observations["depth"].sum())
            observation_count += len(observations)
            for contig in pc.unique(variants["contig"]).to_pylist():
                is_on_contig = pc.equal(variants["contig"], contig).to_numpy()
                self.batches_by_contig[contig].append(observations[is_on_contig])
        self.mean_depths.append(depth_sum / max(observation_count, 1))

    def _pack_keys(self, variants: pa.Table) -> NDArray[np.int64]:
        pairs = pc.binary_join_element_wise(variants["ref"], variants["alt"], "\t")
        pairs = pairs.combine_chunks().dictionary_encode()
        ids = [
            self.allele_ids.setdefault(pair, len(self.allele_ids)) for pair in pairs.dictionary.to_pylist()
        ]
        return variants["start"].to_numpy() << _ALLELE_ID_BITS | np.array(ids, np.int64)[pairs.indices]


def _select_recurrent(observations: _ObservationArray, min_samples: int) -> _ObservationArray:
    """Return one observation per allele and sample, sorted by key, of the alleles that recur."""
    observations = observations[np.lexsort((observations["sample"], observations["key"]))]
    is_duplicate = (np.diff(observations["key"]) == 0) & (np.diff(observations["sample"]) == 0)
    observations = np.delete(observations, np.flatnonzero(is_duplicate))
    _, sample_counts = np.unique(observations["key"], return_counts=True)
    return observations[np.repeat(sample_counts >= min_samples, sample_counts)]


def _fit_error_models(
    observations: _ObservationArray, first_rows: NDArray[np.intp], mean_depths: NDArray[np.float64]
) -> _ErrorModels:
    """Fit each allele's error distribution by its factorial moments.

    A sample with no record has at most one ALT fragment, at a depth in proportion to its mean depth.

    Args:
        first_rows: The index of each allele's first observation.
        mean_depths: By sample.
    """

    def sum_by_allele(values: NDArray[np.number]) -> NDArray[np.float64]:
        return np.add.reduceat(values.astype(float), first_rows)

    alt_counts = observations["alt_count"].astype(float)
    depths = observations["depth"].astype(float)
    observed_mean_depths = mean_depths[observations["sample"]]
    observed_alt_count = sum_by_allele(alt_counts)
    relative_depth = sum_by_allele(depths) / sum_by_allele(observed_mean_depths)
    pooled_depth = relative_depth * mean_depths.sum()
    censored_depth = np.maximum(pooled_depth - sum_by_allele(depths), 0)
    censored_sample_count = len(mean_depths) - np.diff(first_rows, append=len(observations))

    alt_count = observed_alt_count
    for _ in range(_IMPUTATION_ITERATIONS):
        # A Poisson count of mean m that is at most 1 has the expectation m / (1 + m).
        censored_mean = alt_count / pooled_depth * censored_depth / np.maximum(censored_sample_count, 1)
        alt_count = observed_alt_count + censored_sample_count * censored_mean / (1 + censored_mean)
    mean_vaf = alt_count / pooled_depth

    # A count of 0 or 1 has no pair of ALT fragments, so the second moment needs no imputation.
    censored_squares = np.square(mean_depths).sum() - sum_by_allele(np.square(observed_mean_depths))
    pair_count = sum_by_allele(depths * (depths - 1)) + np.square(relative_depth) * censored_squares
    mean_square_vaf = sum_by_allele(alt_counts * (alt_counts - 1)) / pair_count
    cv2 = estimate_cv2(mean_square_vaf / np.square(mean_vaf) - 1, alt_count)
    return _ErrorModels(mean_vaf, cv2, pooled_depth)


def _generate_records(
    contig: str,
    observations: _ObservationArray,
    allele_pairs: Sequence[str],
    mean_depths: NDArray[np.float64],
) -> Iterator[SiteRecord]:
    """Yield one record for each allele of `observations`, which are sorted by key."""
    keys, first_rows, sample_counts = np.unique(observations["key"], return_index=True, return_counts=True)
    models = _fit_error_models(observations, first_rows, mean_depths)
    columns = (keys, first_rows, sample_counts, *models)
    for key, first_row, sample_count, mean_vaf, cv2, pooled_depth in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        position, allele_id = divmod(key, 1 << _ALLELE_ID_BITS)
        ref, alt = allele_pairs[allele_id].split("\t")
        rows = slice(first_row, first_row + sample_count)
        values = (
            sample_count,
            ",".join(map(str, observations["alt_count"][rows].tolist())),
            ",".join(map(str, observations["depth"][rows].tolist())),
            f"{mean_vaf:.4g}",
            f"{cv2:.4g}",
            round(pooled_depth),
        )
        yield contig, position, ref, alt, ";".join(map("{}={}".format, _INFO_FIELDS, values))


def build_panel(paths: Sequence[Source], output_path: Path, min_samples: int | None = None) -> int:
    """Write the alleles that recur among call files as an indexed VCF, and return their number.

    Args:
        min_samples: The number of samples whose reads must support an allele. By default two, or one if
            there is only one file.
    """
    if output_path.suffix not in (".gz", ".bgz"):
        raise InputError(output_path, "a panel is bgzipped, so its name must end in .vcf.gz")
    min_samples = min_samples or min(_DEFAULT_MIN_SAMPLES, len(paths))
    call_files = CallFiles(paths)
    collector = _ObservationCollector()
    for sample in track_progress(sorted(call_files.paths), len(paths), "reading samples"):
        collector.add_sample(call_files.read_supported_records(sample))

    batches = collector.batches_by_contig
    panel = {
        contig: _select_recurrent(np.concatenate(batches.pop(contig)), min_samples)
        for contig in [*call_files.contig_lengths, *batches]
        if contig in batches
    }
    allele_pairs = list(collector.allele_ids)
    mean_depths = np.array(collector.mean_depths)
    records = (
        record
        for contig, observations in panel.items()
        for record in _generate_records(contig, observations, allele_pairs, mean_depths)
    )
    declaration_lines = [*format_field_lines("INFO", _INFO_FIELDS), f"##normals={len(paths)}"]
    write_vcf(output_path, call_files.contig_lengths, declaration_lines, records)
    return sum(len(np.unique(observations["key"])) for observations in panel.values())
