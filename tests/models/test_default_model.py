"""The shipped model on real reads."""

import pysam

from smalti.calling.genotyping.genotyper import CLASSES
from tests.calling.calls import run_call, run_mosaic


def test_deepmosaic_demo_sites_are_classified(real_data, tmp_path):
    directory = real_data / "formats" / "deepmosaic"
    run_mosaic("call", directory / "input.txt", fasta=directory / "ref.fa.gz", out=tmp_path)
    for sample, allowed_classes in {
        "sample_1": {"mosaic"},
        "sample_2": {"alternative_homozygous"},
        "sample_3": {"mosaic", "artifact", "reference_homozygous"},
        "sample_4": set(CLASSES) - {"mosaic"},
    }.items():
        with pysam.VariantFile(tmp_path / f"{sample}.vcf.gz") as vcf:
            (record,) = vcf
            assert record.info["CLASS"] in allowed_classes, sample


def test_spike_ins_pass_in_held_out_real_reads(real_data, tmp_path):
    directory = real_data / "reads" / "giab_trio_abo"
    spike_in_count = 0
    record_count = 0
    true_pass_count = 0
    false_passes = set()
    # At a depth of 50 little over half can pass, so a few hundred spike-ins are needed.
    for seed, individual in enumerate(("HG002", "HG003", "HG004") * 5):
        options = {"fasta": directory / "ref.fa.gz", "regions": directory / "regions.bed", "seed": seed}
        bam_path = tmp_path / f"{individual}.bam"
        run_mosaic(
            "spike",
            directory / bam_path.name,
            out=bam_path,
            mosaics=20,
            spacing=600,
            fractions="10%-20%",
            **options,
        )
        with pysam.VariantFile(bam_path.with_suffix(".truth.vcf.gz")) as truth_file:
            spike_ins = {(record.chrom, record.pos, *record.alleles) for record in truth_file}
        calls = run_call(bam_path, out=tmp_path / "calls.vcf.gz", **options)
        false_passes |= calls.passing_sites - spike_ins
        spike_in_count += len(spike_ins)
        record_count += len(spike_ins & calls.by_site.keys())
        true_pass_count += len(spike_ins & calls.passing_sites)
    assert record_count >= 0.9 * spike_in_count
    assert true_pass_count > 0.5 * spike_in_count
    assert len(false_passes) <= 0.01 * true_pass_count


def test_no_germline_site_of_hg002_is_called_mosaic(real_data, tmp_path):
    directory = real_data / "reads" / "hg002_linked_chr20"
    calls = run_call(directory / "HG002.bam", directory / "ref.fa.gz", tmp_path / "calls.vcf.gz")
    with pysam.VariantFile(directory / "HG002.truth.vcf.gz") as truth_file:
        germline_positions = {record.pos for record in truth_file}
    classes = [record.info["CLASS"] for record in calls.records if record.pos in germline_positions]
    assert "heterozygous" in classes
    assert "mosaic" not in classes
