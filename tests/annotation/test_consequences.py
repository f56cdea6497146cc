import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.consequences import VARIANT_TYPES, compare_consequences
from smalti.annotation.consequence_terms import Consequence, format_consequence
from smalti.annotation.consequences import classify_possible_snvs
from smalti.annotation.genes import GeneAnnotation
from smalti.annotation.protein_changes import CodingSequence
from smalti.genome.bases import decode_bases, reverse_complement
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType, build_variant_table, left_align_variants
from tests.support import write_fasta

# Upper case is exonic. The protein is Met Lys Gly His Gln Gln Cys Trp Tyr Arg Lys Ter.
UPSTREAM = "ctctcactct"
EXON_1 = "GCCACA" + "ATGAAAGGCCACCAG"
INTRON = "gtaagtatcttttccttgcag"
EXON_2 = "CAGTGCTGGTATCGAAAGTAA" + "ACCGGGTGACCTAGCTAACC"
SEQUENCE = (UPSTREAM + EXON_1 + INTRON + EXON_2 + "ctcgctcact").upper()
EXON_1_START = len(UPSTREAM)
CODING_START = EXON_1_START + 6
INTRON_START = EXON_1_START + len(EXON_1)
EXON_2_START = INTRON_START + len(INTRON)
CODING_END = EXON_2_START + 21
EXON_2_END = EXON_2_START + len(EXON_2)
FEATURES = [
    ("exon", EXON_1_START, INTRON_START),
    ("exon", EXON_2_START, EXON_2_END),
    ("CDS", CODING_START, INTRON_START),
    ("CDS", EXON_2_START, CODING_END - 3),
    ("stop_codon", CODING_END - 3, CODING_END),
]


def format_gtf(features, gene, transcript, strand="+", attributes="", phase=0):
    lines = []
    for feature_type, start, end in features:
        if strand == "-":
            start, end = len(SEQUENCE) - end, len(SEQUENCE) - start
        names = f'gene_id "{gene}"; transcript_id "{transcript}"; {attributes}'
        lines.append(f"1\tx\t{feature_type}\t{start + 1}\t{end}\t.\t{strand}\t{phase}\t{names}\n")
    return "".join(lines)


def create_annotation(directory, gtf, strand="+"):
    sequence = SEQUENCE if strand == "+" else reverse_complement(SEQUENCE)
    reference = Reference(write_fasta(directory / "ref.fa", {"1": sequence}))
    (directory / "genes.gtf").write_text(gtf)
    return GeneAnnotation(directory / "genes.gtf", reference), reference


def annotate_edit(annotation, reference, start, deleted_length, inserted_bases, strand="+"):
    """Annotate an edit of SEQUENCE, after normalizing it on the reference's own strand."""
    ref = SEQUENCE[start - 1 : start + deleted_length + 1]
    alt = ref[0] + inserted_bases + ref[-1]
    start -= 1
    if strand == "-":
        start = len(SEQUENCE) - start - len(ref)
        ref = reverse_complement(ref)
        alt = reverse_complement(alt)
    variants = build_variant_table(pa.array(["1"]), np.array([start]), pa.array([ref]), pa.array([alt]))
    variants = left_align_variants(variants, reference)
    alleles = (variants[name].combine_chunks() for name in ("ref", "alt"))
    return annotation.annotate_variants("1", variants["start"].to_numpy(), *alleles).to_pylist()[0]


@pytest.fixture(scope="module")
def annotations_by_strand(tmp_path_factory):
    return {
        strand: create_annotation(
            tmp_path_factory.mktemp("genes"), format_gtf(FEATURES, "G", "T.1", strand), strand
        )
        for strand in "+-"
    }


def locate(coding_position):
    """Return the index in SEQUENCE of a 1-based position of the CDS."""
    return CODING_START + coding_position - 1 + (len(INTRON) if coding_position > 15 else 0)


SPLICE_REGION = "&splice_region_variant"
EXAMPLES = [
    (locate(4), 1, "G", "c.4A>G", "p.(Lys2Glu)", "missense_variant"),
    (locate(6), 1, "G", "c.6A>G", "p.(Lys2=)", "synonymous_variant"),
    (locate(24), 1, "A", "c.24G>A", "p.(Trp8Ter)", "stop_gained"),
    (locate(2), 1, "C", "c.2T>C", "p.(Met1?)", "start_lost"),
    (locate(35), 1, "G", "c.35A>G", "p.(Ter12=)", "stop_retained_variant"),
    (locate(34), 1, "C", "c.34T>C", "p.(Ter12GlnextTer3)", "stop_lost"),
    (locate(15), 1, "T", "c.15G>T", "p.(Gln5His)", "missense_variant" + SPLICE_REGION),
    (CODING_START - 1, 1, "G", "c.-1A>G", None, "5_prime_UTR_variant"),
    (CODING_END + 1, 1, "G", "c.*2C>G", None, "3_prime_UTR_variant"),
    (INTRON_START, 1, "A", "c.15+1G>A", "p.?", "splice_donor_variant"),
    (INTRON_START + 7, 1, "A", "c.15+8T>A", None, "splice_region_variant&intron_variant"),
    (INTRON_START + 10, 1, "A", "c.15+11T>A", None, "intron_variant"),
    (INTRON_START + 11, 1, "A", "c.16-10T>A", None, "intron_variant"),
    (EXON_2_START - 2, 1, "G", "c.16-2A>G", "p.?", "splice_acceptor_variant"),
    (locate(7), 2, "TT", "c.7_8delinsTT", "p.(Gly3Phe)", "missense_variant"),
    (locate(7), 2, "CC", "c.7_8inv", "p.(Gly3Pro)", "missense_variant"),
    (locate(21), 2, "GC", "c.21_22delinsGC", "p.(Cys7_Trp8delinsTrpArg)", "missense_variant"),
    (locate(21), 4, "GTAA", "c.21_24delinsGTAA", "p.(Cys7_Trp8delinsTrpTer)", "stop_gained"),
    # The 3' rule, in DNA and in the protein.
    (locate(4), 1, "", "c.6del", "p.(Gly3AlafsTer?)", "frameshift_variant"),
    (locate(4), 0, "A", "c.6dup", "p.(Gly3ArgfsTer15)", "frameshift_variant"),
    (locate(4), 0, "AAA", "c.4_6dup", "p.(Lys2dup)", "inframe_insertion"),
    (locate(4), 0, "AAG", "c.3_5dup", "p.(Lys2dup)", "inframe_insertion"),
    (locate(4), 3, "", "c.4_6del", "p.(Lys2del)", "inframe_deletion"),
    (INTRON_START + 9, 1, "", "c.16-9del", None, "intron_variant"),
    (locate(19), 6, "", "c.20_25del", "p.(Cys7_Trp8del)", "inframe_deletion"),
    (locate(23), 3, "", "c.23_25del", "p.(Trp8del)", "inframe_deletion"),
    (locate(29), 3, "", "c.29_31del", "p.(Arg10_Lys11delinsGln)", "inframe_deletion"),
    (locate(7), 0, "TTT", "c.6_7insTTT", "p.(Lys2_Gly3insPhe)", "inframe_insertion"),
    (locate(7), 0, "TTTTAA", "c.6_7insTTTTAA", "p.(Lys2_Gly3insPheTer)", "stop_gained&inframe_insertion"),
    (locate(27), 0, "A", "c.26dup", "p.(Tyr9Ter)", "stop_gained&frameshift_variant"),
    (locate(34), 0, "CCC", "c.33_34insCCC", "p.(Ter12ProextTer1)", "inframe_insertion"),
    (locate(34), 1, "", "c.34del", "p.(Ter12LysextTer?)", "stop_lost"),
    (locate(7), 1, "TT", "c.7delinsTT", "p.(Gly3LeufsTer15)", "frameshift_variant"),
    # The haplotype retains the start codon, the stop codon and the donor site.
    (locate(1), 1, "", "c.1del", None, "5_prime_UTR_variant"),
    (locate(35), 1, "", "c.*1del", None, "3_prime_UTR_variant"),
    (locate(15), 1, "", "c.15+1del", "p.(Gln5HisfsTer?)", "frameshift_variant" + SPLICE_REGION),
    (INTRON_START - 1, 4, "", "c.15_15+3del", "p.?", "splice_donor_variant"),
]


@pytest.mark.parametrize("strand", "+-")
def test_examples_follow_the_hgvs_recommendations(annotations_by_strand, strand):
    actual = []
    for start, deleted_length, inserted_bases, *_ in EXAMPLES:
        row = annotate_edit(*annotations_by_strand[strand], start, deleted_length, inserted_bases, strand)
        actual.append((row["hgvs_c"], row["hgvs_p"], row["consequence"]))
    assert actual == [fields[3:] for fields in EXAMPLES]


@given(
    start=st.integers(EXON_1_START, EXON_2_END),
    deleted_length=st.integers(0, 7),
    inserted_bases=st.text("ACGT", max_size=7),
)
@example(start=EXON_1_START + 3, deleted_length=0, inserted_bases="GCC")
@settings(max_examples=150)
def test_annotation_is_independent_of_the_strand(
    annotations_by_strand, start, deleted_length, inserted_bases
):
    if inserted_bases == SEQUENCE[start : start + deleted_length]:
        return
    forward, reverse = (
        annotate_edit(*annotations_by_strand[strand], start, deleted_length, inserted_bases, strand)
        for strand in "+-"
    )
    assert forward == reverse


RESIDUE_CODONS = {"Lys": "AAA", "Gln": "CAA", "Pro": "CCC", "Met": "ATG", "Ter": "TAA"}


def apply_protein_description(residues, description):
    """Apply an in-frame `p.` description to a list of three-letter codes."""
    pattern = r"p\.\((\D+)(\d+)(?:_(\D+)(\d+))?(delins|del|dup|ins|=|)(\w*)\)"
    first_residue, first, last_residue, last, operation, inserted = re.fullmatch(
        pattern, description
    ).groups()
    start = int(first) - 1
    end = int(last or first)
    assert (residues[start], residues[end - 1]) == (first_residue, last_residue or first_residue)
    inserted = re.findall("...", inserted)
    replacements = {
        "dup": residues[start:end] * 2,
        "ins": [residues[start], *inserted, residues[end - 1]],
        "=": residues[start:end],
    }
    return residues[:start] + replacements.get(operation, inserted) + residues[end:]


@given(
    parts=st.lists(st.lists(st.sampled_from(["Lys", "Gln"]), max_size=4), min_size=4, max_size=4),
)
@settings(max_examples=300)
def test_in_frame_description_reproduces_the_protein(parts):
    prefix, deleted, inserted, suffix = parts
    if deleted == inserted:
        return
    protein = ["Met", *prefix, *deleted, *suffix, "Pro", "Ter"]
    sequence = CodingSequence("".join(map(RESIDUE_CODONS.get, protein)), 3 * len(protein))
    start = 3 * (1 + len(prefix))
    change = sequence.predict_change(
        start, start + 3 * len(deleted), "".join(map(RESIDUE_CODONS.get, inserted))
    )
    assert apply_protein_description(protein, change.hgvs) == [
        "Met",
        *prefix,
        *inserted,
        *suffix,
        "Pro",
        "Ter",
    ]


def translate_to_codes(bases):
    """Translate up to the first stop, one codon at a time, with the description of a synonymous change."""
    residues = []
    for offset in range(0, len(bases) - 2, 3):
        codon = bases[offset : offset + 3]
        residues.append(CodingSequence(codon, 3, has_start_codon=False).predict_change(0, 3, codon).hgvs[3:6])
        if residues[-1] == "Ter":
            break
    return residues


@given(start=st.integers(3, 35), deleted_length=st.integers(0, 7), inserted_bases=st.text("ACGT", max_size=7))
@settings(max_examples=400)
def test_description_matches_a_translation_of_the_whole_haplotype(start, deleted_length, inserted_bases):
    bases = EXON_1[6:] + EXON_2
    if not deleted_length and not inserted_bases:
        return
    protein = translate_to_codes(bases)
    new_protein = translate_to_codes(bases[:start] + inserted_bases + bases[start + deleted_length :])
    hgvs = CodingSequence(bases, 36).predict_change(start, start + deleted_length, inserted_bases).hgvs
    if match := re.fullmatch(r"p\.\((\D{3})(\d+)(\D{3})(fs|ext)Ter(\d+|\?)\)", hgvs):
        index = int(match[2]) - 1
        assert new_protein[:index] == protein[:index]
        assert (protein[index], new_protein[index]) == (match[1], match[3]) != (match[1], match[1])
        stop_position = len(new_protein) - index - (match[4] == "ext")
        assert match[5] == (str(stop_position) if new_protein[-1] == "Ter" else "?")
    else:
        described_protein = apply_protein_description(protein, hgvs)
        assert described_protein[: described_protein.index("Ter") + 1] == new_protein


def test_selenocysteine_and_mitochondrial_codons():
    bases = "ATGTGAAAATAA"
    assert CodingSequence(bases, 12).predict_change(5, 6, "G").hgvs == "p.(Sec2Trp)"
    assert CodingSequence(bases, 12).predict_change(6, 7, "C").hgvs == "p.(Lys3Gln)"
    mitochondrial_sequence = CodingSequence(bases, 12, is_mitochondrial=True)
    assert mitochondrial_sequence.predict_change(5, 6, "G").hgvs == "p.(Trp2=)"
    assert mitochondrial_sequence.predict_change(7, 8, "G").hgvs == "p.(Lys3Ter)"


SHORT_FEATURES = [("exon", EXON_1_START, EXON_2_START), ("CDS", CODING_START, INTRON_START + 12)]


@pytest.mark.parametrize(
    ("tag", "exonic_transcript", "intronic_transcript"),
    [
        ("basic", "LONG", "LONG"),
        ("MANE_Select", "SHORT", "SHORT"),
        ("MANE Select", "SHORT", "SHORT"),
        ("Ensembl_canonical", "SHORT", "SHORT"),
    ],
)
def test_tagged_transcript_is_preferred(tmp_path, tag, exonic_transcript, intronic_transcript):
    gtf = format_gtf(FEATURES, "G", "LONG") + format_gtf(SHORT_FEATURES, "G", "SHORT", "+", f'tag "{tag}";')
    annotation = create_annotation(tmp_path, gtf)
    assert annotate_edit(*annotation, locate(4), 1, "G")["transcript"] == exonic_transcript
    assert annotate_edit(*annotation, INTRON_START + 10, 1, "A")["transcript"] == intronic_transcript
    assert annotate_edit(*annotation, locate(24), 1, "A")["transcript"] == "LONG"
    assert set(annotate_edit(*annotation, 3, 1, "A").values()) == {None}


@pytest.mark.parametrize(("gene", "tag"), [("G", "MANE_Plus_Clinical"), ("OTHER", "basic")])
def test_most_severe_consequence_is_reported(tmp_path, gene, tag):
    gtf = format_gtf(FEATURES, "G", "LONG", "+", 'tag "MANE_Select";')
    gtf += format_gtf(SHORT_FEATURES, gene, "SHORT", "+", f'tag "{tag}";')
    annotation = create_annotation(tmp_path, gtf)
    assert annotate_edit(*annotation, locate(4), 1, "G")["transcript"] == "LONG"
    row = annotate_edit(*annotation, INTRON_START + 10, 1, "A")
    assert (row["transcript_gene"], row["transcript"], row["consequence"]) == (
        gene,
        "SHORT",
        "missense_variant",
    )


def test_non_coding_transcript_and_partial_first_codon(tmp_path):
    annotation = create_annotation(tmp_path, format_gtf(FEATURES[:2], "G", "T"))
    row = annotate_edit(*annotation, locate(4), 1, "G")
    assert (row["hgvs_c"], row["consequence"]) == ("n.10A>G", "non_coding_transcript_exon_variant")
    partial_features = [("CDS", CODING_START + 1, INTRON_START)]
    annotation = create_annotation(tmp_path, format_gtf(partial_features, "G", "T", phase=2))
    assert annotate_edit(*annotation, locate(2), 1, "C")["hgvs_p"] == "p.?"
    assert annotate_edit(*annotation, locate(4), 1, "G")["hgvs_p"] == "p.(Lys2Glu)"


@pytest.mark.parametrize("strand", "+-")
def test_possible_snvs_have_the_consequences_of_calls(annotations_by_strand, strand):
    annotation, reference = annotations_by_strand[strand]
    (transcripts,) = annotation.iterate_transcript_indexes()
    positions, terms = classify_possible_snvs(transcripts, 0)
    assert len(positions) == 36 + 4
    ref_codes = reference.fetch("1", 0, len(SEQUENCE))[positions]
    rows, alt_codes = np.nonzero(ref_codes[:, None] != np.arange(4))
    alleles = (pa.array(list(decode_bases(codes))) for codes in (ref_codes[rows], alt_codes))
    called_terms = annotation.annotate_variants("1", positions[rows], *alleles)["consequence"].to_pylist()
    splice_region = format_consequence(Consequence.SPLICE_REGION_VARIANT)
    assert [format_consequence(value) for value in terms[rows, alt_codes]] == [
        "&".join(term for term in text.split("&") if term != splice_region) for text in called_terms
    ]


def test_consequences_agree_with_bcftools_on_real_genes(real_data, tmp_path):
    if not shutil.which("bcftools"):
        pytest.skip("bcftools is not installed")
    comparisons = list(compare_consequences(real_data / "reads/annotation", tmp_path, count_per_type=500))
    residue_changes = [(item.residue_change, item.bcftools_residue_change) for item in comparisons]
    residue_changes = [pair for pair in residue_changes if pair[0]]
    assert len(residue_changes) > 400
    assert all(actual == expected for actual, expected in residue_changes)
    # bcftools does not report every new stop codon, and places an indel only at its leftmost position.
    for variant_type in VARIANT_TYPES:
        is_same = [
            item.term == item.bcftools_term
            for item in comparisons
            if item.variant_type == variant_type and item.term != "stop_gained" and not item.is_shiftable
        ]
        assert np.mean(is_same) >= (0.998 if variant_type == VariantType.SNV else 0.97)
