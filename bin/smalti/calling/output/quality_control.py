"""A sample's QC report: its estimated parameters, record counts, sensitivity and warnings.

The string keys of the report are the published format of NAME.qc.json.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from smalti import __version__
from smalti.calling.genotyping.genotyper import Genotyper
from smalti.calling.output.qc_warnings import build_warnings
from smalti.calling.sample.allele_balance import SegmentArray
from smalti.io.json_files import round_to_digits

QC_FORMAT_VERSION = 1

_MIN_HOMOZYGOUS_SITE_COUNT = 20
"""With fewer sites, an estimate of 0 does not exclude contamination."""

_round_metric = partial(round_to_digits, digit_count=3)

_LISTED_COLUMNS = ["chrom", "pos", "ref", "alt", "alt_count", "depth"]


def _count_values(column: pa.ChunkedArray) -> dict[str, int]:
    return {row["values"]: row["counts"] for row in column.value_counts().to_pylist()}


def _list_segments(segments_by_contig: Mapping[str, SegmentArray]) -> list[dict[str, Any]]:
    return [
        {
            "chrom": contig,
            "start": int(segment["start"]),
            "end": int(segment["end"]),
            "minor_fraction": _round_metric(segment["minor_fraction"]),
            "heterozygous_sites": int(segment["heterozygous_site_count"]),
        }
        for contig, segments in segments_by_contig.items()
        for segment in segments
    ]


class QualityControlCollector:
    """Accumulates a sample's QC metrics, one tile at a time."""

    def __init__(self, genotyper: Genotyper) -> None:
        self._genotyper = genotyper
        self._filter_counts: Counter[str] = Counter()
        self._class_counts: Counter[str] = Counter()
        self._segdup_only_records: list[dict[str, Any]] = []

    def add_tile(self, calls_table: pa.Table) -> None:
        """Count one tile's output records."""
        self._filter_counts.update(_count_values(calls_table["filter"]))
        self._class_counts.update(_count_values(calls_table["class"]))
        is_segdup_only = pc.equal(calls_table["filter"], "SegDup")
        self._segdup_only_records += calls_table.select(_LISTED_COLUMNS).filter(is_segdup_only).to_pylist()

    def build_report(
        self, sensitivity_metrics: dict[str, Any], settings: dict[str, str], has_regions: bool
    ) -> dict[str, Any]:
        """Return the content of NAME.qc.json.

        Args:
            settings: The result of `describe_settings`.
            has_regions: Whether --regions was specified.
        """
        genotyper = self._genotyper
        sample = genotyper.sample
        count_model = genotyper.count_model
        totals = count_model.scan_statistics.totals[0]
        scanned_bases = int(totals["callable_bases"])
        mean_depth = round(int(totals["callable_depth"]) / scanned_bases, 2) if scanned_bases else None
        metrics = {
            "format_version": QC_FORMAT_VERSION,
            "smalti_version": __version__,
            "sample": sample.name,
            "platform": sample.platform.name,
            "platform_given": sample.is_platform_specified,
            "assay": "genome" if sample.depth.is_uniform_coverage else "targeted",
            "depth": round(sample.depth.expected_depth, 2),
            "depth_given": sample.is_depth_specified,
            "sex": sample.sex,
            "sex_given": sample.is_sex_specified,
            "genome_length": sample.genome_length,
            "callable_bases": sensitivity_metrics["callable_bases"],
            "callable_depth": mean_depth,
            "contamination": _round_metric(count_model.germline.noise.contamination),
            "contamination_used": _round_metric(genotyper.contamination),
            "contamination_assessed": bool(count_model.germline.noise.contamination)
            or count_model.germline.homozygous_site_count >= _MIN_HOMOZYGOUS_SITE_COUNT,
            "homozygous_sites": count_model.germline.homozygous_site_count,
            "heterozygosity": _round_metric(count_model.germline.heterozygosity),
            "overdispersion": _round_metric(count_model.noise.overdispersion),
            "error_rate": _round_metric(count_model.error_rates.overall),
            "oxidation": _round_metric(count_model.error_rates.oxidation),
            "deamination": _round_metric(count_model.error_rates.deamination),
            "unusable_reads": {
                reason: _round_metric(fraction) for reason, fraction in sample.unusable_read_fractions.items()
            },
            "burden": genotyper.burden,
            "germline_alleles": int(totals["germline_alleles"]),
            "records": self._filter_counts.total(),
            "pass": self._filter_counts["PASS"],
            "by_filter": dict(sorted(self._filter_counts.items())),
            "by_class": dict(sorted(self._class_counts.items())),
            "segdup_only": self._segdup_only_records,
            "allelic_imbalance": _list_segments(count_model.segments_by_contig),
            **sensitivity_metrics,
            "settings": settings,
        }
        return metrics | {"warnings": build_warnings(metrics, has_regions)}
