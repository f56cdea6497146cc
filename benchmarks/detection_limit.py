"""Checks each target's limit of detection with independent spike-ins.

    python benchmarks/detection_limit.py [NAME...]

Each sample is called, and `spike --realign` then edits variants into a copy of its BAM, at uniform positions
of the targets and at each target's own `lod95` or `lod95_indel`. A target that has none gets variants at 10%,
to check its `sensitivity_0.1`. NAME selects the samples whose names contain it.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy_calls import call_sample, classify_variant, is_passed, run_command
from accuracy_samples import SAMPLES, draw_mixed_variants, write_spiked_bam
from common import create_temporary_directory, print_header, print_row

from smalti.calling.targets import merge_records, select_targets
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_interval_records

_FALLBACK_VAF = 0.1
_TARGET_LENGTH = 5000
_SIMULATED_LENGTHS_BY_DEPTH = {60: 600_000, 250: 200_000, 800: 100_000}
_COPY_COUNTS = {"hg002_300x_chr1.HG002": 8, "na12878_haloplex.NA12878": 2, "hcc1395_exome_chr22.HCC1395BL": 1}
_SIMULATED_COPY_COUNT = 3
_FIRST_SEED = 200  # the sensitivity model was developed with lower seeds


class Sample(NamedTuple):
    """The inputs of a call, and the number of spiked copies to make."""

    reads_path: Path
    fasta_path: Path
    regions_path: Path
    copy_count: int


def simulate_sample(directory: Path, depth: int) -> Sample:
    """Simulate a genome with the default artifacts and no mosaics, and divide it into targets."""
    length = _SIMULATED_LENGTHS_BY_DEPTH[depth]
    seed = _FIRST_SEED + depth
    options = ("--contigs", f"chr1={length}", "--depth", depth, "--seed", seed, "--genome-seed", seed)
    run_command("simulate", "--out", directory, "--mosaics", 0, "--artifacts", 1, *options)
    starts = range(_TARGET_LENGTH, length - _TARGET_LENGTH, _TARGET_LENGTH)
    regions_path = directory / "targets.bed"
    regions_path.write_text(
        "".join(f"chr1\t{start}\t{start + _TARGET_LENGTH}\tT{start}\n" for start in starts)
    )
    return Sample(directory / "sample.bam", directory / "ref.fa", regions_path, _SIMULATED_COPY_COUNT)


def iterate_outcomes(sample: Sample, directory: Path) -> Iterator[tuple[str, bool, float, float, bool]]:
    """Yield each spike-in's type, whether it is at a limit, its VAF, claimed sensitivity and result."""
    options = ("--fasta", sample.fasta_path, "--regions", sample.regions_path)
    call_sample((sample.reads_path, *options), directory / "unaltered.vcf.gz")
    with (directory / "unaltered.targets.tsv").open() as tsv_file:
        rows_by_name = {row["name"]: row for row in csv.DictReader(tsv_file, delimiter="\t")}
    records = merge_records(read_interval_records(sample.regions_path, Reference(sample.fasta_path)))
    rows_by_position = {
        (contig, position): rows_by_name[name]
        for contig, start, end, name in select_targets(records, [])
        for position in range(start, end)
    }
    for copy_index in range(sample.copy_count):
        rng = np.random.default_rng(_FIRST_SEED + copy_index)
        claims = {}
        for variant in draw_mixed_variants(sample.fasta_path, sample.regions_path, rng):
            if (name := classify_variant(variant)) != "MNV":
                suffix = "" if name == "SNV" else "_indel"
                row = rows_by_position[variant.contig, variant.start]
                if limit := row[f"lod95{suffix}"]:
                    claims[variant] = (name, True, float(limit), 0.95)
                else:
                    claims[variant] = (
                        name,
                        False,
                        _FALLBACK_VAF,
                        float(row[f"sensitivity{suffix}_{_FALLBACK_VAF}"]),
                    )
        bam_path = directory / "spiked.bam"
        vafs = {variant: vaf for variant, (_, _, vaf, _) in claims.items()}
        variants = write_spiked_bam(sample.reads_path, sample.fasta_path, vafs, bam_path, rng)
        calls = call_sample((bam_path, *options), directory / "spiked.vcf.gz")
        yield from ((*claims[variant], is_passed(calls, variant)) for variant in variants)


def main(name_parts: list[str]) -> None:
    """Print the claimed and the observed sensitivity of each sample."""
    real_samples = {
        str(sample): Sample(
            sample.get_reads_path(), sample.fasta_path, sample.regions_path, _COPY_COUNTS[str(sample)]
        )
        for sample in SAMPLES
        if str(sample) in _COPY_COUNTS
    }
    depths = {f"simulated {depth}x": depth for depth in _SIMULATED_LENGTHS_BY_DEPTH}
    print_header("sample", "type", "spiked at", "median VAF", "spike-ins", "claimed", "found")
    for sample_name in (*depths, *real_samples):
        if not any(part in sample_name for part in name_parts or [""]):
            continue
        outcomes = defaultdict(list)
        with create_temporary_directory() as directory:
            sample = real_samples.get(sample_name) or simulate_sample(directory, depths[sample_name])
            for type_name, is_at_limit, *values in iterate_outcomes(sample, directory):
                outcomes[type_name, is_at_limit].append(values)
        for (type_name, is_at_limit), rows in sorted(outcomes.items()):
            vafs, claimed_sensitivities, passes = np.array(rows).T
            fields = (
                f"{np.median(vafs):.1%}",
                len(rows),
                f"{claimed_sensitivities.mean():.1%}",
                f"{passes.mean():.1%}",
            )
            print_row(sample_name, type_name, "the limit" if is_at_limit else "no limit", *fields)


if __name__ == "__main__":
    main(sys.argv[1:])
