"""The commands of docs/panel.md, on a simulated panel and against a loopback mirror."""

import re
import shlex

import numpy as np
import pysam

from tests.annotation.mirror import write_mirror
from tests.pipeline.nextflow import PROJECT_ROOT, STRICT_VERSION, Nextflow
from tests.pipeline.server import serve_http
from tests.support import invoke_mosaic, read_tsv, write_fasta

CODING_LENGTH = 1500
GENE_STARTS = {"ALPHA": 1000, "BETA": 4000, "SHALLOW": 7000}
CONTIG_LENGTH = 10_000
# Codons 100 to 103 of each gene.
MOTIF = "ACTGAGCAGCTA"
MOTIF_OFFSET = 297


def draw_reference():
    rng = np.random.default_rng(0)
    bases = rng.choice(list("ACGT"), CONTIG_LENGTH)
    for start in GENE_STARTS.values():
        # No codon that begins with A, C or G is a stop codon.
        bases[start : start + CODING_LENGTH : 3] = rng.choice(list("ACG"), CODING_LENGTH // 3)
        for offset, text in ((0, "ATG"), (MOTIF_OFFSET, MOTIF), (CODING_LENGTH - 3, "TAA")):
            bases[start + offset : start + offset + len(text)] = list(text)
    return "".join(bases)


def write_panel(path, genes):
    starts = {gene: GENE_STARTS[gene] for gene in genes}
    path.write_text(
        "".join(f"chr1\t{start}\t{start + CODING_LENGTH}\t{gene}\n" for gene, start in starts.items())
    )
    return path


def simulate_panel(directory, fasta):
    """Write the reads of a panel with an SNV in ALPHA, a deletion in BETA, and SHALLOW at 15x."""
    bam_paths = []
    for depth, genes in {500: ["ALPHA", "BETA"], 15: ["SHALLOW"]}.items():
        regions = write_panel(directory / f"{depth}.bed", genes)
        options = ("--fasta", fasta, "--regions", regions, "--depth", depth, "--mosaics", 0, "--seed", depth)
        invoke_mosaic("simulate", *options, "--sample", "skin", "--out", directory / str(depth))
        bam_paths.append(str(directory / str(depth) / "skin.bam"))
    merged_path = str(directory / "merged.bam")
    pysam.merge("-c", "-p", merged_path, *bam_paths)
    pysam.index(merged_path)
    sites = directory / "sites.tsv"
    sites.write_text(
        "chrom\tpos\tref\talt\tfraction\n"
        f"chr1\t{GENE_STARTS['ALPHA'] + MOTIF_OFFSET + 4}\tG\tA\t0.08\n"
        f"chr1\t{GENE_STARTS['BETA'] + MOTIF_OFFSET + 6}\tGC\tG\t0.12\n"
    )
    invoke_mosaic("spike", merged_path, "--fasta", fasta, "--sites", sites, "--out", directory / "skin.bam")


def test_documented_commands_report_the_variants_and_the_thin_gene(tmp_path, monkeypatch):
    nextflow = Nextflow(STRICT_VERSION, tmp_path)
    sequence = draw_reference()
    simulate_panel(tmp_path, write_fasta(tmp_path / "ref.fa", {"chr1": sequence}))
    write_panel(tmp_path / "panel.bed", GENE_STARTS)
    (tmp_path / "recalibrated.csv").write_text(
        f"patient,sex,status,sample,bam,bai\nchild,XX,0,skin,{tmp_path}/skin.bam,{tmp_path}/skin.bam.bai\n"
    )
    gtf = "".join(
        f"chr1\tx\tCDS\t{start + 1}\t{start + CODING_LENGTH}\t.\t+\t0\t"
        f'gene_id "{gene}"; transcript_id "T{start}";\n'
        for gene, start in GENE_STARTS.items()
    )
    population = [("chr1", 50, sequence[50], "ACGT".replace(sequence[50], "")[0], "AF=0.1")]
    write_mirror(
        tmp_path / "mirror", {"chr1": CONTIG_LENGTH}, gtf, [("chr1", 0, 40, "Satellite")], population
    )

    script = re.search(r"```sh\n(.*?)\n```", (PROJECT_ROOT / "docs/panel.md").read_text(), re.DOTALL)[1]
    resources_command, pipeline_command, (_, report_path) = map(shlex.split, script.splitlines())
    monkeypatch.chdir(tmp_path)
    with serve_http(tmp_path / "mirror") as server:
        invoke_mosaic(*resources_command[1:], "--mirror", server.url)
    nextflow.run_pipeline(*pipeline_command[3:])

    columns = ("gene", "transcript", "consequence", "hgvs_c")
    calls = read_tsv(tmp_path / "results/calls.tsv")
    assert [tuple(call[name] for name in columns) for call in calls] == [
        ("ALPHA", "T1000", "missense_variant", "c.301G>A"),
        ("BETA", "T4000", "frameshift_variant", "c.304del"),
    ]
    assert calls[0]["hgvs_p"] == "p.(Glu101Lys)"
    assert calls[1]["hgvs_p"].startswith("p.(Gln102SerfsTer")
    limits = {row["name"]: row["lod95"] for row in read_tsv(tmp_path / "results/mosaic/skin.targets.tsv")}
    assert float(limits["ALPHA"]) <= 0.1
    assert limits["SHALLOW"] == ""
    report = (tmp_path / report_path).read_text()
    assert all(text in report for text in ("p.(Glu101Lys)", "p.(Gln102SerfsTer", "SHALLOW"))
