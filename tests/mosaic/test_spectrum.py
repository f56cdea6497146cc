import gzip
import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS, C, G, N, decode_bases, reverse_complement
from smalti.genome.reference import Reference
from smalti.genome.regions import get_genome_regions, merge_intervals, sum_interval_lengths
from smalti.io.candidates import read_candidates
from smalti.mosaic.spectrum.contexts import count_callable_contexts
from smalti.rates.counting.kmers import fold_sites
from smalti.rates.model import read_model, write_model
from smalti.rates.prior import HUMAN_MODEL_PATH, load_prior
from smalti.simulate.genome import make_genome, write_bed
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.spectrum import Spectrum
from tests.support import invoke_mosaic, invoke_rates, read_tsv, write_fasta

GENOME_LENGTH = 1_000_000
APOBEC_CHANNELS = {"T[C>T]A", "T[C>T]T", "T[C>G]A", "T[C>G]T"}


@pytest.fixture(scope="module")
def large_genome(tmp_path_factory):
    return make_genome(
        tmp_path_factory.mktemp("large") / "ref.fa", {"chr1": GENOME_LENGTH}, seed=5, repeats=0
    )


@pytest.fixture(scope="module")
def reference(large_genome):
    return large_genome.reference


def build_snvs(positions, alt_codes):
    """Return (contig, 0-based position, ALT code) tuples."""
    return [("chr1", *snv) for snv in zip(positions.tolist(), alt_codes.tolist(), strict=True)]


@pytest.fixture(scope="module")
def sample_germline_snvs(large_genome):
    """Return a function that samples SNVs at the rates of the shipped human model."""
    base_codes = large_genome.fetch_bases("chr1")
    positions = np.arange(3, GENOME_LENGTH - 3).repeat(3)
    alt_codes = ((base_codes[positions] + np.tile([1, 2, 3], GENOME_LENGTH - 6)) % 4).astype(np.uint8)
    cumulative_rates = load_prior().get_relative_rates(base_codes, positions, alt_codes).cumsum(dtype=float)

    def sample_snvs(snv_count, seed):
        quantiles = np.random.default_rng(seed).random(snv_count)
        indexes = np.unique(np.searchsorted(cumulative_rates, quantiles * cumulative_rates[-1]))
        return build_snvs(positions[indexes], alt_codes[indexes])

    return sample_snvs


def sample_apobec_snvs(genome, snv_count, seed):
    signature = Spectrum.of(dict.fromkeys(APOBEC_CHANNELS, 1e9))
    rng = np.random.default_rng(seed)
    return build_snvs(
        *signature.draw_substitutions(
            genome.fetch_bases("chr1"), genome.target_regions["chr1"], snv_count / GENOME_LENGTH, rng
        )
    )


def write_call_outputs(
    directory, sample, reference, snvs, callable_regions=None, is_scanned=True, filtered_snvs=()
):
    """Write the outputs of `call` at full sensitivity, with each SNV in 20 of 200 fragments."""
    lines = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={contig},length={length}>" for contig, length in reference.lengths.items()),
        '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">',
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{sample}",
    ]
    for contig, position, alt_code in sorted([*snvs, *filtered_snvs]):
        filter_value = "LowQual" if (contig, position, alt_code) in filtered_snvs else "PASS"
        alleles = f"{decode_bases(reference.fetch(contig, position, position + 1))}\t{BASE_SYMBOLS[alt_code]}"
        lines.append(f"{contig}\t{position + 1}\t.\t{alleles}\t9\t{filter_value}\t.\tDP:AD\t200:180,20")
    vcf_path = directory / f"{sample}.vcf.gz"
    with pysam.BGZFile(str(vcf_path), "wb") as vcf:
        vcf.write("\n".join([*lines, ""]).encode())

    if callable_regions is None:
        callable_regions = get_genome_regions(reference) if is_scanned else {}
    bed_text = "".join(
        f"{contig}\t{start}\t{end}\n"
        for contig, intervals in callable_regions.items()
        for start, end in intervals
    )
    (directory / f"{sample}.callable.bed.gz").write_bytes(gzip.compress(bed_text.encode()))
    qc = {
        "format_version": 1,
        "callable_bases": sum(map(sum_interval_lengths, callable_regions.values())) if is_scanned else None,
        "genome_length": sum(reference.lengths.values()),
        "sensitivity": [{"fraction": vaf, "planted": 100, "found": 100} for vaf in SPIKE_IN_VAFS],
    }
    (directory / f"{sample}.qc.json").write_text(json.dumps(qc))
    return vcf_path


@pytest.fixture
def run_spectrum(tmp_path):
    def run_with_reference(reference, *arguments, name="group"):
        invoke_mosaic("spectrum", *arguments, "--fasta", reference.path, "--out", tmp_path / name)
        return json.loads((tmp_path / f"{name}.spectrum.json").read_text())

    return run_with_reference


def read_elevated_edges(comparison_path):
    rows = pq.read_table(comparison_path).to_pylist()
    return {(row["context"], row["alt"]) for row in rows if row["different"] and row["log_ratio"] > 0}


@pytest.mark.parametrize("snv_count", [20, 300, 5000])
def test_germline_spectrum_has_no_excess(run_spectrum, reference, sample_germline_snvs, tmp_path, snv_count):
    vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(snv_count, seed=snv_count))
    assert run_spectrum(reference, vcf)["excess"] == []
    assert read_elevated_edges(tmp_path / "group.germline.parquet") == set()


def test_simulated_signature_is_recovered(
    run_spectrum, large_genome, reference, sample_germline_snvs, tmp_path
):
    exposed_snvs = sample_germline_snvs(800, seed=2) + sample_apobec_snvs(large_genome, 200, seed=3)
    summary = run_spectrum(
        reference, write_call_outputs(tmp_path, "b", reference, exposed_snvs), name="exposed"
    )
    assert set(summary["excess"]) == APOBEC_CHANNELS
    assert {("TCA", "G"), ("TCT", "G")} <= read_elevated_edges(tmp_path / "exposed.germline.parquet")

    control_vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(1000, seed=1))
    run_spectrum(reference, control_vcf, name="control")
    models = [tmp_path / "exposed.model.parquet", tmp_path / "control.model.parquet"]
    invoke_rates("compare", *models, "--out", tmp_path / "comparison.parquet")
    elevated_edges = read_elevated_edges(tmp_path / "comparison.parquet")
    assert elevated_edges
    assert all(len(context) <= 3 and alt in "GT" for context, alt in elevated_edges)


def test_real_de_novo_mutations_have_no_excess(run_spectrum, real_data, tmp_path):
    directory = real_data / "population" / "grch37_chr20"
    reference = Reference(directory / "ref.fa.gz")
    rows = read_candidates(directory / "denovo_an2018.vcf.gz", reference).to_pylist()
    snvs = [(row["contig"], row["pos"], BASE_SYMBOLS.index(row["alt"])) for row in rows if not row["reason"]]
    summary = run_spectrum(reference, write_call_outputs(tmp_path, "probands", reference, snvs))
    assert summary["calls"] > 5000
    assert summary["excess"] == []


def test_model_has_germline_shifts_and_sample_total(run_spectrum, reference, sample_germline_snvs, tmp_path):
    summary = run_spectrum(
        reference, write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(2000, 1))
    )
    model = read_model(tmp_path / "group.model.parquet")
    assert np.array_equal(
        model.get_column("phi_mean", 7), read_model(HUMAN_MODEL_PATH).get_column("phi_mean", 7)
    )
    assert (model.get_column("p_mean", 3) * model.get_column("n_sites", 3)).sum() == pytest.approx(
        summary["calls"], rel=0.03
    )


def test_shallow_germline_model_is_not_grafted(run_spectrum, reference, sample_germline_snvs, tmp_path):
    human_model = read_model(HUMAN_MODEL_PATH)
    write_model(human_model.select_edges(human_model.types, 1), tmp_path / "roots.parquet")
    vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(3000, seed=1))
    summary = run_spectrum(reference, vcf, "--rates", tmp_path / "roots.parquet")
    assert set(summary["excess"]) >= {f"{base}[C>T]G" for base in "ACGT"}
    assert read_model(tmp_path / "group.model.parquet").k == 3


def test_channels_follow_sigprofiler(run_spectrum, reference, sample_germline_snvs, tmp_path):
    snvs = sample_germline_snvs(1000, seed=1)
    sequence = decode_bases(reference.fetch("chr1", 0, GENOME_LENGTH))
    expected_counts = Counter()
    for _, position, alt_code in snvs:
        context = sequence[position - 1 : position + 2]
        alt = BASE_SYMBOLS[alt_code]
        if context[1] in "AG":
            context = reverse_complement(context)
            alt = reverse_complement(alt)
        expected_counts[f"{context[0]}[{context[1]}>{alt}]{context[2]}"] += 1
    summary = run_spectrum(reference, write_call_outputs(tmp_path, "a", reference, snvs))
    rows = read_tsv(tmp_path / "group.SBS96.tsv")
    channels = [row["MutationType"] for row in rows]
    assert (len(channels), channels[0], channels[4], channels[-1]) == (96, "A[C>A]A", "A[C>G]A", "T[T>G]T")
    assert Counter({row["MutationType"]: int(row["a"]) for row in rows}) == expected_counts
    assert summary["channels"][2]["sites"] == sequence.count("ACG") + sequence.count("CGT")


def test_variants_and_sites_count_once_per_individual(
    run_spectrum, reference, sample_germline_snvs, tmp_path, monkeypatch
):
    snvs = sample_germline_snvs(30, seed=1)
    vcfs = [
        write_call_outputs(tmp_path, "blood", reference, snvs[:20], filtered_snvs=snvs[25:]),
        write_call_outputs(tmp_path, "skin", reference, snvs[10:25]),
        write_call_outputs(tmp_path, "other", reference, snvs[:5]),
    ]
    samplesheet = tmp_path / "samples.csv"
    samplesheet.write_text("sample,individual\nblood,ann\nskin,ann\nother,\n")
    summary = run_spectrum(reference, *vcfs, "--samples", samplesheet)
    assert summary["by_fate"] == {"counted": 30, "repeated_in_person": 10}
    assert sum(row["sites"] for row in summary["channels"]) == 2 * 3 * (GENOME_LENGTH - 2)
    rows = read_tsv(tmp_path / "group.SBS96.tsv")
    assert [sum(int(row[individual]) for row in rows) for individual in ("ann", "other")] == [25, 5]
    assert summary["mean_burden"]["per_genome"] == pytest.approx((17.5 + 5) / 2, rel=0.02)

    monkeypatch.setattr("smalti.mosaic.spectrum.group._MAX_BUFFERED_INTERVALS", 0)
    assert run_spectrum(reference, *vcfs[::-1], "--samples", samplesheet, "--threads", 3) == summary


def test_excluded_calls_are_counted_by_reason(run_spectrum, tmp_path):
    reference = Reference(write_fasta(tmp_path / "ref.fa", {"1": "ACGTN" + "ACGGT" * 100, "MT": "ACGT" * 20}))
    callable_regions = {"1": np.array([[0, 100]]), "MT": np.array([[0, 80]])}
    snvs = [("1", 3, 0), ("1", 6, 3), ("1", 201, 3), ("MT", 9, 3)]
    summary = run_spectrum(reference, write_call_outputs(tmp_path, "a", reference, snvs, callable_regions))
    assert summary["by_fate"] == {"counted": 1, "mitochondrial": 1, "not_callable": 1, "unknown_context": 1}
    assert summary["burden"]["a"]["callable_bases"] == 100


def test_no_calls_give_upper_bound_and_remove_stale_model(
    run_spectrum, reference, sample_germline_snvs, tmp_path
):
    run_spectrum(reference, write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(10, seed=1)))
    half_genome = {"chr1": np.array([[0, GENOME_LENGTH // 2]])}
    burden = run_spectrum(reference, write_call_outputs(tmp_path, "a", reference, [], half_genome))["burden"][
        "a"
    ]
    poisson_upper_bound = 3.69
    assert burden["per_genome"] == 0
    assert burden["per_genome_hi"] == pytest.approx(2 * poisson_upper_bound, rel=0.15)
    assert {path.name for path in tmp_path.glob("group.*")} == {"group.SBS96.tsv", "group.spectrum.json"}


def test_supplied_candidates_require_regions_for_model(
    run_spectrum, reference, sample_germline_snvs, tmp_path
):
    vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(50, seed=1), is_scanned=False)
    summary = run_spectrum(reference, vcf)
    assert summary["calls"] == 50
    assert summary["burden"] == {"a": None}
    assert summary["channels"][0]["expected"] is None
    assert "--regions" in summary["warnings"][0]

    write_bed(get_genome_regions(reference), tmp_path / "genome.bed")
    summary = run_spectrum(reference, vcf, "--regions", tmp_path / "genome.bed")
    assert sum(row["expected"] for row in summary["channels"]) == pytest.approx(50, rel=1e-3)
    assert summary["burden"] == {"a": None}
    assert summary["warnings"] == []


def test_enrichment_accounts_for_context_and_callable_sites(
    run_spectrum, reference, sample_germline_snvs, tmp_path
):
    hotspot_end = 20_000
    callable_end = 850_000
    snvs = {snv for snv in sample_germline_snvs(2000, seed=1) if snv[1] < callable_end}
    snvs |= {snv for snv in sample_germline_snvs(6000, seed=2) if snv[1] < hotspot_end}
    vcf = write_call_outputs(tmp_path, "a", reference, snvs, {"chr1": np.array([[0, callable_end]])})
    base_codes = reference.fetch("chr1", 0, GENOME_LENGTH)
    cpg_positions = np.flatnonzero((base_codes[:-1] == C) & (base_codes[1:] == G))
    bed_lines = [f"chr1\t0\t{hotspot_end}\thotspot\n", "chr1\t800000\t1000000\tpartly callable\n"]
    bed_lines += [f"chr1\t{position}\t{position + 2}\tcpg\n" for position in cpg_positions]
    (tmp_path / "features.bed").write_text("".join(bed_lines))
    run_spectrum(reference, vcf, "--features", tmp_path / "features.bed")
    rows = read_tsv(tmp_path / "group.enrichment.tsv")
    intervals = {row["name"]: (float(row["ratio_lo"]), float(row["ratio_hi"])) for row in rows}
    assert 2 < intervals["hotspot"][0] < 4 < intervals["hotspot"][1]
    assert all(intervals[name][0] < 1 < intervals[name][1] for name in ("partly callable", "cpg"))

    options = ["--fasta", reference.path, "--vcf", vcf, "--regions", tmp_path / "features.bed"]
    options += ["--within", tmp_path / "a.callable.bed.gz", "--by-name", "--rescale"]
    invoke_rates("annotate", tmp_path / "group.model.parquet", *options, "--out", tmp_path / "expected.tsv")
    assert rows == read_tsv(tmp_path / "expected.tsv")


@pytest.mark.parametrize(
    ("contig_length", "message"), [(GENOME_LENGTH, "REF at chr1"), (5000, "has 5,000 bases")]
)
def test_wrong_assembly_is_rejected(
    run_spectrum, reference, sample_germline_snvs, tmp_path, contig_length, message
):
    vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(20, seed=1))
    with pytest.raises(InputError, match=f"{message}.*another assembly"):
        run_spectrum(Reference(write_fasta(tmp_path / "other.fa", {"chr1": "A" * contig_length})), vcf)
    assert not list(tmp_path.glob("group*"))


def test_invalid_or_missing_sidecar_is_rejected(run_spectrum, reference, sample_germline_snvs, tmp_path):
    vcf = write_call_outputs(tmp_path, "a", reference, sample_germline_snvs(20, seed=1))
    (tmp_path / "a.qc.json").write_text("[]")
    with pytest.raises(InputError, match=r"a\.qc\.json: is not a QC file"):
        run_spectrum(reference, vcf)
    (tmp_path / "a.callable.bed.gz").unlink()
    with pytest.raises(InputError, match=r"a\.callable\.bed\.gz: no such file"):
        run_spectrum(reference, vcf)
    assert not list(tmp_path.glob("group*"))


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 30_000), st.integers(0, 30_000)), max_size=4),
        min_size=1,
        max_size=4,
    )
)
def test_callable_contexts_match_a_loop_over_each_individual(genome, interval_lists):
    callable_regions = [
        {"chr2": merge_intervals(np.array(intervals, np.int64).reshape(-1, 2))}
        for intervals in interval_lists
    ]
    kmer_counts = np.zeros(4**3 + 1, np.int64)
    for regions in callable_regions:
        for start, end in regions["chr2"]:
            bases = genome.reference.fetch("chr2", start - 1, end + 1)
            kmers = np.column_stack([bases[:-2], bases[1:-1], bases[2:]])
            np.add.at(kmer_counts, kmers[(kmers != N).all(axis=1)] @ [16, 4, 1], 1)
    expected_counts = fold_sites(kmer_counts, 3)
    assert np.array_equal(count_callable_contexts(genome.reference, callable_regions), expected_counts)


def test_signature_and_burden_are_recovered_from_reads(run_spectrum, genome, tmp_path):
    vafs = np.geomspace(0.02, 0.3, 240)
    signature = Spectrum.of({"N[C>T]G": 10, "T[C>G]A": 80})
    individual = plant_mosaics(genome, draw_person(genome, 1), vafs, 1, signature)
    simulate_reads(genome, individual, Library(80), tmp_path / "a.bam", "a")
    invoke_mosaic(
        "call", tmp_path / "a.bam", "--fasta", genome.reference.path, "--out", tmp_path / "a.vcf.gz"
    )
    summary = run_spectrum(genome.reference, tmp_path / "a.vcf.gz")
    assert summary["excess"] == ["T[C>G]A"]
    burden = summary["burden"]["a"]
    true_count = ((vafs >= burden["fraction_from"]) & (vafs <= burden["fraction_to"])).sum()
    assert burden["per_genome_lo"] < true_count < burden["per_genome_hi"]


def test_indels_and_mnvs_are_counted_apart(run_spectrum, reference, sample_germline_snvs, tmp_path):
    snvs = sample_germline_snvs(20, seed=1)
    contig = next(iter(reference.lengths))
    other_records = "".join(
        f"{contig}\t{position}\t.\t{alleles}\t9\tPASS\t.\tDP:AD\t200:180,20\n"
        for position, alleles in enumerate(["A\tAT", "AT\tA", "ATT\tA", "AT\tCG"], 100)
    )
    vcf_paths = [write_call_outputs(tmp_path, sample, reference, snvs) for sample in "ab"]
    for path in vcf_paths:
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()) + other_records.encode()))
    (tmp_path / "samples.csv").write_text("sample,individual\na,ann\nb,ann\n")
    summary = run_spectrum(reference, *vcf_paths, "--samples", tmp_path / "samples.csv")
    assert summary["by_fate"] == {
        "counted": 20,
        "deletion": 2,
        "insertion": 1,
        "mnv": 1,
        "repeated_in_person": 24,
    }
