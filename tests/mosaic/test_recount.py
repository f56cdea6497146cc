import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS, G, decode_bases
from smalti.mosaic.tissues.presence import compute_exact_interval
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library, LongReadLibrary
from tests.simulate.support import get_mosaic_vafs
from tests.support import invoke_mosaic, read_tsv, write_fasta

VAFS_BY_TISSUE = {
    "blood": [0.2, 0.15, 0.1, 0.0, 0.0],
    "skin": [0.1, 0.0, 0.0, 0.25, 0.0],
    "shallow": [0.0, 0.0, 0.0, 0.0, 0.0],
}
DEPTHS_BY_TISSUE = {"blood": 150, "skin": 150, "shallow": 20}
TISSUES = list(VAFS_BY_TISSUE)
AMPLICON_DEPTH = 20_000


class SimulatedDonor(NamedTuple):
    directory: Path
    """Contains a BAM for each of `TISSUES`, unrelated.bam and sites.vcf."""
    true_vafs: dict
    """By tissue, and then by (contig, 1-based position, ref, alt)."""


def write_sites_vcf(path, records):
    header = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
    path.write_text(header + "".join("{}\t{}\t.\t{}\t{}\t.\t{}\t.\n".format(*record) for record in records))
    return path


def read_results(vcf):
    prefix = str(vcf).removesuffix(".vcf.gz")
    return read_tsv(Path(f"{prefix}.tsv")), json.loads(Path(f"{prefix}.tissues.json").read_text())


def get_verdicts(summary):
    return [pair["verdict"] for pair in summary["pairs"]]


@pytest.fixture(scope="module")
def donor(genome, tmp_path_factory):
    directory = tmp_path_factory.mktemp("donor")
    individual = draw_person(genome, seed=1)
    true_vafs = {}
    for seed, (name, vafs) in enumerate(VAFS_BY_TISSUE.items()):
        tissue = plant_mosaics(genome, individual, vafs * 4, seed=1)
        simulate_reads(genome, tissue, Library(DEPTHS_BY_TISSUE[name]), directory / f"{name}.bam", name, seed)
        true_vafs[name] = get_mosaic_vafs(genome, tissue)
    simulate_reads(
        genome, draw_person(genome, seed=2), Library(30), directory / "unrelated.bam", "unrelated", 9
    )
    sites = get_mosaic_vafs(genome, plant_mosaics(genome, individual, [0.1] * 20, seed=1))
    write_sites_vcf(directory / "sites.vcf", [(*site, "PASS") for site in sites])
    return SimulatedDonor(directory, true_vafs)


@pytest.fixture(scope="module")
def long_read_tissues(genome, donor):
    """Add HiFi reads of the blood and Nanopore reads of the skin to the donor's directory."""
    individual = draw_person(genome, seed=1)
    for platform, name in (("hifi", "blood"), ("ont", "skin")):
        tissue = plant_mosaics(genome, individual, VAFS_BY_TISSUE[name] * 4, seed=1)
        library = LongReadLibrary(platform, depth=50, read_length=8000)
        simulate_long_reads(genome, tissue, library, donor.directory / f"{platform}.bam", platform)
    return {"hifi": donor.true_vafs["blood"], "ont": donor.true_vafs["skin"]}


@pytest.fixture
def run_recount(genome, donor, tmp_path):
    def run_on_samples(
        names, *options, sites=donor.directory / "sites.vcf", output_path=tmp_path / "donor.vcf.gz"
    ):
        reads = [donor.directory / f"{name}.bam" for name in names]
        invoke_mosaic(
            "recount",
            *reads,
            "--fasta",
            genome.reference.path,
            "--sites",
            sites,
            "--out",
            output_path,
            *options,
        )
        return read_results(output_path)

    return run_on_samples


def test_status_matches_simulated_truth(run_recount, donor):
    rows, summary = run_recount(TISSUES)
    assert summary["by_filter"] == {"NotSeen": 4, "PASS": 16}
    is_covered = []
    for row in rows:
        site = (row["chrom"], int(row["pos"]), row["ref"], row["alt"])
        for tissue in ("blood", "skin"):
            true_vaf = donor.true_vafs[tissue].get(site, 0)
            assert row[f"{tissue}:status"] == ("present" if true_vaf else "absent")
            is_covered.append(float(row[f"{tissue}:af_lo"]) <= true_vaf <= float(row[f"{tissue}:af_hi"]))
        assert row["shallow:status"] == "too_shallow"
        assert int(row["present_in"]) == sum(site in vafs for vafs in donor.true_vafs.values())
    assert np.mean(is_covered) >= 0.9
    assert get_verdicts(summary) == ["match"] * 3
    assert summary["warnings"] == []


def test_lower_absence_threshold_requires_more_depth(run_recount):
    rows, _ = run_recount(["skin"], "--absent-below", "0.005")
    assert {row["skin:status"] for row in rows} == {"present", "too_shallow"}


def test_vcf_matches_table(run_recount, tmp_path):
    rows, _ = run_recount(TISSUES)
    with pysam.VariantFile(tmp_path / "donor.vcf.gz") as vcf:
        records = [record for contig in ("chr1", "chr2") for record in vcf.fetch(contig)]
    expected_genotypes = {"present": (0, 1), "absent": (0, 0), "too_shallow": (None, None)}
    for row, record in zip(rows, records, strict=True):
        assert (record.pos, *record.filter) == (int(row["pos"]), row["filter"])
        for tissue, fields in record.samples.items():
            assert fields["GT"] == expected_genotypes[row[f"{tissue}:status"]]
            assert fields["AD"] == (int(row[f"{tissue}:ref_count"]), int(row[f"{tissue}:alt_count"]))
            assert fields["AF_CI"][1] == pytest.approx(float(row[f"{tissue}:af_hi"]))


def test_counts_match_call(run_recount, genome, donor, tmp_path):
    rows, _ = run_recount(["blood"])
    options = ["--fasta", genome.reference.path, "--candidates", donor.directory / "sites.vcf"]
    invoke_mosaic("call", donor.directory / "blood.bam", *options, "--out", tmp_path / "calls.vcf.gz")
    calls = [record.samples[0] for record in pysam.VariantFile(tmp_path / "calls.vcf.gz")]
    expected_counts = [(call["DP"], call["AD"][1]) for call in calls]
    assert [(int(row["blood:depth"]), int(row["blood:alt_count"])) for row in rows] == expected_counts


def test_unrelated_sample_is_reported_as_swap(run_recount, tmp_path):
    _, summary = run_recount(["blood", "unrelated", "skin"])
    assert get_verdicts(summary) == ["swap", "match", "swap"]
    (warning,) = summary["warnings"]
    assert warning.startswith("Sample swap: unrelated is not from the same individual as blood, skin.")
    assert warning in str(pysam.VariantFile(tmp_path / "donor.vcf.gz").header)


def test_low_depth_gives_unknown_verdict(run_recount, genome, donor):
    simulate_reads(genome, draw_person(genome, seed=2), Library(2), donor.directory / "sparse.bam", "sparse")
    _, summary = run_recount(["sparse", "blood"])
    assert get_verdicts(summary) == ["unknown"]
    assert "rule out a swap" in summary["warnings"][0]


def test_results_are_independent_of_thread_count(run_recount, tmp_path):
    threaded_results = run_recount(
        TISSUES, "--threads", "3", output_path=tmp_path / "threaded" / "donor.vcf.gz"
    )
    assert threaded_results == run_recount(TISSUES)


def test_every_record_is_reported_or_counted(run_recount, genome, tmp_path):
    ref_code = genome.fetch_bases("chr1")[999]
    ref = BASE_SYMBOLS[ref_code]
    alt = BASE_SYMBOLS[(ref_code + 1) % 4]
    first_vcf = write_sites_vcf(
        tmp_path / "first.vcf",
        [
            ("1", 1000, ref.lower(), alt.lower(), "."),
            ("1", 1000, alt, ref, "PASS"),
            ("1", 1000, ref, "<INS>", "PASS"),
            ("1", 2000, "A", "C", "LowQual"),
            ("9", 5, "A", "C", "PASS"),
        ],
    )
    second_vcf = write_sites_vcf(tmp_path / "second.vcf", [("chr1", 1000, ref, alt, "PASS")])
    rows, summary = run_recount(["blood"], "--sites", second_vcf, sites=first_vcf)
    assert summary["by_filter"] == {"NotSNV": 1, "NotSeen": 1, "RefMismatch": 1, "UnknownContig": 1}
    assert summary["filtered_records"] == 1
    assert [row["filter"] for row in rows if row["blood:status"]] == ["NotSeen"]
    _, summary = run_recount(["blood"], "--keep-filtered", sites=first_vcf)
    assert summary["sites"] == 5


def test_swap_is_detected_without_sites(run_recount, tmp_path):
    rows, summary = run_recount(["blood", "unrelated"], sites=write_sites_vcf(tmp_path / "empty.vcf", []))
    assert rows == []
    assert get_verdicts(summary) == ["swap"]


def test_sample_names_must_be_unique(run_recount):
    with pytest.raises(InputError, match="blood, is also that of"):
        run_recount(["blood", "blood"])
    _, summary = run_recount(["blood", "blood"], "--sample=a", "--sample=b", "--index=", "--index=")
    assert summary["samples"] == ["a", "b"]


def test_sites_vcf_is_not_overwritten(run_recount, tmp_path):
    run_recount(["blood"])
    with pytest.raises(InputError, match="is an input"):
        run_recount(["skin"], sites=tmp_path / "donor.vcf.gz")


def test_wrong_assembly_is_rejected_without_output(donor, tmp_path):
    fasta = write_fasta(tmp_path / "other.fa", {"chr1": "ACGT" * 1000})
    arguments = [donor.directory / "blood.bam", "--fasta", fasta, "--sites", donor.directory / "sites.vcf"]
    with pytest.raises(InputError, match=r"other\.fa.*(another assembly|not the reference)"):
        invoke_mosaic("recount", *arguments, "--out", tmp_path / "output" / "donor.vcf.gz")
    assert not (tmp_path / "output").exists()


@given(st.integers(0, 10**6), st.integers(1, 10**6))
def test_exact_interval_matches_scipy(success_count, trial_count):
    success_count %= trial_count + 1
    expected_interval = tuple(binomtest(success_count, trial_count).proportion_ci())
    actual_interval = compute_exact_interval(np.array(success_count), np.array(trial_count))
    assert actual_interval == pytest.approx(expected_interval, abs=1e-9)


def write_amplicon_bam(path, genome, alt_counts_by_position):
    """Write identically placed reads at each position, all but one marked duplicate; return the records."""
    flank_length = 20
    header = {"SQ": [{"SN": contig, "LN": length} for contig, length in genome.reference.lengths.items()]}
    reference_codes = genome.fetch_bases("chr1")
    records = []
    with pysam.AlignmentFile(path, "wb0", header=header) as bam:
        for position, alt_count in alt_counts_by_position.items():
            ref_sequence = decode_bases(reference_codes[position - flank_length : position + flank_length])
            alt = BASE_SYMBOLS[(reference_codes[position] + 1) % 4]
            alt_sequence = ref_sequence[:flank_length] + alt + ref_sequence[flank_length + 1 :]
            records.append(("chr1", position + 1, ref_sequence[flank_length], alt, "PASS"))
            read = pysam.AlignedSegment(bam.header)
            read.reference_id = 0
            read.reference_start = position - flank_length
            read.mapping_quality = 60
            read.cigarstring = f"{len(ref_sequence)}M"
            for read_index in range(AMPLICON_DEPTH):
                if read_index in (0, AMPLICON_DEPTH - alt_count):
                    read.query_sequence = alt_sequence if read_index else ref_sequence
                    read.query_qualities = [35] * len(ref_sequence)
                read.query_name = f"{position}:{read_index}"
                read.is_duplicate = read_index > 0
                bam.write(read)
    pysam.index(str(path))
    return records


def test_amplicon_validation_uses_interval_and_vaf(run_recount, genome, donor, tmp_path):
    # VAFs in the sample and the control: 2% and 0, 0.4% and 0, 2% and 1.8%, 2% and 1%, 2% and no coverage.
    alt_counts = {1000: 400, 3000: 80, 5000: 400, 7000: 400, 9000: 400}
    sites = write_sites_vcf(
        tmp_path / "sites.vcf", write_amplicon_bam(donor.directory / "deep.bam", genome, alt_counts)
    )
    write_amplicon_bam(tmp_path / "other.bam", genome, {1000: 0, 3000: 0, 5000: 360, 7000: 200})
    rows, summary = run_recount(["deep"], "--control", tmp_path / "other.bam", sites=sites)
    assert [row["filter"] for row in rows] == ["PASS", "NotValidated", "NotValidated", "PASS", "NoCoverage"]
    assert [row["deep:validated"] for row in rows] == ["1", "0", "0", "1", ""]
    assert [int(row["deep:alt_count"]) for row in rows] == list(alt_counts.values())
    assert {int(row["deep:depth"]) for row in rows} == {AMPLICON_DEPTH}
    assert (summary["samples"], summary["control"], summary["pairs"]) == (["deep"], "control", [])

    rows, summary = run_recount(["deep"], sites=sites)
    assert {row["deep:depth"] for row in rows} == {"1"}
    assert "--amplicons" in summary["warnings"][0]


def test_amplicons_are_not_downsampled(run_recount, genome, donor, tmp_path, monkeypatch):
    monkeypatch.setattr("smalti.mosaic.tissues.counting.DEFAULT_READ_CAPACITY", 2000)
    records = write_amplicon_bam(donor.directory / "amplicon.bam", genome, {1000: 9})
    sites = write_sites_vcf(tmp_path / "sites.vcf", records)
    _, summary = run_recount(["amplicon"], sites=sites)
    assert "Amplicons may have" in summary["warnings"][-1]
    (row,), summary = run_recount(["amplicon"], "--amplicons", sites=sites)
    assert int(row["amplicon:depth"]) == AMPLICON_DEPTH
    assert summary["warnings"] == []


def test_oxidative_damage_is_not_classified_as_present(run_recount, genome, donor, tmp_path):
    target = replace(genome, target_regions={"chr1": np.array([[1000, 7000]])})
    library = Library(300, oxidation=0.01)
    simulate_reads(target, draw_person(target, 1), library, donor.directory / "old.bam", "old")
    guanine_positions = 1000 + np.flatnonzero(genome.fetch_bases("chr1")[1000:7000] == G)[::6]
    records = [("chr1", position + 1, "G", "T", "PASS") for position in guanine_positions]
    rows, _ = run_recount(["old"], sites=write_sites_vcf(tmp_path / "sites.vcf", records))
    assert np.mean([int(row["old:alt_count"]) >= 2 for row in rows]) > 0.25
    assert np.mean([row["old:status"] == "present" for row in rows]) < 0.01


def split_bam(bam, output_directory):
    """Assign each fragment of `bam` at random to NAME_a.bam or NAME_b.bam."""
    paths = [str(output_directory / f"{bam.stem}_{suffix}.bam") for suffix in "ab"]
    pysam.view("--no-PG", "-u", "-s", "1.5", "-o", paths[0], "-U", paths[1], str(bam), catch_stdout=False)
    for path in paths:
        pysam.index(path)
    return paths


# The trio's reads cover one locus: too few for a match, and son and father have the same alleles there.
INDISTINGUISHABLE_PAIRS = {("HG002", "HG003")}


@pytest.mark.parametrize(
    ("dataset", "same_individual_verdict"),
    [("giab_trio_abo", "unknown"), ("platinum_three_sv_loci", "match")],
)
def test_real_individuals_are_distinguished(real_data, tmp_path, dataset, same_individual_verdict):
    directory = real_data / "reads" / dataset
    reads = [path for bam in sorted(directory.glob("*.bam")) for path in split_bam(bam, tmp_path)]
    options = ["--fasta", directory / "ref.fa.gz", "--sites", write_sites_vcf(tmp_path / "empty.vcf", [])]
    options += [f"--sample={Path(path).stem}" for path in reads]
    invoke_mosaic("recount", *reads, *options, "--out", tmp_path / "all.vcf.gz")
    _, summary = read_results(tmp_path / "all.vcf.gz")
    assert summary["pairs"]
    for pair in summary["pairs"]:
        individual_a, individual_b = (pair[key].rpartition("_")[0] for key in "ab")
        if individual_a == individual_b:
            assert pair["verdict"] == same_individual_verdict
        elif (individual_a, individual_b) in INDISTINGUISHABLE_PAIRS:
            assert pair["verdict"] == "unknown"
        else:
            assert pair["verdict"] == "swap"


def test_tissues_of_different_platforms_are_counted_together(run_recount, long_read_tissues):
    rows, summary = run_recount(["blood", "hifi", "ont"])
    assert "swap" not in get_verdicts(summary)
    for name, true_vafs in long_read_tissues.items():
        present_sites = {
            (row["chrom"], int(row["pos"]), row["ref"], row["alt"])
            for row in rows
            if row[f"{name}:status"] == "present"
        }
        assert present_sites <= set(true_vafs)
        assert len(present_sites) >= 0.6 * len(true_vafs)
