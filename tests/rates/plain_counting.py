"""A reference implementation of counting: loops over strings that share no code with the package."""

from collections import Counter
from dataclasses import dataclass, field

COMPLEMENT = str.maketrans("ACGT", "TGCA")
MAX_FREQUENCY_PERCENT = 85


@dataclass
class SyntheticRecord:
    """A VCF record. `position` is 1-based."""

    contig: str
    position: int
    ref: str
    alts: list[str]
    filter: str = "PASS"
    info: dict = field(default_factory=dict)
    genotypes: list[str] = field(default_factory=list)

    def format_line(self):
        def format_value(value):
            return ",".join(map(str, value)) if isinstance(value, list) else str(value)

        info = ";".join(f"{key}={format_value(value)}" for key, value in self.info.items()) or "."
        samples = ["GT:DP", *(f"{genotype}:30" for genotype in self.genotypes)] if self.genotypes else []
        columns = (self.contig, self.position, ".", self.ref, ",".join(self.alts), ".", self.filter, info)
        return "\t".join(map(str, (*columns, *samples)))


def extract_kmer(sequence, position, k, upper_case_only):
    """Return the window of odd length around a 1-based position, or None if it has an unknown base."""
    start = position - 1 - k // 2
    kmer = sequence[start : position + k // 2] if start >= 0 else ""
    kmer = kmer if upper_case_only else kmer.upper()
    return kmer if len(kmer) == k | 1 and set(kmer) <= set("ACGT") else None


def fold_kmer(kmer, k, alt="A"):
    """Fold a window of odd length and its new base, then trim the 5' end to `k` bases."""
    if kmer[len(kmer) // 2] in "GT":
        kmer = kmer.translate(COMPLEMENT)[::-1]
        alt = alt.translate(COMPLEMENT)
    return kmer[-k:], alt


def list_positions(intervals):
    return {(contig, index + 1) for contig, start, end in intervals for index in range(start, end)}


def get_allele_counts(record, alt_index, population, samples):
    """Return the allele count and the allele number in `samples`, else in `population`, else overall."""
    if samples:
        genotypes = "/".join(record.genotypes[sample] for sample in samples).replace("|", "/")
        called_alleles = [allele for allele in genotypes.split("/") if allele != "."]
        return called_alleles.count(str(alt_index + 1)), len(called_alleles)
    suffix = f"_{population}" if population else ""
    return record.info[f"AC{suffix}"][alt_index], record.info[f"AN{suffix}"]


def count_contexts(
    genome,
    records,
    k,
    regions=None,
    exclude=(),
    parity=None,
    upper_case_only=False,
    ancestor=None,
    polarise=False,
    population=None,
    samples=None,
    allele_count=(1, float("inf")),
    private=False,
    vqslod_threshold=None,
):
    """Count sites by context, and mutations by context and new base."""
    if regions is None:
        regions = [(contig, 0, len(genome[contig])) for contig in {record.contig for record in records}]
    kmers = {
        (contig, position): extract_kmer((ancestor or genome)[contig], position, k, upper_case_only)
        for contig, position in list_positions(regions) - list_positions(exclude)
        if parity in (None, "odd" if position % 2 else "even")
    }

    mutations = set()
    for record in records:
        kmer = kmers.get((record.contig, record.position))
        if kmer is None or record.filter not in ("PASS", "."):
            continue
        if vqslod_threshold is not None and not record.info.get("VQSLOD", -999) > vqslod_threshold:
            continue
        for alt_index, alt in enumerate(record.alts):
            if len(record.ref) != 1 or alt not in ("A", "C", "G", "T") or record.ref not in "ACGT":
                continue
            if genome[record.contig][record.position - 1].upper() not in (record.ref, "N"):
                continue
            ancestral = kmer[k // 2] if ancestor else record.info.get("AA", "?") if polarise else record.ref
            ancestral = ancestral if upper_case_only else ancestral.upper()
            if ancestral not in (record.ref, alt):
                continue
            if "AC" in record.info:
                derived_count, allele_number = get_allele_counts(record, alt_index, population, samples)
                other_count = record.info["AC"][alt_index] - derived_count
                if ancestral == alt:
                    derived_count = allele_number - derived_count
                    other_count = record.info["AN"] - allele_number - other_count
                if not allele_count[0] <= derived_count <= allele_count[1]:
                    continue
                if 100 * derived_count >= MAX_FREQUENCY_PERCENT * allele_number or (private and other_count):
                    continue
            kmers[record.contig, record.position] = kmer[: k // 2] + ancestral + kmer[k // 2 + 1 :]
            mutations.add((record.contig, record.position, record.ref if ancestral == alt else alt))

    site_counts = Counter(fold_kmer(kmer, k)[0] for kmer in kmers.values() if kmer)
    mutation_counts = Counter(
        fold_kmer(kmers[contig, position], k, base) for contig, position, base in mutations
    )
    return site_counts, mutation_counts
