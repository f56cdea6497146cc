"""Smalti against tumor-only Mutect2, on the same spiked reads and at equal numbers of false calls."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pysam
from accuracy_calls import Caller, classify_variant, read_truth_set, select_false_variants, select_found
from accuracy_samples import (
    SAMPLES,
    SpikedCopy,
    count_bases,
    is_unmasked,
    load_unmasked_regions,
    write_spiked_copy,
)
from common import create_temporary_directory, measure_command, print_header, print_row
from numpy.typing import NDArray
from scipy.stats import binom

from smalti.core.files import write_atomically
from smalti.genome.reference import Reference
from smalti.genome.variants import Variant, build_variant_table, left_align_variants

_MUTECT2_SAMPLE_NAMES = (
    "giab_trio_novaseq_chr21.HG003",
    "hg002_linked_chr20.HG002",
    "platinum_three_sv_loci.NA12890",
)
MUTECT2_SAMPLES = [sample for sample in SAMPLES if str(sample) in _MUTECT2_SAMPLE_NAMES]
"""About 1 Mb of three libraries at 40 to 70x. Mutect2 takes minutes for each Mb."""

_FALSE_CALLS_PER_MEGABASE = (0, 3, 10)

# Mutect2 gets the best combination of a p-value against a VAF of 50% and a treatment of its filters.
_MAX_P_VALUES = (1, 0.2, 0.05, 0.02, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6)
_NEIGHBOR_FILTERS = frozenset({"PASS", "germline", "clustered_events", "haplotype"})


class Mutect2Call(NamedTuple):
    """One allele of Mutect2's output. `p_value` is for its count or less, if it were heterozygous."""

    log_odds: float
    p_value: float
    filters: frozenset[str]


_NO_CALL = Mutect2Call(-np.inf, 1, frozenset())


def run_mutect2(copy: SpikedCopy) -> None:
    """Run Mutect2 and FilterMutectCalls on a copy, with no resources, unless the result is cached."""
    if copy.get_path(".mutect2.vcf").exists():
        return
    write_spiked_copy(copy)
    with (
        create_temporary_directory() as directory,
        write_atomically(copy.get_path(".mutect2.vcf")) as vcf_path,
    ):
        # GATK needs a sequence dictionary in the FASTA's directory.
        fasta_path = directory / "ref.fa.gz"
        for suffix in ("", ".fai", ".gzi"):
            (directory / f"ref.fa.gz{suffix}").symlink_to(f"{copy.sample.fasta_path}{suffix}")
        lengths = Reference(fasta_path).lengths
        (directory / "ref.dict").write_text(
            "".join(f"@SQ\tSN:{name}\tLN:{length}\n" for name, length in lengths.items())
        )
        unfiltered_path = directory / "unfiltered.vcf"
        common_options = ("-R", fasta_path, "--disable-sequence-dictionary-validation")
        inputs = ("-I", copy.get_path(".bam"), "-L", copy.sample.regions_path, "--native-pair-hmm-threads", 1)
        measure_command(["gatk", "Mutect2", *common_options, *inputs, "-O", unfiltered_path])
        measure_command(["gatk", "FilterMutectCalls", *common_options, "-V", unfiltered_path, "-O", vcf_path])


def _read_mutect2_calls(copy: SpikedCopy) -> dict[Variant, Mutect2Call]:
    """Return Mutect2's alleles, normalized."""
    variants = []
    calls = []
    with pysam.VariantFile(str(copy.get_path(".mutect2.vcf"))) as vcf:
        for record in vcf:
            _, *alt_counts = allele_counts = record.samples[0]["AD"]
            for alt, alt_count, log_odds in zip(record.alts, alt_counts, record.info["TLOD"], strict=True):
                variants.append(Variant(record.contig, record.start, record.ref, alt))
                p_value = binom.cdf(alt_count, sum(allele_counts), 0.5)
                calls.append(Mutect2Call(log_odds, p_value, frozenset(record.filter)))
    contigs, starts, refs, alts = zip(*variants, strict=True)
    table = build_variant_table(pa.array(contigs), np.array(starts), pa.array(refs), pa.array(alts))
    rows = left_align_variants(table, Reference(copy.sample.fasta_path)).select(Variant._fields).to_pylist()
    return {Variant(**row): call for row, call in zip(rows, calls, strict=True)}


def _iterate_rankings(calls: Sequence[Mutect2Call]) -> Iterator[NDArray[np.float64]]:
    """Yield the scores of `calls` under each of Mutect2's settings."""
    log_odds = np.array([call.log_odds for call in calls])
    p_values = np.array([call.p_value for call in calls])
    filter_masks = (
        np.array([call.filters <= {"PASS"} for call in calls], bool),
        np.array([call.filters <= _NEIGHBOR_FILTERS for call in calls], bool),
        np.ones(len(calls), bool),
    )
    for max_p_value, passes_filters in itertools.product(_MAX_P_VALUES, filter_masks):
        yield np.where(passes_filters & (p_values <= max_p_value), log_odds, -np.inf)


def compare_with_mutect2(caller: Caller, copies: Sequence[SpikedCopy]) -> None:
    """Print the fraction of the spike-ins outside the mask that each caller finds."""
    # Both are keyed by whether the variant is an SNV and whether it is true.
    smalti_scores = defaultdict(list)
    mutect2_calls = defaultdict(list)
    for copy, pending_calls in [(copy, copy.submit_call(caller)) for copy in copies]:
        truth_set = read_truth_set(copy.get_path(".truth.vcf.gz"))
        scores = {variant: call.qual for variant, call in pending_calls.get_calls().items()}
        for results, values, missing_value in (
            (smalti_scores, scores, -np.inf),
            (mutect2_calls, _read_mutect2_calls(copy), _NO_CALL),
        ):
            for variant in (*truth_set, *select_false_variants(list(values), truth_set)):
                if is_unmasked(copy.sample, variant):
                    key = (classify_variant(variant) == "SNV", variant in truth_set)
                    results[key].append(values.get(variant, missing_value))

    megabases = sum(count_bases(load_unmasked_regions(copy.sample)) for copy in copies) / 1e6
    print_header(
        f"found in {megabases:.2f} Mb", "spike-ins", "false calls per Mb", "Smalti", "Mutect2", "ratio"
    )
    for is_snv, rate in itertools.product((True, False), _FALSE_CALLS_PER_MEGABASE):
        false_count = round(rate * megabases)
        smalti = select_found(smalti_scores[is_snv, True], smalti_scores[is_snv, False], false_count).mean()
        rankings = zip(
            *(_iterate_rankings(mutect2_calls[is_snv, is_true]) for is_true in (True, False)), strict=True
        )
        mutect2 = max(select_found(*scores, false_count).mean() for scores in rankings)
        name = "SNVs" if is_snv else "indels and MNVs"
        print_row(
            name,
            len(smalti_scores[is_snv, True]),
            rate,
            f"{smalti:.2f}",
            f"{mutect2:.2f}",
            f"{smalti / mutect2:.2f}",
        )
