"""The inputs of the calling benchmark: real reads that are tiled or converted, and simulated deep ones."""

import random
import shutil
from pathlib import Path

import pysam
from common import READS_DIRECTORY, measure_command, run_smalti_mosaic
from tiled_reads import write_tiled_reads

_NOVASEQ_BAM = "na12878_novaseq_chr21_22/NA12878.bam"
_TILED_INPUTS = {
    "novaseq": (_NOVASEQ_BAM, 8_000_000),
    "tenfold": (_NOVASEQ_BAM, 80_000_000),
    "linked": ("hg002_linked_chr20/HG002.bam", 8_000_000),
    "exome": ("na12878_exome/NA12878.bam", 2_500_000),
}
"""Maps an input's name to its source BAM and its number of covered bases."""

_SIMULATED_INPUTS = {
    "deep": "--contigs chr1=1000000 --depth 500 --instrument hiseq",
    "panel": "--fasta ../deep/ref.fa --regions targets.bed --depth 2000 --instrument hiseq "
    "--insert-size 220 --insert-sd 50",
}
"""Maps an input's name to its options for `simulate`."""

_CANDIDATE_COUNTS = (1000, 10_000)
_TRANSITIONS = {"A": "G", "C": "T", "G": "A", "T": "C"}

_TRIO_SAMPLES = ("HG002", "HG003", "HG004")
_TRIO_PEDIGREE = "trio HG002 HG003 HG004 1\ntrio HG003 0 0 1\ntrio HG004 0 0 2\n"


def _write_random_candidates(directory: Path) -> None:
    """Write sites.COUNT.vcf, with transitions at random positions of ref.fa."""
    with pysam.FastaFile(str(directory / "ref.fa")) as fasta:
        sequence = fasta["chr1"].upper()
    for candidate_count in _CANDIDATE_COUNTS:
        positions = random.Random(0).sample(range(len(sequence)), 2 * candidate_count)
        known_positions = [position for position in positions if sequence[position] in _TRANSITIONS]
        lines = ["##fileformat=VCFv4.2\n", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"]
        for position in sorted(known_positions[:candidate_count]):
            ref = sequence[position]
            lines.append(f"chr1\t{position + 1}\t.\t{ref}\t{_TRANSITIONS[ref]}\t.\t.\t.\n")
        (directory / f"sites.{candidate_count}.vcf").write_text("".join(lines))


def _write_tiled_input(name: str, directory: Path) -> None:
    source_bam, covered_base_count = _TILED_INPUTS[name]
    write_tiled_reads(READS_DIRECTORY / source_bam, directory, covered_base_count)
    _write_random_candidates(directory)
    if name == "novaseq":
        command = ["samtools", "view", "-C", "-T", "ref.fa", "--write-index", "-o", "reads.cram", "reads.bam"]
        measure_command(command, directory)


def _write_simulated_input(name: str, directory: Path) -> None:
    if name == "panel":
        lines = (f"chr1\t{start}\t{start + 600}\n" for start in range(1000, 980_000, 4900))
        (directory / "targets.bed").write_text("".join(lines))
        deep_directory = generate_input(directory.parent, "deep")
        for file_name in ("ref.fa", "ref.fa.fai"):
            shutil.copyfile(deep_directory / file_name, directory / file_name)
    options = _SIMULATED_INPUTS[name].split()
    run_smalti_mosaic("simulate", "--out=.", "--sample=reads", *options, working_directory=directory)


def _write_trio_input(name: str, directory: Path) -> None:
    """Copy a trio's CRAMs, convert them to BAM, and write a samplesheet for each format."""
    source_directory = READS_DIRECTORY / name
    for sample in _TRIO_SAMPLES:
        for suffix in (".cram", ".cram.crai"):
            shutil.copyfile(source_directory / f"{sample}{suffix}", directory / f"{sample}{suffix}")
        options = ("-T", source_directory / "ref.fa.gz", "--write-index", "-o", f"{sample}.bam")
        measure_command(["samtools", "view", *options, f"{sample}.cram"], directory)
    (directory / "trio.ped").write_text(_TRIO_PEDIGREE)
    for suffix in ("bam", "cram"):
        lines = [f"{sample}.{suffix},{sample}\n" for sample in _TRIO_SAMPLES]
        (directory / f"trio.{suffix}.csv").write_text("".join(["reads,sample\n", *lines]))


def generate_input(input_root: Path, name: str) -> Path:
    """Write an input to its subdirectory of `input_root`, unless that is complete, and return it."""
    directory = input_root / name
    marker_path = directory / "complete"
    if not marker_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        if name in _TILED_INPUTS:
            _write_tiled_input(name, directory)
        elif name in _SIMULATED_INPUTS:
            _write_simulated_input(name, directory)
        elif name == "demo":
            run_smalti_mosaic("demo-data", "--out", directory)
        else:
            _write_trio_input(name, directory)
        marker_path.touch()
    return directory
