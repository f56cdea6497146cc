"""Phasing, sensitivity, false calls and speed on real HiFi and Nanopore reads.

usage: python benchmarks/long_reads.py [SECTION ...] [--training] [--platform NAME]

Accuracy is measured on the held-out third of each read set, or with --training on the other two thirds.
HP tags are removed from every file that is called. `speed` needs bcftools.
"""

import argparse
import csv
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from common import (
    DATA_DIRECTORY,
    create_temporary_directory,
    measure_command,
    print_header,
    print_row,
    run_smalti_mosaic,
)
from tiled_reads import write_tiled_reads

from smalti.alignment.alignments import Alignments
from smalti.alignment.decoder import hash_string
from smalti.alignment.pileup import UNPHASED
from smalti.alignment.platforms import HIFI, ONT
from smalti.alignment.read_phasing import build_phased_window
from smalti.cli.mosaic import app
from smalti.genome.reference import Reference
from smalti.genome.regions import sum_interval_lengths
from smalti.training.long_read_sets import REAL_LONG_READ_SETS, RealLongReadSet

_SECTIONS = ("phasing", "false-calls", "sensitivity", "speed")
_SPIKE_IN_VAFS = (0.1, 0.15, 0.2, 0.25, 0.3)
_ROUND_COUNT = 5
_BASES_PER_SPIKE_IN = 2500
_MIN_EDITED_READS = {HIFI: 4, ONT: 5}
_MIN_HOMOPOLYMER_LENGTH = 4
_NOT_SPIKED = "other PASS records"
_TILED_BASES = 10_000_000

type VariantKey = tuple[int, str, str]
"""POS, REF and ALT."""


class Evaluation(NamedTuple):
    """A read set, the part of it that is evaluated, and a directory for its files."""

    read_set: RealLongReadSet
    intervals: np.ndarray
    directory: Path

    @property
    def label(self) -> str:
        return f"{self.read_set.platform.label}, {self.read_set.files.individual}"

    @property
    def fasta_path(self) -> Path:
        return self.read_set.files.get_fasta_path(DATA_DIRECTORY)

    @property
    def reads_path(self) -> Path:
        return Path(self.read_set.files.open_alignments(DATA_DIRECTORY).path)

    def write_regions(self) -> Path:
        """Write `intervals` as a BED file, and return its path."""
        path = self.directory / "regions.bed"
        path.write_text("".join(f"{self.read_set.contig}\t{start}\t{end}\n" for start, end in self.intervals))
        return path

    def remove_tags(self, reads_path: Path) -> Path:
        """Copy some reads to a BAM file without their HP and PS tags, and return its path."""
        path = self.directory / "untagged.bam"
        options = ["-u", "-x", "HP", "-x", "PS", "-T", str(self.fasta_path), "-o", str(path)]
        pysam.view(*options, str(reads_path), catch_stdout=False)
        pysam.index(str(path))
        return path

    def run_command(self, command: str, reads_path: Path, *options: object) -> None:
        """Run `smalti-mosaic` in this process, on the evaluated regions."""
        arguments = [command, reads_path, "--fasta", self.fasta_path, "--regions", self.write_regions()]
        app(["--quiet", *map(str, [*arguments, *options])], standalone_mode=False)

    def call(self, reads_path: Path) -> dict[VariantKey, dict[str, str]]:
        """Call some reads with default settings, and return the rows of the table of calls."""
        self.run_command("call", self.remove_tags(reads_path), "--out", self.directory / "calls.vcf.gz")
        with (self.directory / "calls.tsv").open() as file:
            rows = csv.DictReader(file, delimiter="\t")
            return {(int(row["pos"]), row["ref"], row["alt"]): row for row in rows}


def _read_haplotype_tags(evaluation: Evaluation) -> dict[int, tuple[int, int]]:
    """Return PS and HP of each tagged primary alignment, by the hash of its name."""
    tags = {}
    with pysam.AlignmentFile(evaluation.reads_path, reference_filename=str(evaluation.fasta_path)) as file:
        for read in file:
            if read.has_tag("HP") and not read.is_supplementary:
                name = np.frombuffer(read.query_name.encode(), np.uint8)
                tags[int(hash_string(name.ctypes.data, len(name)))] = (read.get_tag("PS"), read.get_tag("HP"))
    return tags


def measure_phasing(evaluations: Sequence[Evaluation]) -> None:
    """Print the agreement with the HP tags. Haplotypes are matched within each pair of phase blocks."""
    print_header(
        "reads", "reads", "phased", "with an HP tag", "same haplotype", "other haplotype", "unphased"
    )
    for evaluation in evaluations:
        read_set = evaluation.read_set
        tags = _read_haplotype_tags(evaluation)
        alignments = Alignments(
            evaluation.remove_tags(evaluation.reads_path), Reference(evaluation.fasta_path)
        )
        haplotypes = {}
        for interval in evaluation.intervals:
            for batch in alignments.read_batches(read_set.contig, interval[None]):
                records = build_phased_window(batch, alignments.reference, read_set.platform).reads.records
                for name, haplotype in records[records["is_counted"]][["name", "haplotype"]].tolist():
                    haplotypes[name] = (batch.start, haplotype)
        counts_by_block = defaultdict(Counter)
        tagged_names = tags.keys() & haplotypes.keys()
        for name in tagged_names:
            phase_set, tag = tags[name]
            batch_start, haplotype = haplotypes[name]
            if haplotype != UNPHASED:
                counts_by_block[batch_start, phase_set, haplotype // 2][(haplotype + tag) % 2] += 1
        same_count = sum(max(counts.values()) for counts in counts_by_block.values())
        compared_count = sum(counts.total() for counts in counts_by_block.values())
        phased_count = sum(haplotype != UNPHASED for _, haplotype in haplotypes.values())
        comparison = (
            _format_fraction(same_count, len(tagged_names)),
            compared_count - same_count,
            len(tagged_names) - compared_count,
        )
        print_row(
            evaluation.label,
            len(haplotypes),
            phased_count,
            len(tagged_names),
            *(comparison if tagged_names else ("", "", "")),
        )


def _format_fraction(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count}/{total})" if total else ""


def count_false_calls(evaluations: Sequence[Evaluation]) -> None:
    """Print the calls in the unaltered reads."""
    print_header("reads", "kb", "records", "pass on counts", "PASS")
    for evaluation in evaluations:
        rows = evaluation.call(evaluation.reads_path).values()
        print_row(
            evaluation.label,
            round(sum_interval_lengths(evaluation.intervals) / 1000),
            len(rows),
            sum(float(row["count_odds"]) > 0 for row in rows),
            sum(row["filter"] == "PASS" for row in rows),
        )


def _changes_homopolymer(record: pysam.VariantRecord, fasta: pysam.FastaFile) -> bool:
    changed_bases = max(record.alleles, key=len)[1:]
    following_bases = fasta.fetch(record.contig, record.pos, record.pos + _MIN_HOMOPOLYMER_LENGTH).upper()
    return len(set(changed_bases + following_bases)) == 1


class SpikeInOutcome(NamedTuple):
    """One spike-in with enough edited reads. `reason` is PASS, or why it is not."""

    variant_class: str
    vaf: float
    reason: str


def _describe_call(row: dict[str, str] | None) -> str:
    if row is None:
        return "no record"
    return row["reason"] if row["filter"] == "LowQual" else row["filter"]


def _spike_and_call(evaluation: Evaluation, option: str, seed: int) -> Iterator[SpikeInOutcome]:
    counts = {"--mosaics": 0, option: sum_interval_lengths(evaluation.intervals) // _BASES_PER_SPIKE_IN}
    spiked_path = evaluation.directory / "spiked.bam"
    evaluation.run_command(
        "spike",
        evaluation.reads_path,
        *(f"{name}={count}" for name, count in counts.items()),
        f"--fractions={','.join(map(str, _SPIKE_IN_VAFS))}",
        f"--seed={seed}",
        f"--out={spiked_path}",
    )
    rows = evaluation.call(spiked_path)
    with (
        pysam.VariantFile(spiked_path.with_suffix(".truth.vcf.gz")) as truth,
        pysam.FastaFile(str(evaluation.fasta_path)) as fasta,
    ):
        for record in truth:
            row = rows.pop((record.pos, *record.alleles), None)
            sample = record.samples[0]
            if sample["EF"] >= _MIN_EDITED_READS[evaluation.read_set.platform]:
                variant_class = {"--mosaics": "SNVs", "--mnvs": "MNVs"}.get(option) or (
                    "indels in homopolymers" if _changes_homopolymer(record, fasta) else "other indels"
                )
                yield SpikeInOutcome(variant_class, round(sample["AF"][0], 2), _describe_call(row))
    yield from (SpikeInOutcome(_NOT_SPIKED, 0, "PASS") for row in rows.values() if row["filter"] == "PASS")


def measure_sensitivity(evaluations: Sequence[Evaluation]) -> None:
    """Print the fraction of the spike-ins that pass, by VAF, and why the others do not."""
    outcomes_by_row = defaultdict(list)
    false_counts = dict.fromkeys((evaluation.read_set.platform.label for evaluation in evaluations), 0)
    for evaluation in evaluations:
        platform = evaluation.read_set.platform
        options = ["--mosaics"] * _ROUND_COUNT + (
            ["--indels"] * _ROUND_COUNT + ["--mnvs"]
        ) * platform.calls_indels
        for seed, option in enumerate(options):
            for outcome in _spike_and_call(evaluation, option, seed):
                if outcome.variant_class == _NOT_SPIKED:
                    false_counts[platform.label] += 1
                else:
                    outcomes_by_row[f"{platform.label}, {outcome.variant_class}"].append(outcome)
    print_header("spike-ins", "PASS", *(f"at {vaf:.0%}" for vaf in _SPIKE_IN_VAFS), "the others")
    for label, outcomes in outcomes_by_row.items():
        reasons = Counter(outcome.reason for outcome in outcomes)
        pass_count = reasons.pop("PASS", 0)
        is_pass_by_vaf = [
            [outcome.reason == "PASS" for outcome in outcomes if outcome.vaf == vaf] for vaf in _SPIKE_IN_VAFS
        ]
        print_row(
            label,
            _format_fraction(pass_count, len(outcomes)),
            *(f"{np.mean(is_pass):.0%}" if is_pass else "" for is_pass in is_pass_by_vaf),
            ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()),
        )
    print(f"\n{_NOT_SPIKED} in the spiked reads: {false_counts}")


def measure_speed(evaluations: Sequence[Evaluation]) -> None:
    """Print the CPU time of `call` and of `bcftools mpileup`, on one whole read set of each platform."""
    print_header(
        "reads", "Gbases", "call, CPU s", "peak MB", "mpileup -B -I, CPU s", "speed-up", "decoding, CPU s"
    )
    for evaluation in {evaluation.read_set.platform: evaluation for evaluation in evaluations}.values():
        directory = evaluation.directory
        source_path = evaluation.remove_tags(evaluation.reads_path)
        for path in evaluation.fasta_path.parent.glob("ref.fa.gz*"):
            (directory / path.name).symlink_to(path)
        # A read is tiled only if it lies within the region, so the region is that of all reads.
        with pysam.AlignmentFile(source_path) as file:
            spans = np.array([(read.reference_start, read.reference_end) for read in file])
        evaluation._replace(intervals=np.array([[spans.min(), spans.max()]])).write_regions()
        write_tiled_reads(source_path, directory, _TILED_BASES)
        with pysam.AlignmentFile(directory / "reads.bam") as file:
            read_bases = sum(read.query_length for read in file)
            contig, contig_length = file.references[0], file.lengths[0]
        arguments = ["call", "reads.bam", "--fasta", "ref.fa", "--out", "calls.vcf.gz"]
        run_smalti_mosaic(*arguments, working_directory=directory)  # compiles the kernels
        usage = run_smalti_mosaic(*arguments, working_directory=directory)
        mpileup_command = ["bcftools", "mpileup", "-B", "-I", "-Ou", "-f", "ref.fa", "reads.bam"]
        # bcftools needs half an hour for all of the Nanopore reads, so it is timed on one of the copies.
        copy_length = spans.max() - spans.min()
        mpileup_usage = measure_command([*mpileup_command, "-r", f"{contig}:1-{copy_length}"], directory)
        mpileup_seconds = mpileup_usage.cpu_seconds * contig_length / copy_length
        print_row(
            evaluation.label,
            f"{read_bases / 1e9:.2f}",
            f"{usage.cpu_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            f"{mpileup_seconds:.1f}",
            f"{mpileup_seconds / usage.cpu_seconds:.1f}",
            f"{measure_command(['samtools', 'view', '-c', 'reads.bam'], directory).cpu_seconds:.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", choices=_SECTIONS, help="default: all")
    parser.add_argument("--training", action="store_true", help="evaluate the thirds that are not held out")
    parser.add_argument("--platform", choices=[HIFI.name, ONT.name], help="default: both")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    measurements = (measure_phasing, count_false_calls, measure_sensitivity, measure_speed)
    with create_temporary_directory() as root:
        evaluations = []
        for read_set in REAL_LONG_READ_SETS:
            if arguments.platform not in (None, read_set.platform.name):
                continue
            directory = root / read_set.files.individual
            directory.mkdir()
            intervals = (
                read_set.get_training_intervals() if arguments.training else read_set.get_held_out_intervals()
            )
            evaluations.append(Evaluation(read_set, intervals, directory))
        for section, measure in zip(_SECTIONS, measurements, strict=True):
            if section in (arguments.sections or _SECTIONS):
                measure(evaluations)


if __name__ == "__main__":
    main()
