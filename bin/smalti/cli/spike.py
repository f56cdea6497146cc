"""`smalti-mosaic spike`."""

__lazy_modules__ = [
    "smalti.alignment.transcoding",
    "smalti.calling.profile",
    "smalti.simulate.aligner",
    "smalti.simulate.spike.edit",
    "smalti.simulate.spike.plan",
]

import logging
import re
from pathlib import Path
from typing import Annotated

import typer

from smalti.alignment.transcoding import transcode_small_cram
from smalti.calling.profile import profile_sample
from smalti.cli import options
from smalti.cli.common import Fasta, Seed, Threads
from smalti.core.files import check_output_paths
from smalti.simulate.aligner import check_bwa_installed
from smalti.simulate.spike.edit import get_truth_path, write_spike_in_bam
from smalti.simulate.spike.plan import VafDistribution, draw_random_plan, parse_vaf, read_plan

_RANGE_SEPARATOR_PATTERN = re.compile(r"\s*(?<![eE])-\s*")
"""A hyphen that is not the sign of an exponent."""

app = typer.Typer()
logger = logging.getLogger("smalti")


def _parse_vaf_distribution(text: str) -> "VafDistribution":
    range_bounds = _RANGE_SEPARATOR_PATTERN.split(text.strip())
    is_range = len(range_bounds) == 2
    vaf_texts = range_bounds if is_range else re.split(r"[,\s]+", text.strip(", "))
    try:
        return VafDistribution([parse_vaf(vaf_text) for vaf_text in vaf_texts], is_range)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--fractions") from None


@app.command("spike", rich_help_panel="Training")
def spike_variants(
    reads: options.ReadsArgument,
    fasta: Fasta,
    out: Annotated[Path, typer.Option(help="The output NAME.bam. The truth set is NAME.truth.vcf.gz.")],
    sites: Annotated[
        Path | None,
        typer.Option(
            help="A VCF, or a table with chrom, pos, alt and optionally ref and fraction. Default: random."
        ),
    ] = None,
    mosaics: Annotated[int, typer.Option(min=0, max=10**7, help="The number of random SNVs.")] = 100,
    indels: Annotated[int, typer.Option(min=0, max=10**6, help="The number of random indels.")] = 0,
    mnvs: Annotated[int, typer.Option(min=0, max=10**6, help="The number of random MNVs.")] = 0,
    spacing: Annotated[
        int, typer.Option(min=1, help="The minimum distance between random sites, in bases.")
    ] = 1000,
    regions: Annotated[
        Path | None, typer.Option(help="A BED file of the regions to draw random sites from.")
    ] = None,
    fractions: Annotated[
        str, typer.Option(help="VAFs to cycle through, or a log-uniform range such as 1%-30%.")
    ] = "0.05,0.1,0.15,0.25",
    realign: Annotated[
        bool,
        typer.Option("--realign", help="Align the short reads that receive an indel or an MNV with bwa mem."),
    ] = False,
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    sex: options.SexOption = None,
    force_sex: options.ForceSexOption = False,
    platform: options.PlatformOption = "auto",
    seed: Seed = 0,
    threads: Threads = 1,
) -> None:
    """Spike mosaic variants into a copy of a sample's reads, and write a truth VCF."""
    vaf_distribution = _parse_vaf_distribution(fractions)
    if not (sites or mosaics or indels or mnvs):
        raise typer.BadParameter("is 0, so specify --indels, --mnvs or --sites", param_hint="--mosaics")
    if realign:
        check_bwa_installed("realign reads")
    truth_path = get_truth_path(out)
    check_output_paths([out, truth_path], reads, sites)
    alignments = options.open_alignments(reads, fasta, index, sample, pool_read_groups)
    # `--sites` is validated before the slower profiling of the sample.
    plan = read_plan(sites, alignments.reference, vaf_distribution, seed) if sites else None
    with transcode_small_cram(alignments) as alignments:
        profile = profile_sample(
            alignments,
            regions=regions,
            sex=options.parse_sex_option(sex),
            force_sex=force_sex,
            platform=platform,
            seed=seed,
        )
        if plan is None:
            plan = draw_random_plan(
                alignments, profile, mosaics, vaf_distribution, spacing, threads, indels, mnvs
            )
        spike_ins = write_spike_in_bam(alignments, profile.sample, plan, out, threads, realign=realign)
    unedited_count = sum(not spike_in.edited_count for spike_in in spike_ins)
    logger.info(
        "Wrote %s and %s: %d sites, %d of them with no edited fragment",
        out,
        truth_path,
        len(spike_ins),
        unedited_count,
    )
