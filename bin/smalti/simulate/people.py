"""Diploid individuals from one simulated population, and their mosaic variants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.alignment.random_variants import draw_variants
from smalti.core.errors import InputError
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.ploidy import Sex, get_haploid_intervals, get_ploidies
from smalti.genome.regions import (
    NO_INTERVALS,
    IntervalArray,
    build_interval_mask,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
    sum_interval_lengths,
)
from smalti.genome.variants import VariantType
from smalti.io.vcf_writer import write_vcf
from smalti.simulate.draws import create_rng, draw_log_uniform, draw_poisson_positions
from smalti.simulate.genome import Genome
from smalti.simulate.spectrum import HUMAN, Spectrum
from smalti.simulate.variants import (
    BOTH_HAPLOTYPES,
    MAX_GERMLINE_INDEL_LENGTH,
    NO_VARIANTS,
    SimulatedVariantArray,
    compute_variant_intervals,
    create_indels,
    create_snvs,
    find_tandem_repeats,
    format_vcf_alleles,
    import_variants,
    merge_variants,
    select_anchored_indels,
)

_SNV_HETEROZYGOSITY = 1e-3  # per base
# Spectrum rates assume equally frequent contexts. This compensates for the genome's CpG depletion.
_SNV_RATE_CORRECTION = 1.25
_INDEL_HETEROZYGOSITY = 6e-5  # per base, outside tandem repeats, which add about as much again
_INDEL_LENGTH_EXPONENT = 1.9  # of the Zipf distribution
_POLYMORPHIC_TANDEM_LENGTH = 16  # bases; a tandem repeat of this length is always polymorphic
_SINGLE_UNIT_PROBABILITY = 0.6  # that a tandem repeat's alleles differ by one unit

_MIN_ALLELE_FREQUENCY = 1e-4
_MIN_CATALOGED_FREQUENCY = 5e-3  # rarer alleles are omitted from the population VCF
# Under neutrality, the density of sites at frequency f is the heterozygosity divided by f.
_SITES_PER_HETEROZYGOUS_SITE = -np.log(_MIN_ALLELE_FREQUENCY)

_MAX_MOSAIC_VAF = 0.5
_MIN_BASES_PER_MOSAIC = 10
_OVERSAMPLING_FACTORS = (2, 8, 32)  # tried in turn, until a draw has enough distinct sites

TRUTH_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "pos": pa.int64(),  # 0-based
        "ref": pa.string(),
        "alt": pa.string(),
        "label": pa.string(),  # a value of INFO/CLASS
        "fraction": pa.float64(),  # the expected VAF
        "genotype": pa.string(),  # phased
    }
)


@dataclass(frozen=True)
class Individual:
    """An individual's variants, by contig and sorted by position. Tissues differ in `mosaics` only."""

    sex: Sex
    germline: dict[str, SimulatedVariantArray]
    mosaics: dict[str, SimulatedVariantArray] = field(default_factory=dict)

    def get_variants(self, contig: str) -> SimulatedVariantArray:
        """Return a new, sorted array of the germline and mosaic variants on `contig`."""
        return merge_variants(self.germline[contig], self.mosaics.get(contig, NO_VARIANTS))


def count_haplotypes(
    genome: Genome, contig: str, positions: NDArray[np.int64], sex: Sex
) -> NDArray[np.int64]:
    """Return the number of simulated haplotypes at each position: 0, 1 or 2."""
    ploidy = get_ploidies(contig, genome.reference.lengths[contig], sex, positions).astype(np.int64)
    # Both copies of a pseudoautosomal region are simulated on X, as with a PAR-masked reference.
    return (ploidy == 1) * int(sex == "male") if normalize_contig_name(contig) == "Y" else ploidy


def _draw_population_indels(
    bases: NDArray[np.uint8], intervals: IntervalArray, rng: np.random.Generator
) -> SimulatedVariantArray:
    random_positions = draw_poisson_positions(
        intervals, _INDEL_HETEROZYGOSITY * _SITES_PER_HETEROZYGOUS_SITE, rng
    )
    repeat_starts, periods, repeat_lengths = find_tandem_repeats(bases, intervals)
    is_polymorphic = rng.random(len(repeat_starts)) < (repeat_lengths / _POLYMORPHIC_TANDEM_LENGTH) ** 2
    max_unit_counts = np.minimum(repeat_lengths, MAX_GERMLINE_INDEL_LENGTH) // periods
    unit_counts = np.minimum(rng.geometric(_SINGLE_UNIT_PROBABILITY, len(repeat_starts)), max_unit_counts)
    random_lengths = np.minimum(
        rng.zipf(_INDEL_LENGTH_EXPONENT, len(random_positions)), MAX_GERMLINE_INDEL_LENGTH
    )
    positions = np.r_[random_positions, repeat_starts[is_polymorphic]]
    lengths = np.r_[random_lengths, (unit_counts * periods)[is_polymorphic]]
    indels = create_indels(bases, positions, lengths * rng.choice([-1, 1], len(lengths)))
    return select_anchored_indels(indels, bases)


def _draw_polymorphisms(
    genome: Genome, contig: str, bases: NDArray[np.uint8]
) -> tuple[SimulatedVariantArray, NDArray[np.float64]]:
    """Return the population's non-overlapping variants on `contig`, and their allele frequencies."""
    rng = create_rng(genome.seed, "population", contig)
    intervals = genome.target_regions[contig]
    snv_rate = _SNV_RATE_CORRECTION * _SNV_HETEROZYGOSITY * _SITES_PER_HETEROZYGOUS_SITE
    snvs = create_snvs(*Spectrum.of(HUMAN).draw_substitutions(bases, intervals, snv_rate, rng))
    variants = merge_variants(_draw_population_indels(bases, intervals, rng), snvs)
    starts, ends = compute_variant_intervals(variants).T
    previous_ends = np.r_[0, np.maximum.accumulate(ends)][:-1]
    variants = variants[starts >= previous_ends]
    return variants, draw_log_uniform(_MIN_ALLELE_FREQUENCY, 1, len(variants), rng)


def draw_person(genome: Genome, seed: int = 0, sex: Sex = "female") -> Individual:
    """Draw an individual with no mosaic variants from the population that `genome.seed` determines."""
    germline = {}
    for contig in genome.target_regions:
        variants, frequencies = _draw_polymorphisms(genome, contig, genome.fetch_bases(contig))
        is_carrier = create_rng(seed, "germline", contig).random((2, len(variants))) < frequencies
        is_carrier &= np.arange(2)[:, None] < count_haplotypes(genome, contig, variants["pos"], sex)
        variants["haplotype_mask"] = is_carrier[0] + 2 * is_carrier[1]
        germline[contig] = variants[is_carrier.any(axis=0)]
    return Individual(sex, germline)


def _find_invariant_intervals(genome: Genome, individual: Individual, contig: str) -> IntervalArray:
    """Return the target intervals of `contig` that the individual has, less its germline variants."""
    intervals = genome.target_regions[contig]
    if normalize_contig_name(contig) == "Y":
        non_par_intervals = get_haploid_intervals(contig, genome.reference.lengths[contig], individual.sex)
        intervals = (
            intersect_intervals(intervals, non_par_intervals) if individual.sex == "male" else NO_INTERVALS
        )
    return subtract_intervals(
        intervals, merge_intervals(compute_variant_intervals(individual.germline[contig]))
    )


def _draw_distinct_snvs(
    genome: Genome,
    spectrum: Spectrum,
    contig: str,
    intervals: IntervalArray,
    count: int,
    rng: np.random.Generator,
) -> SimulatedVariantArray:
    """Return exactly `count` SNVs at distinct positions, in random order."""
    bases = genome.fetch_bases(contig)
    for factor in _OVERSAMPLING_FACTORS:
        # The margin of 10 makes a shortfall unlikely when `count` is small.
        positions, alts = spectrum.draw_substitutions(
            bases, intervals, factor * (count + 10) / sum_interval_lengths(intervals), rng
        )
        order = rng.permutation(len(positions))
        _, first_occurrences = np.unique(positions[order], return_index=True)
        selected_indexes = order[np.sort(first_occurrences)][:count]
        if len(selected_indexes) == count:
            return create_snvs(positions[selected_indexes], alts[selected_indexes])
    raise InputError(
        genome.reference.path, f"{contig} has too few sites that match the spectrum for {count} mosaics"
    )


def _draw_longer_variants(
    genome: Genome,
    variant_type: VariantType | None,
    contig: str,
    intervals: IntervalArray,
    count: int,
    rng: np.random.Generator,
) -> SimulatedVariantArray:
    """Return exactly `count` variants of a type that `draw_variants` takes, in random order."""
    bases = genome.fetch_bases(contig)
    is_eligible = build_interval_mask(intervals, 0, len(bases))
    # An insertion's `pos` is the base after its REF, which must be free of other variants too.
    is_eligible[intervals[:, 1] - 1] = False
    variants = draw_variants(bases, 0, is_eligible, count, variant_type, rng)
    if len(variants) < count:
        raise InputError(genome.reference.path, f"{contig} has too few sites for {count} indels or MNVs")
    return import_variants(bases, rng.permutation(variants))


def _add_mosaics(
    genome: Genome,
    person: Individual,
    mosaics: dict[str, SimulatedVariantArray],
    vafs: NDArray[np.float64],
    draw: Callable[[str, IntervalArray, int, np.random.Generator], SimulatedVariantArray],
    seed: int,
    stream_name: str,
) -> None:
    """Add a variant for each of `vafs` to `mosaics`, away from those in it and from the germline variants.

    Args:
        draw: Returns a number of variants, in random order, within some intervals of a contig.
        stream_name: With `seed`, determines the random numbers.
    """
    invalid_vafs = vafs[~((vafs >= 0) & (vafs <= _MAX_MOSAIC_VAF))]
    if len(invalid_vafs):
        raise InputError(
            "mosaic fractions", f"must be from 0 to {_MAX_MOSAIC_VAF}, found {invalid_vafs[0]:g}"
        )
    eligible_regions = {
        contig: subtract_intervals(
            _find_invariant_intervals(genome, person, contig),
            merge_intervals(compute_variant_intervals(mosaics.get(contig, NO_VARIANTS))),
        )
        for contig in genome.target_regions
    }
    eligible_lengths = np.array([sum_interval_lengths(intervals) for intervals in eligible_regions.values()])
    total_length = eligible_lengths.sum()
    if len(vafs) > total_length / _MIN_BASES_PER_MOSAIC:
        raise InputError(genome.reference.path, f"{total_length} bases are too few for {len(vafs)} mosaics")
    contig_indexes = create_rng(seed, stream_name).choice(
        len(eligible_lengths), len(vafs), p=eligible_lengths / total_length
    )
    for contig_index, (contig, intervals) in enumerate(eligible_regions.items()):
        if len(contig_vafs := vafs[contig_indexes == contig_index]):
            rng = create_rng(seed, stream_name, contig)
            variants = draw(contig, intervals, len(contig_vafs), rng)
            haplotype_counts = count_haplotypes(genome, contig, variants["pos"], person.sex)
            variants["haplotype_mask"] = 1 << rng.integers(haplotype_counts)
            variants["cell_fraction"] = contig_vafs * haplotype_counts
            mosaics[contig] = merge_variants(mosaics.get(contig, NO_VARIANTS), variants)


def plant_mosaics(
    genome: Genome,
    person: Individual,
    fractions: Sequence[float] | NDArray[np.float64],
    seed: int = 0,
    spectrum: Spectrum | None = None,
    *,
    indel_fractions: Sequence[float] | NDArray[np.float64] = (),
    mnv_fractions: Sequence[float] | NDArray[np.float64] = (),
) -> Individual:
    """Return `person` with new mosaic variants, each on one haplotype and outside the germline variants.

    Args:
        fractions: The VAF of each SNV, from 0 to 0.5. The sites depend only on the seed and the number of
            VAFs, so other VAFs give another tissue of the same individual. A VAF of 0 omits its site.
        spectrum: The mutational spectrum of the SNVs; None selects HUMAN.
        indel_fractions: The same for each insertion or deletion.
        mnv_fractions: The same for each MNV.
    """
    mosaics: dict[str, SimulatedVariantArray] = {}
    for stream_name, vafs, draw in (
        ("mosaics", fractions, partial(_draw_distinct_snvs, genome, spectrum or Spectrum.of(HUMAN))),
        ("mosaic indels", indel_fractions, partial(_draw_longer_variants, genome, None)),
        ("mosaic MNVs", mnv_fractions, partial(_draw_longer_variants, genome, VariantType.MNV)),
    ):
        if len(vafs):
            _add_mosaics(genome, person, mosaics, np.asarray(vafs, np.float64), draw, seed, stream_name)
    present_mosaics = {
        contig: variants[variants["cell_fraction"] > 0] for contig, variants in mosaics.items()
    }
    return replace(person, mosaics=present_mosaics)


def truth(genome: Genome, person: Individual) -> pa.Table:
    """Return every germline and mosaic variant of `person`, as a table of TRUTH_SCHEMA."""
    rows = []
    for contig in genome.target_regions:
        variants = person.get_variants(contig)
        for alleles, haplotype_mask, cell_fraction, haplotype_count, is_mosaic in zip(
            format_vcf_alleles(genome.fetch_bases(contig), variants),
            variants["haplotype_mask"].tolist(),
            variants["cell_fraction"].tolist(),
            count_haplotypes(genome, contig, variants["pos"], person.sex).tolist(),
            np.isin(variants["pos"], person.mosaics.get(contig, NO_VARIANTS)["pos"]).tolist(),
            strict=True,
        ):
            is_on_every_haplotype = haplotype_count == 1 or haplotype_mask == BOTH_HAPLOTYPES
            zygosity = "alternative_homozygous" if is_on_every_haplotype else "heterozygous"
            vaf = cell_fraction if is_on_every_haplotype else cell_fraction / 2
            genotype = "|".join(str(haplotype_mask >> haplotype & 1) for haplotype in range(haplotype_count))
            rows.append((contig, *alleles, "mosaic" if is_mosaic else zygosity, vaf, genotype))
    return (
        pa.table(list(zip(*rows, strict=True)), schema=TRUTH_SCHEMA) if rows else TRUTH_SCHEMA.empty_table()
    )


def write_truth(genome: Genome, individual: Individual, sample: str, path: Path) -> None:
    """Write every variant of `individual` as an indexed VCF with one sample column."""
    declaration_lines = [
        '##INFO=<ID=CLASS,Number=1,Type=String,Description="mosaic, heterozygous or alternative_homozygous">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="The haplotypes that carry the allele">',
        '##FORMAT=<ID=AF,Number=A,Type=Float,Description="Expected VAF">',
    ]
    columns = (column.to_pylist() for column in truth(genome, individual).columns)
    records = (
        (contig, position, ref, alt, f"CLASS={label}\tGT:AF\t{genotype}:{vaf:g}")
        for contig, position, ref, alt, label, vaf, genotype in zip(*columns, strict=True)
    )
    write_vcf(path, genome.reference.lengths, declaration_lines, records, sample)


def write_population(genome: Genome, path: Path) -> None:
    """Write the population's allele frequencies as an indexed sites-only VCF, for --population."""
    records = []
    for contig in genome.target_regions:
        bases = genome.fetch_bases(contig)
        variants, frequencies = _draw_polymorphisms(genome, contig, bases)
        is_cataloged = frequencies >= _MIN_CATALOGED_FREQUENCY
        cataloged_alleles = format_vcf_alleles(bases, variants[is_cataloged])
        for alleles, frequency in zip(cataloged_alleles, frequencies[is_cataloged], strict=True):
            records.append((contig, *alleles, f"AF={frequency:.4g}"))
    declaration_lines = ['##INFO=<ID=AF,Number=A,Type=Float,Description="Allele frequency">']
    write_vcf(path, genome.reference.lengths, declaration_lines, records)
