"""A sample's QC metrics in MultiQC's custom content format."""

from typing import Any, NamedTuple

_COUNT = "{:,.0f}"
_PERCENT = "{:.1%}"
_SMALL_PERCENT = "{:.3%}"


class _ColumnHeader(NamedTuple):
    """The field names are MultiQC's. It displays only the columns that have a header."""

    title: str
    description: str
    format: str = _COUNT


_HEADERS = {
    "pass": _ColumnHeader("PASS", "Mosaic calls"),
    "records": _ColumnHeader("Records", "All records of the VCF"),
    "warning_count": _ColumnHeader("Warnings", "Warnings in the QC file"),
    "platform": _ColumnHeader("Platform", "Specified or detected sequencing platform"),
    "assay": _ColumnHeader("Assay", "Whether the coverage is that of a genome or of a targeted assay"),
    "depth": _ColumnHeader("Depth", "Expected read depth"),
    "sex": _ColumnHeader("Sex", "Specified or inferred sex"),
    "callable_bases": _ColumnHeader("Callable bases", "Bases at which a variant can be called"),
    "lod95": _ColumnHeader("LOD95", "Lowest VAF at which 95% of SNVs pass", _PERCENT),
    "lod95_indel": _ColumnHeader("LOD95, indels", "Lowest VAF at which 95% of indels pass", _PERCENT),
    "detection_limit": _ColumnHeader("LOD50", "Lowest VAF at which half of the SNVs pass", _PERCENT),
    "max_callable_vaf": _ColumnHeader("Max VAF", "Highest VAF at which half of the SNVs pass", _PERCENT),
    "target_count_below_goal": _ColumnHeader("Targets short", "Targets whose LOD95 exceeds the goal"),
    "contamination": _ColumnHeader("Contamination", "DNA from another individual", _PERCENT),
    "error_rate": _ColumnHeader("Error rate", "Substitution errors in high-quality bases", _SMALL_PERCENT),
    "oxidation": _ColumnHeader("Oxidation", "Excess of G>T on the sequenced strand", _SMALL_PERCENT),
    "deamination": _ColumnHeader("Deamination", "Excess of C>T on the sequenced strand", _SMALL_PERCENT),
}


def build_multiqc_content(report: dict[str, Any]) -> dict[str, Any]:
    """Return the content of NAME_mqc.json, given that of NAME.qc.json."""
    metrics = report | {"warning_count": len(report["warnings"])}
    if not report["contamination_assessed"]:
        metrics["contamination"] = None
    return {
        "id": "smalti",
        "section_name": "Smalti mosaic calling",
        "plot_type": "table",
        "pconfig": {"id": "smalti_table", "title": "Smalti: quality control"},
        "headers": {name: header._asdict() for name, header in _HEADERS.items()},
        "data": {
            report["sample"]: {name: metrics[name] for name in _HEADERS if metrics.get(name) is not None}
        },
    }
