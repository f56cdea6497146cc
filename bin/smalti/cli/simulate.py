"""The commands of `smalti-mosaic` that simulate data with a known truth set."""

__lazy_modules__ = [
    "numpy",
    "smalti.genome.reference",
    "smalti.io.interval_files",
    "smalti.simulate.demo",
    "smalti.simulate.demo_summary",
    "smalti.simulate.genome",
    "smalti.simulate.long_reads",
    "smalti.simulate.people",
    "smalti.simulate.reads",
]

import filecmp
import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from smalti.cli.common import Seed
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths, write_atomically
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_regions
from smalti.simulate.demo import write_demo
from smalti.simulate.demo_summary import summarize_demo
from smalti.simulate.genome import load_genome, make_genome, write_bed
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person, plant_mosaics, write_population, write_truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Artifacts, Library, LongReadLibrary

app = typer.Typer()
logger = logging.getLogger("smalti")

_CONTIG_PATTERN = re.compile(r"\s*(?P<name>[\w.-]+)\s*[=:]\s*(?P<length>\d{1,9})\s*", re.ASCII)

OutputDirectoryOption = Annotated[Path, typer.Option(help="Output directory.")]


def _parse_contig_lengths(text: str) -> dict[str, int]:
    matches = [_CONTIG_PATTERN.fullmatch(item) for item in text.split(",")]
    lengths = {match["name"]: int(match["length"]) for match in matches if match}
    if len(lengths) < len(matches):
        raise typer.BadParameter(
            f"expected unique names with lengths, such as chr1=1000000,chrX=500000, found {text!r}",
            param_hint="--contigs",
        )
    return lengths


def _parse_vafs(text: str) -> list[float]:
    items = re.split(r"[,\s]+", text.strip())
    try:
        return [float(item.removesuffix("%")) / (100 if item.endswith("%") else 1) for item in items]
    except ValueError:
        raise typer.BadParameter(
            f"expected numbers, such as 0.05,0.1 or 5%,10%, found {text!r}", param_hint="--fractions"
        ) from None


def _check_same_genome(temporary_directory: Path, output_directory: Path) -> None:
    """Raise an error if a new reference or resource would overwrite a different one of another sample."""
    for new_path in sorted(temporary_directory.iterdir()):
        existing_path = output_directory / new_path.name
        if existing_path.exists() and not filecmp.cmp(new_path, existing_path, shallow=False):
            raise InputError(
                existing_path, "is from another genome and would be overwritten; specify another --out"
            )


def _configure_reads(
    platform: str,
    depth: float,
    read_length: int | None,
    contamination: float,
    haplotype_tags: bool,
    short_read_options: dict[str, Any],
    threads: int,
) -> Callable[..., int]:
    """Return the platform's simulator with its library bound, and refuse another platform's options."""
    if platform == "illumina":
        if haplotype_tags:
            raise typer.BadParameter("requires --platform hifi or ont", param_hint="--haplotype-tags")
        read_length = Library.read_length if read_length is None else read_length
        library = Library(depth, read_length, contamination=contamination, **short_read_options)
        return partial(simulate_reads, library=library, threads=threads)
    for name, value in short_read_options.items():
        if value != getattr(Library, name):
            raise typer.BadParameter("requires --platform illumina", param_hint=f"--{name.replace('_', '-')}")
    long_read_library = LongReadLibrary(platform, depth, read_length, contamination, haplotype_tags)
    return partial(simulate_long_reads, library=long_read_library)


@app.command("simulate")
def run_simulate(
    out: OutputDirectoryOption,
    sample: Annotated[str, typer.Option(help="Sample name, and prefix of its files.")] = "sample",
    fasta: Annotated[
        Path | None, typer.Option(help="Indexed FASTA to simulate from. Default: generate a random genome.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(help="BED file of the regions of --fasta to simulate.")
    ] = None,
    contigs: Annotated[
        str, typer.Option(help="Contig names and lengths of the generated genome.")
    ] = "chr1=1000000",
    repeats: Annotated[
        float, typer.Option(min=0, max=20, help="Repeat density of the generated genome, relative to human.")
    ] = 1,
    genome_seed: Annotated[int, typer.Option(min=0, help="Seed of the genome and its population.")] = 0,
    sex: Annotated[
        Literal["female", "male"], typer.Option(case_sensitive=False, help="Sets the ploidy of X and Y.")
    ] = "female",
    mosaics: Annotated[int, typer.Option(min=0, max=10**7, help="Number of mosaic SNVs.")] = 100,
    indels: Annotated[int, typer.Option(min=0, max=10**6, help="Number of mosaic indels.")] = 0,
    mnvs: Annotated[int, typer.Option(min=0, max=10**6, help="Number of mosaic MNVs.")] = 0,
    fractions: Annotated[
        str, typer.Option(help="VAFs of the mosaics, assigned cyclically within each type.")
    ] = "0.05,0.1,0.15,0.25",
    platform: Annotated[
        Literal["illumina", "hifi", "ont"], typer.Option(case_sensitive=False, help="Sequencing platform.")
    ] = "illumina",
    depth: Annotated[float, typer.Option(help="Mean read depth.")] = Library.depth,
    read_length: Annotated[
        int | None,
        typer.Option(help="Mean read length. Default: 150 for illumina, 13,000 for hifi, 25,000 for ont."),
    ] = None,
    haplotype_tags: Annotated[
        bool, typer.Option("--haplotype-tags", help="Write each long read's true haplotype as an HP tag.")
    ] = False,
    insert_size: Annotated[int, typer.Option(help="Mean insert size, in bases.")] = Library.insert_size,
    insert_sd: Annotated[
        int, typer.Option(help="Standard deviation of the insert size.")
    ] = Library.insert_sd,
    instrument: Annotated[
        Literal["novaseq", "hiseq", "constant"],
        typer.Option(case_sensitive=False, help="Base quality model."),
    ] = "novaseq",
    quality: Annotated[int, typer.Option(help="Base quality for --instrument constant.")] = Library.quality,
    contamination: Annotated[float, typer.Option(help="Fraction of fragments from a second individual.")] = 0,
    oxidation: Annotated[float, typer.Option(help="Probability that a G is oxidized and read as T.")] = 0,
    artifacts: Annotated[
        float,
        typer.Option(
            min=0, max=40, help="Rate of paralogs and other artifacts; 1 is typical. Short reads require bwa."
        ),
    ] = 0,
    seed: Seed = 0,
    threads: Annotated[int, typer.Option(min=1, max=1024, help="Number of threads for bwa.")] = 1,
) -> None:
    """Simulate one individual's reads, with mosaic variants at known sites."""
    if regions and not fasta:
        raise typer.BadParameter("requires --fasta", param_hint="--regions")
    if not sample or "/" in sample or not sample.isprintable():
        raise typer.BadParameter(
            f"expected printable text with no slash, found {sample!r}", param_hint="--sample"
        )
    short_read_options = {
        "insert_size": insert_size,
        "insert_sd": insert_sd,
        "instrument": instrument,
        "quality": quality,
        "oxidation": oxidation,
    }
    write_reads = _configure_reads(
        platform, depth, read_length, contamination, haplotype_tags, short_read_options, threads
    )
    vafs, indel_vafs, mnv_vafs = (
        np.resize(_parse_vafs(fractions), count) for count in (mosaics, indels, mnvs)
    )
    check_output_paths([out / f"{sample}.bam", out / f"{sample}.truth.vcf.gz"], fasta, regions)
    with write_atomically(out / f"{sample}.bam") as bam_path:
        directory = bam_path.parent
        if fasta:
            reference = Reference(fasta)
            genome = load_genome(
                reference, read_regions(regions, reference) if regions else None, genome_seed
            )
        else:
            genome = make_genome(directory / "ref.fa", _parse_contig_lengths(contigs), genome_seed, repeats)
            write_bed(genome.repeats, directory / "repeats.bed")
            write_bed(genome.segdups, directory / "segdups.bed")
        write_population(genome, directory / "population.vcf.gz")
        _check_same_genome(directory, out)
        individual = plant_mosaics(
            genome,
            draw_person(genome, seed, sex),
            vafs,
            seed,
            indel_fractions=indel_vafs,
            mnv_fractions=mnv_vafs,
        )
        artifact_rates = Artifacts().scale_rates(artifacts) if artifacts else None
        fragment_count = write_reads(
            genome, individual, bam=bam_path, sample=sample, seed=seed, artifacts=artifact_rates
        )
        write_truth(genome, individual, sample, directory / f"{sample}.truth.vcf.gz")
    mosaic_count = sum(map(len, individual.mosaics.values()))
    unit = "read pairs" if platform == "illumina" else "reads"
    logger.info("Wrote %s %s with %s mosaics to %s", f"{fragment_count:,}", unit, f"{mosaic_count:,}", out)


@app.command("demo-data")
def run_demo_data(out: OutputDirectoryOption, seed: Seed = 0) -> None:
    """Write a small simulated data set, with samplesheets for mosaic calling and rate modeling."""
    write_demo(out, seed)
    logger.info("Wrote the demo data to %s", out)


@app.command("demo-summary")
def run_demo_summary(
    data: Annotated[Path, typer.Option(help="Output directory of demo-data.")],
    results: Annotated[Path, typer.Option(help="Output directory of the pipeline.")],
) -> None:
    """Compare the pipeline's results on the demo data with the truth."""
    print("\n".join(summarize_demo(data, results)))
