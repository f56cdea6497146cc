"""The `count` and `gather` commands."""

import logging
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pysam.bcftools
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.assembly import AssemblyMismatchError
from smalti.rates.counting.cohort import WINDOW_LENGTH
from smalti.rates.counts import read_counts
from tests.rates.plain_counting import SyntheticRecord, count_contexts, extract_kmer, fold_kmer
from tests.rates.support import convert_to_counters, draw_sequence, run_rates, write_bed, write_vcf
from tests.support import write_fasta

SAMPLE_COUNT = 6
NFE_SAMPLES = (0, 1, 2)
ALLELE_COUNT_RANGES = {"1": (1, 1), "2": (2, 2), "2+": (2, 99), "2-3": (2, 3)}


def perturb_sequence(sequence, rng, replacements):
    """Replace 2% of bases with one of `replacements`, and convert 3% to lower case."""
    bases = [rng.choice(replacements) if rng.random() < 0.02 else base for base in sequence]
    return "".join(base.lower() if rng.random() < 0.03 else base for base in bases)


def draw_record(contig, position, genome, ancestor, rng):
    ref = genome[contig][position - 1].upper()
    ancestral_base = ancestor[contig][position - 1]
    alts = rng.sample([base for base in "ACGT" if base != ref], rng.choice([1, 1, 2, 3]))
    if ancestral_base.upper() in "ACGT" and ancestral_base.upper() not in (ref, *alts) and rng.random() < 0.8:
        alts[0] = ancestral_base.upper()
    if rng.random() < 0.15:
        alts.insert(rng.randrange(2), rng.choice(["*", ref + "TT", "<DEL>"]))
    weights = [rng.choice([1, 10, 30]), *(rng.choice([0.3, 2, 6]) for _ in alts), 0.5]
    genotypes = [
        rng.choices([*map(str, range(len(alts) + 1)), "."], weights, k=2) for _ in range(SAMPLE_COUNT)
    ]
    info = {}
    for suffix, samples in (("_nfe", NFE_SAMPLES), ("", range(SAMPLE_COUNT))):
        called_alleles = [allele for sample in samples for allele in genotypes[sample] if allele != "."]
        info[f"AC{suffix}"] = [called_alleles.count(str(index + 1)) for index in range(len(alts))]
        info[f"AN{suffix}"] = len(called_alleles)
    if rng.random() < 0.9:
        info["VQSLOD"] = rng.randint(-20, 20) / 2
    info["AA"] = ancestral_base
    filter_value = rng.choice(["PASS"] * 6 + [".", "LowQual"])
    genotype_fields = [rng.choice("/|").join(genotype) for genotype in genotypes]
    return SyntheticRecord(contig, position, ref, alts, filter_value, info, genotype_fields)


class CountingDataset:
    """A small genome, its ancestor, and records with many edge cases on two of its three contigs."""

    def __init__(self, directory):
        rng = random.Random(1)
        sequences = {contig: draw_sequence(500, seed) for seed, contig in enumerate(("chr1", "chr2", "chr3"))}
        self.directory = directory
        self.genome = {contig: perturb_sequence(sequence, rng, "N") for contig, sequence in sequences.items()}
        self.ancestor = {
            contig: perturb_sequence(sequence, rng, "ACGTACGT.-") for contig, sequence in sequences.items()
        }
        for contig, sequence in self.ancestor.items():
            self.ancestor[contig] = "".join(
                rng.choice("ACGT") if rng.random() < 0.1 else base for base in sequence
            )
        loci = sorted((rng.choice(["chr1", "chr2"]), rng.randint(1, 500)) for _ in range(700))
        self.records = [draw_record(*locus, self.genome, self.ancestor, rng) for locus in loci]

        self.fasta_path = write_fasta(directory / "ref.fa", self.genome)
        self.ancestor_glob = directory / "ancestor_*"
        for contig, sequence in self.ancestor.items():
            ensembl_name = f"ANCESTOR_for_chromosome:GRCh38:{contig.removeprefix('chr')}:1:500:1"
            write_fasta(directory / f"ancestor_{contig}.fa", {ensembl_name: sequence})
        self.vcf_paths = {
            suffix: write_vcf(directory / f"all{suffix}", self.records)
            for suffix in (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")
        }
        self.vcf_paths["indexed bcf"] = write_vcf(directory / "indexed.bcf", self.records)
        pysam.bcftools.index(str(self.vcf_paths["indexed bcf"]))
        for contig in ("chr1", "chr2"):
            contig_records = [record for record in self.records if record.contig == contig]
            write_vcf(directory / f"part.{contig}.vcf.gz", contig_records)
        self.vcf_paths["by chromosome"] = directory / "part.*.gz"
        self.vcf_paths["unsorted"] = write_vcf(
            directory / "unsorted.vcf", rng.sample(self.records, len(loci))
        )

    def run_count(self, *options, vcf_layout=".vcf.gz", output_name="counts.parquet"):
        output_path = self.directory / output_name
        run_rates(
            "count",
            "--fasta",
            self.fasta_path,
            "--vcf",
            self.vcf_paths[vcf_layout],
            "--out",
            output_path,
            *options,
        )
        return read_counts(output_path)


class CountOutcome(NamedTuple):
    sites: Counter
    mutations: Counter
    dropped: dict


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return CountingDataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture
def count_records(tmp_path):
    """Return a function that counts 1-mers, by default on contigs with A at odd and C at even positions."""

    def run_count(records, *options, genome=None):
        fasta_path = write_fasta(tmp_path / "ref.fa", genome or {"chr1": "AC" * 20, "chr2": "AC" * 5})
        vcf_path = write_vcf(tmp_path / "input.vcf", records)
        output_path = tmp_path / "counts.parquet"
        run_rates("count", "--fasta", fasta_path, "--vcf", vcf_path, "--k", 1, "--out", output_path, *options)
        counts = read_counts(output_path)
        return CountOutcome(*convert_to_counters(counts), counts.provenance["tally"]["dropped"])

    return run_count


def generate_intervals(min_length, max_length):
    interval = st.builds(
        lambda contig, start, length: (contig, start, start + length),
        st.sampled_from(["chr1", "chr2", "chr3"]),
        st.integers(0, 400),
        st.integers(min_length, max_length),
    )
    return st.lists(interval, max_size=6)


@settings(max_examples=120)
@given(
    data=st.data(),
    k=st.integers(1, 7),
    regions=generate_intervals(80, 100),
    exclude=generate_intervals(0, 8),
    parity=st.sampled_from([None, None, "even", "odd"]),
    upper_case_only=st.booleans(),
    ancestral_source=st.sampled_from([None, "INFO", "FASTA"]),
    population_source=st.sampled_from([None, "INFO", "genotypes"]),
    private=st.booleans(),
    allele_count=st.sampled_from([None, None, *ALLELE_COUNT_RANGES]),
    vqslod_threshold=st.sampled_from([None, None, -2.5, 5]),
)
def test_counts_match_reference_implementation(
    dataset,
    data,
    k,
    regions,
    exclude,
    parity,
    upper_case_only,
    ancestral_source,
    population_source,
    private,
    allele_count,
    vqslod_threshold,
):
    private = private and population_source is not None
    options = ["--k", k, "--upper-case-only" if upper_case_only else "--any-case"]
    options += ["--private"] if private else []
    options += ["--regions", write_bed(dataset.directory / "included.bed", regions)] if regions else []
    options += ["--exclude", write_bed(dataset.directory / "excluded.bed", exclude)] if exclude else []
    options += ["--parity", parity] if parity else []
    options += {None: [], "INFO": ["--polarise"], "FASTA": ["--ancestral", dataset.ancestor_glob]}[
        ancestral_source
    ]
    options += {None: [], "INFO": ["--ac", "AC_nfe"], "genotypes": ["--samples", "s0,s1,s2"]}[
        population_source
    ]
    options += ["--allele-count", allele_count] if allele_count else []
    options += ["--info", f"VQSLOD>{vqslod_threshold}"] if vqslod_threshold else []

    counts = dataset.run_count(*options, vcf_layout=data.draw(st.sampled_from(list(dataset.vcf_paths))))

    assert convert_to_counters(counts) == count_contexts(
        dataset.genome,
        dataset.records,
        k,
        regions=regions or None,
        exclude=exclude,
        parity=parity,
        upper_case_only=upper_case_only,
        ancestor=dataset.ancestor if ancestral_source == "FASTA" else None,
        polarise=ancestral_source == "INFO",
        population="nfe" if population_source == "INFO" else None,
        samples=NFE_SAMPLES if population_source == "genotypes" else None,
        allele_count=ALLELE_COUNT_RANGES.get(allele_count, (1, 99)),
        private=private,
        vqslod_threshold=vqslod_threshold,
    )
    summary = counts.provenance["tally"]
    assert summary["records"] == len(dataset.records)
    assert summary["kept"] == counts.mutations.sum()
    assert summary["kept"] + sum(summary["dropped"].values()) == summary["records"] + summary["extra_alleles"]


@pytest.mark.parametrize("k", [8, 9])
def test_long_contexts_match_reference_implementation(dataset, k):
    counts = dataset.run_count("--k", k)
    assert counts.mutations.sum() > 200
    assert convert_to_counters(counts) == count_contexts(dataset.genome, dataset.records, k)


def test_ancestral_fasta_defaults_to_upper_case_only(dataset):
    counts = dataset.run_count("--k", 3, "--ancestral", dataset.ancestor_glob)
    expected = count_contexts(
        dataset.genome, dataset.records, 3, ancestor=dataset.ancestor, upper_case_only=True
    )
    assert convert_to_counters(counts) == expected


def test_substitutions_are_differences_between_reference_and_ancestor(dataset, tmp_path):
    expected_sites = Counter()
    expected_mutations = Counter()
    for contig, ancestral_sequence in dataset.ancestor.items():
        for position, base in enumerate(dataset.genome[contig].upper(), 1):
            if base != "N" and (kmer := extract_kmer(ancestral_sequence, position, 3, upper_case_only=True)):
                context, derived_base = fold_kmer(kmer, 3, base)
                expected_sites[context] += 1
                expected_mutations[context, derived_base] += base != kmer[1]
    output_path = tmp_path / "substitutions.tsv"
    inputs = ("--fasta", dataset.fasta_path, "--ancestral", dataset.ancestor_glob)
    run_rates("count", *inputs, "--substitutions", "--k", 3, "--out", output_path)
    assert expected_mutations.total() > 50
    assert convert_to_counters(read_counts(output_path)) == (expected_sites, +expected_mutations)


@pytest.mark.parametrize("vcf_layout", [".vcf", ".vcf.gz", "indexed bcf"])
@pytest.mark.parametrize("shard_count", [1, 2, 7])
def test_table_does_not_depend_on_shards_or_threads(dataset, vcf_layout, shard_count):
    options = ("--k", 5, "--spectrum", "--downsample", 150, "--seed", 3)
    expected = dataset.run_count(*options, vcf_layout=vcf_layout)
    shard_paths = [dataset.directory / f"{number}.parquet" for number in range(1, shard_count + 1)]
    for path in shard_paths:
        shard_options = ("--shard", f"{path.stem}/{shard_count}", "--threads", 2)
        dataset.run_count(*options, *shard_options, vcf_layout=vcf_layout, output_name=path.name)
    run_rates("gather", *reversed(shard_paths), "--out", dataset.directory / "gathered.parquet")
    actual = read_counts(dataset.directory / "gathered.parquet")
    assert actual.to_table() == expected.to_table()
    assert actual.provenance == expected.provenance


def test_missing_duplicated_and_mismatched_shards_are_rejected(dataset, tmp_path):
    shard_path = dataset.directory / "shard.parquet"
    other_job_path = dataset.directory / "other_job.parquet"
    output_path = tmp_path / "unwritten.parquet"
    dataset.run_count("--k", 3, "--shard", "1/2", output_name=shard_path.name)
    dataset.run_count("--k", 3, "--shard", "2/2", "--parity", "odd", output_name=other_job_path.name)
    for paths, message in (
        ([shard_path], "2 of 2 is missing"),
        ([shard_path, shard_path], "shard 1 is duplicated"),
        ([shard_path, other_job_path], "different input files or options"),
    ):
        with pytest.raises(InputError, match=message):
            run_rates("gather", *paths, "--out", output_path)
    with pytest.raises(InputError, match="is one shard"):
        run_rates("fit", shard_path, "--out", output_path)
    assert not output_path.exists()


@pytest.mark.parametrize("vcf_name", ["boundary.vcf", "boundary.vcf.gz"])
def test_records_at_a_window_boundary_are_counted_once(tmp_path, vcf_name):
    sequence = "N" * (WINDOW_LENGTH - 50) + draw_sequence(100)
    positions = range(WINDOW_LENGTH - 10, WINDOW_LENGTH + 10)
    records = [
        SyntheticRecord(
            "1", position, sequence[position - 1], list("ACGT".replace(sequence[position - 1], ""))
        )
        for position in positions
    ]
    spanning_deletion = SyntheticRecord(
        "1", positions[5], sequence[positions[5] - 1 :][:12], [records[5].ref]
    )
    records.insert(5, spanning_deletion)
    genome = {"1": sequence}
    inputs = (
        "--fasta",
        write_fasta(tmp_path / "ref.fa", genome),
        "--vcf",
        write_vcf(tmp_path / vcf_name, records),
    )
    run_rates("count", *inputs, "--k", 5, "--threads", 2, "--out", tmp_path / "counts.parquet")
    counts = read_counts(tmp_path / "counts.parquet")
    assert convert_to_counters(counts) == count_contexts(
        genome, records, 5, [("1", WINDOW_LENGTH - 60, WINDOW_LENGTH + 50)]
    )
    assert counts.provenance["tally"]["dropped"] == {"not_an_snv": 1}


def test_each_dropped_allele_is_counted_under_its_reason(count_records, tmp_path, caplog):
    records = [
        SyntheticRecord("1", 1, "A", ["G", "*", "T"]),
        SyntheticRecord("1", 1, "A", ["G"]),
        SyntheticRecord("1", 2, "C", ["T"], "LowQual"),
        SyntheticRecord("1", 3, "AC", ["A"]),
        SyntheticRecord("1", 4, "C", ["T"], info={"AC": [0], "AN": 20}),
        SyntheticRecord("1", 5, "A", ["T"], info={"AC": [17], "AN": 20}),
        SyntheticRecord("1", 6, "C", ["T"], info={"AF": [0.849]}),
        SyntheticRecord("1", 7, "G", ["T"]),
        SyntheticRecord("1", 35, "A", ["T"]),
        SyntheticRecord("decoy", 1, "A", ["T"]),
    ]
    with caplog.at_level(logging.INFO):
        outcome = count_records(records, "--regions", write_bed(tmp_path / "regions.bed", [(1, 0, 30)]))
    assert outcome.sites == {"A": 15, "C": 15}
    assert outcome.mutations == {("A", "G"): 1, ("A", "T"): 1, ("C", "T"): 1}
    assert outcome.dropped == {
        "contig_not_in_fasta": 1,
        "filtered": 1,
        "frequency_too_high": 1,
        "frequency_zero": 1,
        "not_an_snv": 2,
        "outside_regions": 1,
        "ref_differs_from_fasta": 1,
        "repeat": 1,
    }
    assert "kept from 10 records and 2 additional ALT alleles" in caplog.text
    assert "1 repeat" in caplog.text


def test_parity_applies_to_both_sites_and_mutations(count_records):
    records = [SyntheticRecord("chr1", 1, "A", ["G"]), SyntheticRecord("chr1", 2, "C", ["T"])]
    assert count_records(records, "--parity", "odd") == ({"A": 20}, {("A", "G"): 1}, {"other_parity": 1})
    assert count_records(records, "--parity", "even") == ({"C": 20}, {("C", "T"): 1}, {"other_parity": 1})


def test_contig_without_records_adds_sites_only_if_in_regions(count_records, tmp_path):
    records = [SyntheticRecord("chr1", 1, "A", ["G"])]
    regions_path = write_bed(tmp_path / "regions.bed", [("chr1", 0, 40), ("chr2", 0, 10)])
    assert count_records(records).sites.total() == 40
    assert count_records(records, "--regions", regions_path).sites.total() == 50


def test_upper_case_only_applies_to_both_sites_and_mutations(count_records):
    records = [SyntheticRecord("1", 2, "C", ["T"])]
    genome = {"1": "AcA"}
    assert count_records(records, genome=genome) == ({"A": 2, "C": 1}, {("C", "T"): 1}, {})
    outcome = count_records(records, "--upper-case-only", genome=genome)
    assert outcome == ({"A": 2}, {}, {"unknown_base_in_context": 1})


def test_allele_counts_are_filtered_after_polarising(count_records):
    records = [
        SyntheticRecord("1", 1, "A", ["C"], info={"AC": [99], "AN": 100, "AA": "C|||"}),
        SyntheticRecord("1", 3, "A", ["C"], info={"AC": [1], "AN": 100, "AA": "C"}),
        SyntheticRecord("1", 5, "A", ["C"], info={"AC": [1], "AN": 100, "AA": "T"}),
        SyntheticRecord("1", 7, "A", ["C"], info={"AC": [1], "AN": 100, "AA": "."}),
    ]
    outcome = count_records(records, "--polarise", "--allele-count", 1)
    assert outcome.sites == {"A": 19, "C": 21}
    assert outcome.mutations == {("C", "A"): 1}
    assert outcome.dropped == {
        "frequency_too_high": 1,
        "ancestor_is_neither_allele": 1,
        "ancestor_unknown": 1,
    }


def test_frequency_comes_from_genotypes_if_info_has_none(count_records):
    records = [
        SyntheticRecord("1", position, "A", ["G"], genotypes=genotypes)
        for position, genotypes in ((1, ["0/1", "1"]), (3, ["1|1", "./."]), (5, ["0/0", "0"]))
    ]
    outcome = count_records(records)
    assert outcome.mutations == {("A", "G"): 1}
    assert outcome.dropped == {"frequency_zero": 1, "frequency_too_high": 1}


def test_absent_from_drops_alleles_of_the_named_population(count_records):
    records = [
        SyntheticRecord(
            "1", position, "A", ["G"], info={"AC": [3], "AN": 20, "AC_nfe": [count], "AN_nfe": 10}
        )
        for position, count in ((1, 0), (3, 1))
    ]
    outcome = count_records(records, "--absent-from", "AC_nfe")
    assert outcome.mutations == {("A", "G"): 1}
    assert outcome.dropped == {"not_private": 1}


def test_samples_file_is_equivalent_to_a_list(dataset, tmp_path):
    (tmp_path / "samples.txt").write_text("\ufeff# Europeans\r\ns2\tNFE\r\n\r\ns0\r\n")
    actual = dataset.run_count("--k", 3, "--samples", tmp_path / "samples.txt")
    assert np.array_equal(actual.mutations, dataset.run_count("--k", 3, "--samples", "s0, s2").mutations)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ac", "AC_xyz"], "has no INFO/AC_xyz"),
        (["--info", "QD>2"], "has no INFO/QD"),
        (["--info", "VQSLOD"], "not a threshold"),
        (["--samples", "s0,nobody"], "has no sample nobody"),
        (["--samples", "s0", "--ac", "AC"], "--samples: .*cannot be combined"),
        (["--private"], "requires a population"),
        (["--allele-count", "0"], "not a count"),
        (["--downsample", 10**6], "1,000,000 exceeds the"),
        (["--shard", "3/2"], "expected I/N"),
        (["--substitutions"], "either --vcf or"),
        (["--upper-case-only", "--any-case"], "--any-case: cannot be combined"),
        (["--vcf", "absent.vcf"], "absent.vcf: no such file"),
    ],
)
def test_invalid_option_is_reported_and_nothing_is_written(dataset, options, message):
    with pytest.raises(InputError, match=message):
        dataset.run_count("--k", 3, *options, output_name="unwritten.parquet")
    assert not (dataset.directory / "unwritten.parquet").exists()


def test_unquoted_ancestral_glob_is_rejected(dataset, tmp_path):
    inputs = ("--fasta", dataset.fasta_path, "--ancestral", *sorted(dataset.directory.glob("ancestor_*.fa")))
    with pytest.raises(InputError, match="put a glob in quotes"):
        run_rates("count", *inputs, "--substitutions", "--out", tmp_path / "counts.tsv")


@pytest.mark.parametrize("input_name", ["part.chr1.vcf.gz", "ancestor_chr2.fa", "ref.fa"])
def test_output_cannot_overwrite_an_input(dataset, input_name):
    with pytest.raises(InputError, match="is an input"):
        dataset.run_count(
            "--ancestral", dataset.ancestor_glob, vcf_layout="by chromosome", output_name=input_name
        )


def test_inputs_for_another_assembly_are_rejected(count_records, tmp_path):
    with pytest.raises(InputError, match="none of its contigs"):
        count_records([SyntheticRecord("scaffold_7", 1, "A", ["G"])])
    with pytest.raises(AssemblyMismatchError, match="19 of 19"):
        count_records([SyntheticRecord("1", position, "G", ["T"]) for position in range(1, 20)])
    ancestor_path = write_fasta(tmp_path / "ancestor.fa", {"1": "ACA"})
    with pytest.raises(AssemblyMismatchError, match=r"ancestor\.fa"):
        count_records([SyntheticRecord("1", 1, "A", ["G"])], "--ancestral", ancestor_path)


def test_empty_vcf_requires_regions_and_counts_only_sites(count_records, tmp_path):
    with pytest.raises(InputError, match="has no records"):
        count_records([])
    outcome = count_records([], "--regions", write_bed(tmp_path / "regions.bed", [(2, 0, 4)]))
    assert outcome == ({"A": 2, "C": 2}, {}, {})
