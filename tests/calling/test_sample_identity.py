"""Whose reads are called: read groups, the declared sex, and the inputs of each stage."""

import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.training.labels import read_labels
from tests.alignment.bams import BamBuilder, convert_to_cram
from tests.calling.calls import get_allele_depths, run_call, run_mosaic, write_sites
from tests.support import write_fasta

SITE_POSITION = 1500
SAMPLES_BY_READ_GROUP = {"lane1": "brain", "lane10": "blood", "a longer ID": "brain"}
ALLELE_DEPTHS = {"brain": (80, 20), "blood": (60, 0)}
POOLED_ALLELE_DEPTHS = (145, 25)


@pytest.fixture(scope="module", params=["bam", "cram"])
def two_samples(request, tmp_path_factory):
    """The reads, the FASTA and the one site of a file with the samples of ALLELE_DEPTHS."""
    bam = BamBuilder(tmp_path_factory.mktemp("two_samples"))
    read_groups = [{"ID": name, "SM": sample} for name, sample in SAMPLES_BY_READ_GROUP.items()]
    bam.header = pysam.AlignmentHeader.from_dict(bam.header.to_dict() | {"RG": read_groups})
    for read_group, ref_count, alt_count in [
        ("lane1", 40, 10),
        ("lane10", 60, 0),
        ("a longer ID", 40, 10),
        (None, 5, 5),
    ]:
        first_index = len(bam.reads)
        site = bam.cover_site(SITE_POSITION, ref_count, alt_count)
        for read in bam.reads[first_index:]:
            read.set_tag("XA", "RGZlane1")
            read.set_tag("RG", read_group)
    reads, fasta = bam.write()
    if request.param == "cram":
        reads = convert_to_cram(reads, fasta, reads.with_suffix(".cram"))
    return reads, fasta, write_sites(reads.with_name("sites.vcf"), [site])


@pytest.mark.parametrize(("sample", "is_pooled"), [("brain", False), ("blood", False), ("blood", True)])
def test_call_and_its_stages_count_only_the_selected_sample(two_samples, tmp_path, sample, is_pooled):
    reads, fasta, sites = two_samples
    selection = {"sample": sample, **({"pool_read_groups": True} if is_pooled else {})}
    (record,) = run_call(reads, fasta, tmp_path / "calls.vcf.gz", **selection, candidates=sites).records
    expected_depths = POOLED_ALLELE_DEPTHS if is_pooled else ALLELE_DEPTHS[sample]
    assert (list(record.samples), get_allele_depths(record)) == ([sample], expected_depths)
    assert ("--pool-read-groups" in str(record.header)) == is_pooled

    options = {"fasta": fasta, "profile": tmp_path / "profile.parquet"}
    run_mosaic("profile", reads, fasta=fasta, out=options["profile"], **selection, candidates=sites)
    run_mosaic("scan", reads, **options, out=tmp_path / "sites.parquet")
    run_mosaic("score", tmp_path / "sites.parquet", out=tmp_path / "scored.parquet")
    run_mosaic("genotype", tmp_path / "scored.parquet", **options, out=tmp_path / "staged.vcf.gz")
    assert (tmp_path / "staged.tsv").read_text() == (tmp_path / "calls.tsv").read_text()
    run_mosaic("pileups", reads, fasta=fasta, calls=tmp_path / "calls.vcf.gz", **selection)


def test_other_commands_and_samplesheets_pool_read_groups(two_samples, tmp_path):
    reads, fasta, sites = two_samples
    samplesheet = tmp_path / "samples.csv"
    samplesheet.write_text(f"sample,reads,pool_read_groups\nlanes,{reads},Yes\n")
    run_mosaic("joint", samplesheet, fasta=fasta, candidates=sites, out=tmp_path / "joint.vcf.gz")
    options = {"fasta": fasta, "pool_read_groups": True}
    run_mosaic("recount", reads, **options, sites=sites, out=tmp_path / "recount.vcf.gz")
    for name in ("joint", "recount"):
        with pysam.VariantFile(tmp_path / f"{name}.vcf.gz") as vcf:
            assert get_allele_depths(next(vcf)) == POOLED_ALLELE_DEPTHS
    run_mosaic("draw", reads, **options, site=f"chr1:{SITE_POSITION + 1}", out=tmp_path / "site.svg")
    assert f"{POOLED_ALLELE_DEPTHS[0]} fragments" in (tmp_path / "site.svg").read_text()
    (labelled_sample,) = read_labels(samplesheet, Reference(fasta))
    assert labelled_sample.open_alignments(Reference(fasta)).sample.is_pooled


def test_recount_counts_each_sample_of_one_file(two_samples, tmp_path):
    reads, fasta, sites = two_samples
    out = tmp_path / "donor.vcf.gz"
    run_mosaic("recount", reads, reads, "--sample=brain", "--sample=blood", fasta=fasta, sites=sites, out=out)
    with pysam.VariantFile(out) as vcf:
        assert {name: call["AD"] for name, call in next(vcf).samples.items()} == ALLELE_DEPTHS


def test_spike_edits_only_the_selected_sample(two_samples, tmp_path):
    reads, fasta, sites = two_samples
    spiked_reads = tmp_path / "spiked.bam"
    run_mosaic("spike", reads, fasta=fasta, sites=sites, fractions=0.3, sample="blood", out=spiked_reads)
    brain_depths, (blood_ref_count, blood_alt_count) = (
        get_allele_depths(
            run_call(spiked_reads, fasta, tmp_path / "calls.vcf.gz", sample=name, candidates=sites).records[0]
        )
        for name in ALLELE_DEPTHS
    )
    assert brain_depths == ALLELE_DEPTHS["brain"]
    assert blood_ref_count + blood_alt_count == sum(ALLELE_DEPTHS["blood"])
    assert 8 < blood_alt_count < 30


@pytest.mark.parametrize("sample_options", [{}, {"sample": "skin"}])
@pytest.mark.parametrize("command", ["call", "profile", "recount", "spike", "draw", "pileups", "explain"])
def test_one_of_several_samples_must_be_specified(two_samples, tmp_path, command, sample_options):
    reads, fasta, sites = two_samples
    site = f"chr1:{SITE_POSITION + 1}"
    options = {
        "call": {"out": tmp_path / "calls.vcf.gz"},
        "profile": {"out": tmp_path / "profile.parquet"},
        "recount": {"out": tmp_path / "donor.vcf.gz", "sites": sites},
        "spike": {"out": tmp_path / "spiked.bam", "mosaics": 1},
        "draw": {"out": tmp_path / "site.svg", "site": site},
        "pileups": {"calls": tmp_path / "calls.tsv"},
        "explain": {"out": tmp_path / "site.png", "site": site},
    }[command]
    with pytest.raises(InputError, match=r"has the reads of 2 samples \(brain, blood\)"):
        run_mosaic(command, reads, fasta=fasta, **options, **sample_options)
    assert not list(tmp_path.iterdir())


def test_sample_only_renames_the_reads_of_a_single_sample(donor):
    selection = Alignments(donor.reads, Reference(donor.fasta), sample="other").sample
    assert (selection.name, selection.read_group_ids) == ("other", ())


@pytest.fixture(scope="module")
def scored_sample(simulate_sample):
    sample = simulate_sample({"chr1": 10_000, "chr2": 5000}, [0.2], depth=40)
    directory = sample.reads.parent
    profile = directory / "profile.parquet"
    run_mosaic("profile", sample.reads, fasta=sample.fasta, out=profile)
    run_mosaic("scan", sample.reads, fasta=sample.fasta, profile=profile, out=directory / "sites.parquet")
    run_mosaic("score", directory / "sites.parquet", out=directory / "scored.parquet")
    return sample, profile, directory / "scored.parquet"


def test_scan_rejects_other_reads_but_accepts_a_conversion(scored_sample, tmp_path):
    sample, profile, _ = scored_sample
    options = {"fasta": sample.fasta, "profile": profile, "out": tmp_path / "sites.parquet"}
    other_reads = str(tmp_path / "other.bam")
    pysam.view("-b", "--subsample", "0.5", "-o", other_reads, str(sample.reads), catch_stdout=False)
    pysam.index(other_reads)
    with pytest.raises(InputError, match=r"other\.bam: is not the file that the profile was made from"):
        run_mosaic("scan", other_reads, **options)
    run_mosaic("scan", convert_to_cram(sample.reads, sample.fasta, tmp_path / "reads.cram"), **options)
    assert options["out"].read_bytes() == profile.with_name("sites.parquet").read_bytes()


@pytest.mark.parametrize("edit_contig", [lambda bases: bases[::-1], lambda bases: bases + "A", None])
def test_scan_and_genotype_reject_another_fasta(scored_sample, tmp_path, edit_contig):
    sample, profile, scored = scored_sample
    with pysam.FastaFile(sample.fasta) as fasta_file:
        sequences = {"chr1": fasta_file["chr1"]}
        sequences |= {"chr2": edit_contig(fasta_file["chr2"])} if edit_contig else {}
    options = {"fasta": write_fasta(tmp_path / "other.fa", sequences), "profile": profile}
    message = r"other\.fa: is not the FASTA that the profile was made with: .*chr2"
    with pytest.raises(InputError, match=message):
        run_mosaic("scan", sample.reads, **options, out=tmp_path / "sites.parquet")
    with pytest.raises(InputError, match=message):
        run_mosaic("genotype", scored, **options, out=tmp_path / "calls.vcf.gz")


@pytest.mark.parametrize(("true_sex", "other_sex"), [("female", "male"), ("male", "female")])
def test_contradicted_sex_is_an_error_unless_forced(simulate_sample, true_sex, other_sex):
    sample = simulate_sample({"chr1": 20_000, "chrX": 20_000}, sex=true_sex, depth=40)
    with pytest.raises(InputError, match=f"specified as {other_sex}, but .* are {true_sex}.*--force-sex"):
        sample.run_call(sex=other_sex)
    assert sample.run_call(sex=true_sex, depth=80).metrics["sex"] == true_sex
    assert sample.run_call(sex=other_sex, force_sex=True).metrics["sex"] == other_sex


def test_other_commands_accept_a_contradicted_sex_if_forced(simulate_sample, tmp_path):
    sample = simulate_sample({"chr1": 20_000, "chrX": 20_000}, sex="female", depth=40)
    for command, options in {
        "spike": {"mosaics": 1, "out": tmp_path / "spiked.bam"},
        "explain": {"site": "chrX:10000", "out": tmp_path / "site.svg"},
    }.items():
        with pytest.raises(InputError, match="--force-sex"):
            run_mosaic(command, sample.reads, fasta=sample.fasta, sex="male", **options)
        run_mosaic(command, sample.reads, fasta=sample.fasta, sex="male", force_sex=True, **options)
        assert options["out"].exists()

    labels = tmp_path / "labels.csv"
    (tmp_path / "regions.bed").write_text("chr1\t5000\t6000\n")
    options = {
        "fasta": sample.fasta,
        "regions": tmp_path / "regions.bed",
        "out": tmp_path / "examples.parquet",
    }
    labels.write_text(f"sample,reads,sex\ndonor,{sample.reads},male\n")
    with pytest.raises(InputError, match="--force-sex"):
        run_mosaic("examples", labels, **options)
    labels.write_text(f"sample,reads,sex,force_sex\ndonor,{sample.reads},male,yes\n")
    run_mosaic("examples", labels, **options)
    assert options["out"].exists()
