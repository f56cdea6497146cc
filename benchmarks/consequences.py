"""Compare consequences with those of `bcftools csq`, on the GENCODE genes of chromosome 21.

    PYTHONPATH=bin python benchmarks/consequences.py [VARIANTS_PER_TYPE]

Variants are drawn in and around the exons of coding transcripts. Both programs receive the same transcript
of each gene, and are compared on the most severe term and on the changed residue.
"""

# The tests import this module as benchmarks.consequences, where `common` is not on the path.
__lazy_modules__ = ["common"]

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from common import READS_DIRECTORY, create_temporary_directory, print_header, print_row

from smalti.annotation.consequence_terms import Consequence, format_consequence
from smalti.annotation.genes import GeneAnnotation
from smalti.annotation.transcripts import TranscriptIndex
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import merge_intervals
from smalti.genome.variants import VariantType, build_variant_table, left_align_variants
from smalti.io.vcf_writer import write_vcf

EXON_FLANK_LENGTH = 12
MAX_EDIT_LENGTH = 6
VARIANT_TYPES = (VariantType.SNV, VariantType.MNV, VariantType.INSERTION, VariantType.DELETION)
TERMS_BY_SEVERITY = [format_consequence(term).lower().removesuffix("_variant") for term in Consequence]
# The three-letter codes whose first letter is not their one-letter code.
IRREGULAR_RESIDUES = dict(
    zip(("Arg", "Asn", "Asp", "Gln", "Glu", "Lys", "Phe", "Trp", "Tyr", "Ter"), "RNDQEKFWY*", strict=True)
)


class Comparison(NamedTuple):
    """One variant, as the two programs describe it."""

    variant_type: VariantType
    term: str
    bcftools_term: str
    is_shiftable: bool
    residue_change: str | None
    """Such as `24W>24C`; None unless the variant changes or retains exactly one residue."""
    bcftools_residue_change: str


def write_bcftools_gff(transcripts: TranscriptIndex, indexes: list[int], path: Path) -> None:
    """Write transcripts in the dialect of Ensembl's GFF3, which is the one that bcftools reads."""
    records = []
    for index in indexes:
        is_reverse = transcripts.is_reverse[index]
        span = transcripts.spans[index]
        parent = f"Parent=transcript:T{index}"
        features = [
            ("gene", span, ".", f"ID=gene:G{index};Name=G{index};biotype=protein_coding"),
            ("mRNA", span, ".", f"ID=transcript:T{index};Parent=gene:G{index};biotype=protein_coding"),
        ]
        coding_start, coding_end = transcripts.coding_spans[index]
        utr_types = ("five_prime_UTR", "three_prime_UTR")[:: -1 if is_reverse else 1]
        for start, end in transcripts.get_exons(index):
            features.append(("exon", (start, end), ".", parent))
            utrs = ((start, min(end, coding_start)), (max(start, coding_end), end))
            features += [(name, utr, ".", parent) for name, utr in zip(utr_types, utrs, strict=True)]
        coding_length = int(transcripts.codon_paddings[index])
        for start, end in transcripts.get_coding_exons(index)[:: -1 if is_reverse else 1]:
            features.append(("CDS", (start, end), str(-coding_length % 3), parent))
            coding_length += end - start
        strand = "-" if is_reverse else "+"
        records += [
            f"{transcripts.contig}\t.\t{name}\t{start + 1}\t{end}\t.\t{strand}\t{phase}\t{attributes}\n"
            for name, (start, end), phase, attributes in features
            if start < end
        ]
    path.write_text("".join(records))


def draw_variants(transcripts: TranscriptIndex, indexes: list[int], count_per_type: int) -> pa.Table:
    """Draw normalized variants of each type in and around the coding exons, sorted by position."""
    rng = np.random.default_rng(0)
    exons = np.concatenate([transcripts.get_coding_exons(index) for index in indexes])
    intervals = merge_intervals(exons + np.array([-EXON_FLANK_LENGTH, EXON_FLANK_LENGTH]))
    positions = np.concatenate([np.arange(start, end) for start, end in intervals])
    starts = rng.choice(positions, len(VARIANT_TYPES) * count_per_type)
    refs = []
    alts = []
    for start, variant_type in zip(starts.tolist(), VARIANT_TYPES * count_per_type, strict=True):
        length = 1 if variant_type == VariantType.SNV else int(rng.integers(2, MAX_EDIT_LENGTH + 2))
        codes = transcripts.reference.fetch(transcripts.contig, start, start + length)
        bases = decode_bases(codes)
        if variant_type == VariantType.INSERTION:
            ref, alt = bases[0], bases[0] + decode_bases(rng.integers(4, size=length - 1))
        elif variant_type == VariantType.DELETION:
            ref, alt = bases, bases[0]
        else:
            ref, alt = bases[:3], decode_bases((codes + rng.integers(1, 4, length)) % 4)[:3]
        refs.append(ref)
        alts.append(alt)
    contigs = pa.repeat(transcripts.contig, len(starts))
    variants = build_variant_table(contigs, starts, pa.array(refs), pa.array(alts))
    return left_align_variants(variants, transcripts.reference).sort_by("start").combine_chunks()


def run_bcftools(variants: pa.Table, reference: Reference, gff_path: Path) -> list[str]:
    """Return the BCSQ field of each variant, considered alone."""
    vcf_path = gff_path.with_name("variants.vcf.gz")
    records = [(row["contig"], row["start"], row["ref"], row["alt"], ".") for row in variants.to_pylist()]
    write_vcf(vcf_path, reference.lengths, [], records)
    command = ["bcftools", "csq", "--local-csq", "-f", reference.path, "-g", gff_path, vcf_path]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.split("\t")[7].removeprefix("BCSQ=") for line in output.splitlines() if line[0] != "#"]


def get_most_severe_term(terms: str) -> str:
    names = terms.lower().replace("_variant", "").replace("*", "").split("&")
    return next((term for term in TERMS_BY_SEVERITY if term in names), terms)


def convert_residue_change(hgvs: str | None) -> str | None:
    """Convert a `p.` substitution to the notation of bcftools."""
    if not (match := re.fullmatch(r"p\.\((\D{3})(\d+)(\D{3}|=)\)", hgvs or "")) or match[3] in ("del", "dup"):
        return None
    ref, alt = (IRREGULAR_RESIDUES.get(code, code[0]) for code in (match[1], match[3]))
    return f"{match[2]}{ref}" if alt == "=" else f"{match[2]}{ref}>{match[2]}{alt}"


def compare_consequences(
    data_directory: Path, work_directory: Path, count_per_type: int
) -> Iterator[Comparison]:
    """Yield the comparison of each drawn variant that Smalti reports on a preferred coding transcript."""
    reference = Reference(data_directory / "chr21_genes.GRCh38.fa.gz")
    annotation = GeneAnnotation(data_directory / "gencode_chr21.GRCh38.gtf.gz", reference)
    (transcripts,) = annotation.iterate_transcript_indexes()
    indexes = [
        index for index in transcripts.get_preferred_indexes().tolist() if transcripts.is_coding[index]
    ]
    aliases = {transcripts.table["transcript"][index].as_py(): f"T{index}" for index in indexes}
    write_bcftools_gff(transcripts, indexes, work_directory / "genes.gff3")
    variants = draw_variants(transcripts, indexes, count_per_type)
    alleles = (variants[name].combine_chunks() for name in ("ref", "alt"))
    rows = annotation.annotate_variants(
        transcripts.contig, variants["start"].to_numpy(), *alleles
    ).to_pylist()
    bcftools_fields = run_bcftools(variants, reference, work_directory / "genes.gff3")
    for variant, row, bcftools_field in zip(variants.to_pylist(), rows, bcftools_fields, strict=True):
        if not (alias := aliases.get(row["transcript"])):
            continue
        # bcftools names no transcript for an intronic variant.
        entries = [[*entry.split("|"), *[""] * 6] for entry in bcftools_field.split(",")]
        entries = [entry for entry in entries if entry[2] == alias or entry[1] == f"G{alias[1:]}"]
        longer_allele = max(variant["ref"], variant["alt"], key=len)
        next_base = decode_bases(reference.fetch(transcripts.contig, variant["end"], variant["end"] + 1))
        yield Comparison(
            VariantType(variant["type"]),
            get_most_severe_term(row["consequence"]),
            get_most_severe_term("&".join(entry[0] for entry in entries)),
            len(variant["ref"]) != len(variant["alt"]) and longer_allele[1] == next_base,
            convert_residue_change(row["hgvs_p"]) if variant["type"] == VariantType.SNV else None,
            "".join(entry[5] for entry in entries),
        )


def main(work_directory: Path, count_per_type: int) -> None:
    comparisons = list(compare_consequences(READS_DIRECTORY / "annotation", work_directory, count_per_type))
    print_header("type", "variants", "same most severe term")
    for variant_type in VARIANT_TYPES:
        is_same = [
            item.term == item.bcftools_term for item in comparisons if item.variant_type == variant_type
        ]
        print_row(variant_type.name, f"{len(is_same):,}", f"{np.mean(is_same):.2%}")
    is_same = [
        item.residue_change == item.bcftools_residue_change for item in comparisons if item.residue_change
    ]
    print_row("residue, position and new residue of SNVs", f"{len(is_same):,}", f"{np.mean(is_same):.2%}")
    print_header("type", "Smalti", "bcftools", "in a repeat", "variants")
    disagreements = Counter(item[:4] for item in comparisons if item.term != item.bcftools_term)
    for (variant_type, *fields), count in sorted(
        disagreements.items(), key=lambda item: (item[0][0], -item[1])
    ):
        print_row(variant_type.name, *fields, count)


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory, int(sys.argv[1]) if sys.argv[1:] else 20_000)
