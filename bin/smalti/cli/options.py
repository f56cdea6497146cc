"""The arguments and options of the commands that read alignments or call variants."""

__lazy_modules__ = [
    "smalti.alignment.alignments",
    "smalti.genome.ploidy",
    "smalti.genome.reference",
    "smalti.io.samplesheet",
]

import math
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from smalti.alignment.alignments import Alignments
from smalti.genome.ploidy import Sex, parse_sex
from smalti.genome.reference import Reference
from smalti.io.samplesheet import MAX_CONTAMINATION


def _check_positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter(f"expected a number above 0, found {value:g}")
    return value


def _check_contamination(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= MAX_CONTAMINATION:
        raise typer.BadParameter(
            f"expected a fraction from 0 to {MAX_CONTAMINATION}, such as 0.02 for 2%, found {value:g}"
        )
    return value


def _check_lod_goal(value: float) -> float:
    if not 0 < value < 1:
        raise typer.BadParameter(f"expected a fraction, such as 0.05 for 5%, found {value:g}")
    return value


def parse_sex_option(text: str | None) -> Sex:
    """Parse the value of --sex. None gives "unknown"."""
    try:
        return parse_sex(text or "")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--sex") from None


def parse_shard_option(text: str) -> tuple[int, int]:
    """Parse the value of --shard into the 1-based number and the shard count."""
    match = re.fullmatch(r"(?P<number>\d+)/(?P<count>\d+)", text)
    if not match or not 1 <= int(match["number"]) <= int(match["count"]):
        raise typer.BadParameter(
            f"expected NUMBER/COUNT with 1 <= NUMBER <= COUNT, such as 2/8, found {text!r}",
            param_hint="--shard",
        )
    return int(match["number"]), int(match["count"])


ReadsArgument = Annotated[str, typer.Argument(help="Path or URL of an indexed BAM or CRAM.")]
IndexOption = Annotated[
    str | None, typer.Option(help="Index of the BAM or CRAM, if it is not in the same directory.")
]
SampleNameOption = Annotated[
    str | None,
    typer.Option(
        help="Sample name. In a file with several SM values it is required, and selects the reads. "
        "Default: the SM value, else the file's stem."
    ),
]
PoolReadGroupsOption = Annotated[
    bool,
    typer.Option("--pool-read-groups", help="Take all reads of a file as one sample, whatever their SM."),
]
RegionsOption = Annotated[Path | None, typer.Option(help="BED file or interval list of the regions to call.")]
CandidatesOption = Annotated[
    str | None, typer.Option(help="VCF of the sites to call. Default: discover sites in the reads.")
]
HotspotsOption = Annotated[
    str | None,
    typer.Option(help="VCF of known mosaic alleles. Each gets a record, and a higher prior."),
]
SexOption = Annotated[str | None, typer.Option(help="male or female. Default: estimated from the reads.")]
ForceSexOption = Annotated[
    bool, typer.Option("--force-sex", help="Accept a --sex that the reads contradict.")
]
DepthOption = Annotated[
    float | None,
    typer.Option(
        callback=_check_positive, help="Expected diploid read depth. Default: estimated from the reads."
    ),
]
PlatformOption = Annotated[
    Literal["auto", "illumina", "hifi", "ont"],
    typer.Option(
        case_sensitive=False, help="Sequencing platform. auto recognises it from the header and the reads."
    ),
]
ModelOption = Annotated[
    Path | None, typer.Option(help="Trained network or DeepMosaic checkpoint. Default: the bundled network.")
]
DeviceOption = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Device that runs the network.")]
ProfileOption = Annotated[Path, typer.Option(help="Output of the profile command for this sample.")]
ShardsOption = Annotated[
    int | None, typer.Option(min=1, help="Number of shards. Default: chosen from the amount of sequence.")
]
ShardOption = Annotated[str, typer.Option(help="Shard to scan, as NUMBER/COUNT, such as 2/8.")]
BurdenOption = Annotated[
    float | None,
    typer.Option(
        callback=_check_positive,
        help="Expected mosaic SNVs per genome. Default: 100, scaled down for a reference under 3 Gb.",
    ),
]
RatesOption = Annotated[
    str | None,
    typer.Option(help="Mutation rate prior: a rate model, or flat. Default: the bundled human model."),
]
ContaminationOption = Annotated[
    float | None,
    typer.Option(
        callback=_check_contamination,
        help="Fraction of DNA from another individual. Default: estimated from the reads.",
    ),
]
LodGoalOption = Annotated[
    float,
    typer.Option(
        callback=_check_lod_goal,
        help="VAF that each target should detect 95% of the time. The QC lists those that do not.",
    ),
]
ResourcesOption = Annotated[
    Path | None,
    typer.Option(
        "--resources",
        help="Output of the resources command: the default of --population, --repeats and --genes.",
    ),
]
PopulationOption = Annotated[
    list[str] | None,
    typer.Option(
        help="Indexed VCF of population allele frequencies, such as gnomAD's. Repeatable, or a glob."
    ),
]
RepeatsOption = Annotated[
    list[Path] | None,
    typer.Option(help="Repeats to filter, as BED or UCSC's rmsk table. Repeatable, or a glob."),
]
SegdupsOption = Annotated[
    list[Path] | None,
    typer.Option(
        help="Segmental duplications to filter, as BED or UCSC's table, or none. Repeatable, or a glob. "
        "Default: a bundled mask, for GRCh37 and GRCh38."
    ),
]
GenesOption = Annotated[
    Path | None, typer.Option(help="Gene models: a GTF, a GFF3 or the genes.parquet of resources.")
]
NormalsOption = Annotated[Path | None, typer.Option(help="Panel of normals, from the normals command.")]


def open_alignments(
    reads: str, fasta: Path, index: str | None, sample: str | None, pool_read_groups: bool
) -> Alignments:
    """Open a BAM or CRAM from the values of READS and of the options with these names."""
    return Alignments(reads, Reference(fasta), index, sample=sample, pool_read_groups=pool_read_groups)
