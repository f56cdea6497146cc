import gzip

import numpy as np
import pytest

from smalti.annotation.gene_files import GENE_MODELS_FORMAT, read_transcripts
from smalti.annotation.genes import GeneAnnotation
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.tables import write_table
from tests.support import write_fasta

# Two exons, 11-20 and 31-40, coding from 15 to 34; and a non-coding gene from 38 to 45.
GTF = """#!genome-build test
chr1 x gene 11 40 . {strand} . gene_id "g1"; havana_gene "no"; gene_name "ONE";
chr1 x exon 11 20 . {strand} . gene_id "g1"; transcript_id "t1"; gene_name "ONE";
chr1 x exon 31 40 . {strand} . gene_id "g1"; transcript_id "t1"; gene_name "ONE";
chr1 x CDS 15 20 . {strand} 0 gene_id "g1"; transcript_id "t1"; gene_name "ONE";
chr1 x CDS 31 34 . {strand} 0 gene_id "g1"; transcript_id "t1"; gene_name "ONE";
chr1 x exon 38 45 . + . gene_id "two"; transcript_id "t2";
"""
GFF3 = """##gff-version 3
1 x chromosome 1 50 . . . ID=chromosome:1
1 x gene 11 40 . {strand} . ID=gene:g1;Name=ONE
1 x mRNA 11 40 . {strand} . ID=t1;Parent=gene:g1;Name=ONE-201
1 x exon 11 20 . {strand} . Parent=t1;Name=e1
1 x exon 31 40 . {strand} . Parent=t1;Name=e2
1 x CDS 15 20 . {strand} 0 ID=c;Parent=t1
1 x CDS 31 34 . {strand} 0 ID=c;Parent=t1
###
1 x ncRNA_gene 38 45 . + . ID=tw%6F
1 x lnc_RNA 38 45 . + . ID=t2;Parent=tw%6F
1 x exon 38 45 . + . Parent=t2,t3
##FASTA
>1
ACGT
"""


@pytest.fixture
def reference(tmp_path):
    return Reference(write_fasta(tmp_path / "ref.fa", {"chr1": "A" * 50, "chr2": "A" * 50}))


def split_tabbed_lines(text):
    return [line if line[0] in "#>" else line.replace(" ", "\t", 8) for line in text.splitlines()]


def drop_gene_records(lines):
    return [line for line in lines if "\tgene\t" not in line]


@pytest.mark.parametrize(("strand", "left_utr", "right_utr"), [("+", "UTR5", "UTR3"), ("-", "UTR3", "UTR5")])
@pytest.mark.parametrize(
    ("template", "transform_lines", "line_terminator"),
    [(GTF, list, "\n"), (GTF, reversed, "\r\n"), (GTF, drop_gene_records, "\n\n"), (GFF3, list, "\r\n")],
    ids=["gtf", "unsorted", "exons only", "gff3"],
)
def test_each_position_has_its_genes_and_region_type(
    tmp_path, reference, template, transform_lines, line_terminator, strand, left_utr, right_utr
):
    path = tmp_path / "genes.txt.gz"
    lines = transform_lines(split_tabbed_lines(template.format(strand=strand)))
    path.write_bytes(gzip.compress(line_terminator.join(lines).encode()))
    annotation = GeneAnnotation(path, reference)
    gene_names, region_types = annotation.annotate_positions("chr1", np.arange(50))
    expected_runs = [
        ("intergenic", 10),
        (left_utr, 4),
        ("exonic", 6),
        ("splicing", 2),
        ("intronic", 6),
        ("splicing", 2),
        ("exonic", 4),
        (right_utr, 6),
        ("ncRNA_exonic", 5),
        ("intergenic", 5),
    ]
    assert list(region_types) == [region_type for region_type, length in expected_runs for _ in range(length)]
    assert list(gene_names) == [""] * 10 + ["ONE"] * 27 + ["ONE,two"] * 3 + ["two"] * 5 + [""] * 5


def test_contig_without_features_is_unknown_rather_than_intergenic(tmp_path, reference):
    path = tmp_path / "genes.gtf"
    path.write_text("\n".join(split_tabbed_lines(GTF.format(strand="+"))))
    annotation = GeneAnnotation(path, reference)
    gene_names, region_types = annotation.annotate_positions("chr2", np.array([5]))
    assert list(gene_names) == list(region_types) == [""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "contains no gene"),
        ("chr1\t5\t10\n", "line 1: expected the nine"),
        ("chr1\tx\tgene\t9\t2\t.\t+\t.\tID=a\n", "line 1: 9 to 2"),
        ("NC_1\tx\tgene\t1\t2\t.\t+\t.\tID=a\n", r"none of its contigs \(NC_1\)"),
    ],
)
def test_invalid_gene_file_is_rejected(tmp_path, reference, text, message):
    (tmp_path / "genes.gff").write_text(text)
    with pytest.raises(InputError, match=f"genes.gff: {message}"):
        GeneAnnotation(tmp_path / "genes.gff", reference)


def test_region_types_match_gencode_utr_and_cds_records(real_data):
    path = real_data / "reads/annotation/gencode_chr21.GRCh38.gtf.gz"
    reference = Reference(real_data / "reads/na12878_novaseq_chr21_22/ref.fa.gz")
    annotation = GeneAnnotation(path, reference)
    allowed_region_types = {"CDS": {"exonic"}, "UTR": {"UTR5", "UTR3", "exonic", "splicing"}}
    with gzip.open(path, "rt") as file:
        records = [line.split("\t") for line in file]
    checked_count = 0
    for _, _, feature_type, start, end, *_, attributes in records:
        if feature_type not in allowed_region_types:
            continue
        positions = np.array([int(start) - 1, int(end) - 1])
        gene_names, region_types = annotation.annotate_positions("chr21", positions)
        expected_name = attributes.split('gene_name "')[1].split('"')[0]
        assert set(region_types) <= allowed_region_types[feature_type]
        assert all(expected_name in names.split(",") for names in gene_names)
        checked_count += 1
    assert checked_count > 1000


@pytest.mark.parametrize(
    ("attributes", "expected_name"),
    [
        ("ID=gene:ENSG1", "ENSG1"),
        ("ID=gene:ENSG1;gene_id=ENSG1", "ENSG1"),
        ("ID=gene-ABC", "ABC"),
        ("ID=g;Name=A%2CB", "A%2CB"),
        ("ID=g;Name=A,B", "A"),
        ("ID=g%2C1;Name=A%3Bb c%3D100%25", "A;b c=100%"),
        ("ID=g;name=other;Note=Name%3Dother;Name=A", "A"),
    ],
)
def test_gff3_attributes_are_decoded_as_specified(tmp_path, reference, attributes, expected_name):
    gene_id = attributes.split(";")[0].removeprefix("ID=")
    lines = [
        "chr%31 x exon 1 9 . + . Parent=transcript:T%2C1",
        f"chr%31 x mRNA 1 9 . + . ID=transcript:T%2C1;Parent={gene_id};Name=other;version=3",
        f"chr%31 x gene 1 9 . + . {attributes}",
    ]
    path = tmp_path / "genes.gff3"
    path.write_text("\n".join(split_tabbed_lines("\n".join(lines))))
    gene_names, _ = GeneAnnotation(path, reference).annotate_positions("chr1", np.array([3]))
    assert list(gene_names) == [expected_name]
    assert read_transcripts(path)["transcript"].drop_null().to_pylist() == ["T,1.3"]


def test_prepared_file_has_the_same_transcripts_and_targets(tmp_path, reference):
    path = tmp_path / "genes.gtf"
    path.write_text("\n".join(split_tabbed_lines(GTF.format(strand="-"))))
    prepared_path = tmp_path / "genes.parquet"
    write_table(read_transcripts(path), prepared_path, GENE_MODELS_FORMAT, {})
    assert read_transcripts(prepared_path).to_pylist() == read_transcripts(path).to_pylist()
    targets = GeneAnnotation(prepared_path, reference).get_gene_targets()
    assert [(contig, name, intervals.tolist()) for contig, name, intervals in targets] == [
        ("chr1", "ONE", [[14, 22], [28, 34]]),
        ("chr1", "two", [[37, 45]]),
    ]


def test_similar_transcript_ids_stay_apart_and_a_transcript_needs_no_exon(tmp_path):
    lines = [
        "1 x exon 1 2 . + . gene_id g; transcript_id t1",
        "1 x exon 5 6 . + . gene_id g; transcript_id t12",
        "1 x exon 8 9 . + . gene_id g; transcript_id t1;",
        '1 x transcript 20 29 . + . gene_id "h"; transcript_id "u";',
    ]
    path = tmp_path / "genes.gtf"
    path.write_text("\n".join(split_tabbed_lines("\n".join(lines))))
    rows = read_transcripts(path).select(["gene", "transcript", "end", "exon_starts"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        ("g", "t1", 9, [0, 7]),
        ("g", "t12", 6, [4]),
        ("h", None, 29, []),
    ]


@pytest.mark.parametrize("strand", "+-")
def test_genes_of_another_assembly_are_rejected(tmp_path, strand):
    gene = "ATGAAATAA" if strand == "+" else "TTATTTCAT"
    path = tmp_path / "genes.gtf"
    path.write_text(
        "".join(
            f"1\tx\tCDS\t{9 * index + 1}\t{9 * index + 9}\t.\t{strand}\t0\tgene_id g{index};\n"
            for index in range(60)
        )
    )
    GeneAnnotation(path, Reference(write_fasta(tmp_path / "same.fa", {"chr1": gene * 60})))
    with pytest.raises(InputError, match=r"0 of 60 start codons are ATG .* another assembly"):
        GeneAnnotation(path, Reference(write_fasta(tmp_path / "shifted.fa", {"chr1": "C" + gene * 60})))
