"""The real samples of the accuracy benchmark, and their copies with spike-ins."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from accuracy_calls import Caller, PendingCalls, run_command
from common import CHR20_DIRECTORY, CHR20_FASTA, READS_DIRECTORY, create_temporary_directory
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from smalti.alignment.random_variants import draw_variants
from smalti.alignment.variant_arrays import format_alleles
from smalti.genome.bases import BASE_SYMBOLS, N, T, encode_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import (
    Regions,
    build_interval_mask,
    contains_positions,
    merge_intervals,
    subtract_intervals,
    sum_interval_lengths,
)
from smalti.genome.variants import Variant, VariantType
from smalti.io.interval_files import read_regions
from smalti.simulate.spike.plan import SiteSpacer
from smalti.training.read_sets import find_fold

VAFS = (0.05, 0.1, 0.15, 0.2, 0.3)

_MIN_SPACING = 500
"""In bases. Closer spike-ins would share fragments, and so affect each other's phase."""

_TYPE_PROBABILITIES = {VariantType.SNV: 0.5, None: 0.38, VariantType.MNV: 0.12}
_CANDIDATES_PER_BASE = 1 / 100
_DE_NOVO_CANDIDATES_PER_BASE = 1 / 200

_MIN_SPIKED_BASES = 300_000
"""A smaller sample has several copies, up to _MAX_COPY_COUNT."""

_MAX_COPY_COUNT = 4
_CONTEXT_LENGTH = 7
_DE_NOVO_VCF = CHR20_DIRECTORY / "denovo_three_studies.vcf.gz"


class RealSample(NamedTuple):
    """One healthy individual's reads. `assay` is "genome", "exome" or "amplicon"."""

    dataset: str
    individual: str
    assembly: str
    assay: str = "genome"

    def __str__(self) -> str:
        return f"{self.dataset}.{self.individual}"

    @property
    def fasta_path(self) -> Path:
        """The dataset's reference."""
        return READS_DIRECTORY / self.dataset / "ref.fa.gz"

    @property
    def regions_path(self) -> Path:
        """The BED file of the regions that the reads cover."""
        return READS_DIRECTORY / self.dataset / "regions.bed"

    def get_reads_path(self) -> Path:
        """Return the unaltered BAM or CRAM."""
        return next((READS_DIRECTORY / self.dataset).glob(f"{self.individual}.*am"))

    def list_mixed_copies(self, cache_directory: Path) -> list["SpikedCopy"]:
        """Return the copies with random SNVs, indels and MNVs."""
        copy_count = min(math.ceil(_MIN_SPIKED_BASES / count_bases(load_regions(self))), _MAX_COPY_COUNT)
        return [SpikedCopy(self, f"mixed-{index}", cache_directory) for index in range(copy_count)]

    def get_de_novo_copy(self, cache_directory: Path) -> "SpikedCopy":
        """Return the copy whose SNVs have the contexts of real de novo mutations."""
        return SpikedCopy(self, "de-novo", cache_directory)

    def submit_call(self, caller: Caller, name: str, reads_path: Path, *options: object) -> PendingCalls:
        """Start a cross-validated call of this sample's reads, or of a copy."""
        folds = {contig: find_fold(self.dataset, self.individual, contig) for contig in load_regions(self)}
        arguments = (reads_path, "--fasta", self.fasta_path, "--regions", self.regions_path, *options)
        return caller.submit(f"{self}.{name}", folds, *arguments)


class SpikedCopy(NamedTuple):
    """A copy of a sample's reads with spike-ins, which its name determines."""

    sample: RealSample
    name: str
    cache_directory: Path

    def get_path(self, suffix: str) -> Path:
        """Return the path of one of the copy's files."""
        return self.cache_directory / "spiked" / f"{self.sample}.{self.name}{suffix}"

    def submit_call(self, caller: Caller, *options: str) -> PendingCalls:
        """Start a cross-validated call."""
        return self.sample.submit_call(
            caller, "".join([self.name, *options]), self.get_path(".bam"), *options
        )


_TRIO = ("HG002", "HG003", "HG004")

SAMPLES = (
    *(RealSample("giab_trio_novaseq_chr21", individual, "GRCh38") for individual in _TRIO),
    *(RealSample("giab_trio_abo", individual, "GRCh37") for individual in _TRIO),
    *(RealSample("platinum_three_sv_loci", name, "GRCh37") for name in ("NA12878", "NA12889", "NA12890")),
    RealSample("hg002_300x_chr1", "HG002", "GRCh37"),
    RealSample("hg002_linked_chr1", "HG002", "GRCh38"),
    RealSample("hg002_linked_chr20", "HG002", "GRCh37"),
    RealSample("hg005_2x250_chr1", "HG005", "GRCh37"),
    RealSample("na12878_hiseq2000_chr20_21", "NA12878", "GRCh37"),
    RealSample("na12878_hiseq_chr1", "NA12878", "GRCh37"),
    RealSample("na12878_novaseq_chr21_22", "NA12878", "GRCh38"),
    RealSample("na12878_exome", "NA12878", "GRCh38", "exome"),
    RealSample("hcc1395_exome_chr22", "HCC1395BL", "GRCh38", "exome"),
    RealSample("na12878_haloplex", "NA12878", "GRCh37", "amplicon"),
)

CONFIRMATION_SAMPLES = tuple(RealSample("giab_trio_five_loci", individual, "GRCh37") for individual in _TRIO)
"""No model or threshold may be chosen on these."""


def count_bases(regions: Regions) -> int:
    """Return the total length of `regions`."""
    return sum(map(sum_interval_lengths, regions.values()))


@cache
def load_regions(sample: RealSample) -> Regions:
    """Return the regions that a sample's reads cover."""
    return read_regions(sample.regions_path, Reference(sample.fasta_path))


@cache
def load_unmasked_regions(sample: RealSample) -> Regions:
    """Return a sample's regions outside the segmental duplications."""
    mask_path = READS_DIRECTORY / "annotation" / f"segdup_and_clustered.{sample.assembly}.bed.gz"
    unmasked_regions = {}
    with pysam.TabixFile(str(mask_path)) as mask_file:
        aliases = {name.removeprefix("chr"): name for name in mask_file.contigs}
        for contig, intervals in load_regions(sample).items():
            alias = aliases.get(contig.removeprefix("chr"))
            rows = mask_file.fetch(alias, parser=pysam.asBed()) if alias else []
            mask = np.array([(row.start, row.end) for row in rows], np.int64).reshape(-1, 2)
            unmasked_regions[contig] = subtract_intervals(intervals, merge_intervals(mask))
    return unmasked_regions


def is_unmasked(sample: RealSample, variant: Variant) -> bool:
    """Return whether a variant is in a sample's regions and outside the segmental duplications."""
    return bool(
        contains_positions(load_unmasked_regions(sample)[variant.contig], np.array([variant.start]))[0]
    )


def _iterate_loci(
    fasta_path: Path, regions_path: Path
) -> Iterator[tuple[str, int, NDArray[np.uint8], NDArray[np.bool_]]]:
    """Yield the contig, the start, the bases and a mask of the regions, for each cluster of regions."""
    reference = Reference(fasta_path)
    for contig, intervals in read_regions(regions_path, reference).items():
        for start, end in merge_intervals(intervals + np.array([-_MIN_SPACING, _MIN_SPACING])).tolist():
            yield (
                contig,
                start,
                reference.fetch(contig, start, end),
                build_interval_mask(intervals, start, end),
            )


def draw_mixed_variants(fasta_path: Path, regions_path: Path, rng: np.random.Generator) -> list[Variant]:
    """Draw SNVs, indels and MNVs in the regions, regardless of the reads and more densely than they fit."""
    candidates = []
    for contig, start, bases, is_target in _iterate_loci(fasta_path, regions_path):
        for variant_type, probability in _TYPE_PROBABILITIES.items():
            count = rng.poisson(is_target.sum() * probability * _CANDIDATES_PER_BASE)
            variants = draw_variants(bases, start, is_target, count, variant_type, rng)
            refs, alts = (alleles.to_pylist() for alleles in format_alleles(variants))
            candidates += [
                Variant(contig, *row) for row in zip(variants["pos"].tolist(), refs, alts, strict=True)
            ]
    return candidates


@cache
def _read_de_novo_mutations() -> list[tuple[bytes, int]]:
    """Return the base codes of each de novo SNV's context, and its ALT, on both strands."""
    reference = Reference(CHR20_FASTA)
    (contig,) = reference.lengths
    radius = _CONTEXT_LENGTH // 2
    mutations = []
    with pysam.VariantFile(str(_DE_NOVO_VCF)) as vcf:
        for record in vcf:
            if len("".join(record.alleles)) == 2:
                context = reference.fetch(contig, record.start - radius, record.start + radius + 1)
                (alt,) = encode_bases(record.alts[0]).tolist()
                mutations += [(context.tobytes(), alt), ((T - context[::-1]).tobytes(), T - alt)]
    return mutations


def _draw_de_novo_variants(sample: RealSample, rng: np.random.Generator) -> list[Variant]:
    """Draw real de novo SNVs, and move each to a site of the sample that has its 7-mer."""
    radius = _CONTEXT_LENGTH // 2
    sites_by_context = defaultdict(list)
    for contig, start, bases, is_target in _iterate_loci(sample.fasta_path, sample.regions_path):
        contexts = sliding_window_view(bases, _CONTEXT_LENGTH)
        for offset in np.flatnonzero(is_target[radius:-radius] & (contexts.max(axis=1) < N)).tolist():
            sites_by_context[contexts[offset].tobytes()].append((contig, start + offset + radius))
    mutations = _read_de_novo_mutations()
    candidates = []
    count = round(count_bases(load_regions(sample)) * _DE_NOVO_CANDIDATES_PER_BASE)
    for index in rng.integers(len(mutations), size=count):
        context, alt = mutations[index]
        if sites := sites_by_context[context]:
            candidates.append(
                Variant(*sites[rng.integers(len(sites))], BASE_SYMBOLS[context[radius]], BASE_SYMBOLS[alt])
            )
    return candidates


def write_spiked_bam(
    reads_path: Path,
    fasta_path: Path,
    vafs: Mapping[Variant, float],
    bam_path: Path,
    rng: np.random.Generator,
) -> list[Variant]:
    """Spike a random, well-spaced subset of the variants of `vafs` into the reads, and return the subset."""
    candidates = list(vafs)
    spacer = SiteSpacer(_MIN_SPACING)
    shuffled_candidates = (candidates[index] for index in rng.permutation(len(candidates)))
    variants = [variant for variant in shuffled_candidates if spacer.try_add(variant.contig, variant.start)]
    with create_temporary_directory() as directory:
        sites_path = directory / "sites.csv"
        rows = (
            f"{variant.contig},{variant.start + 1},{variant.ref},{variant.alt},{vafs[variant]}\n"
            for variant in variants
        )
        sites_path.write_text("chrom,pos,ref,alt,fraction\n" + "".join(rows))
        inputs = (reads_path, "--fasta", fasta_path, "--sites", sites_path)
        run_command("spike", *inputs, "--realign", "--seed", rng.integers(1, 1000), "--out", bam_path)
    return variants


def write_spiked_copy(copy: SpikedCopy) -> None:
    """Write a copy's BAM and truth set, unless they are cached."""
    if copy.get_path(".truth.vcf.gz").exists():
        return
    sample = copy.sample
    rng = np.random.default_rng(list(f"{sample}.{copy.name}".encode()))
    if copy.name == "de-novo":
        candidates = _draw_de_novo_variants(sample, rng)
    else:
        candidates = draw_mixed_variants(sample.fasta_path, sample.regions_path, rng)
    vafs = dict(zip(candidates, rng.choice(VAFS, len(candidates)).tolist(), strict=True))
    write_spiked_bam(sample.get_reads_path(), sample.fasta_path, vafs, copy.get_path(".bam"), rng)
