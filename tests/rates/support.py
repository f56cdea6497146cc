"""Input files, commands and simulated tables for the tests of the rates package."""

from collections import Counter

import numpy as np
import pysam.bcftools

from smalti.cli.rates import app
from smalti.rates.analysis.calibration import draw_counts
from smalti.rates.contexts import count_nodes
from smalti.rates.counts import CountTable
from smalti.rates.inference.fit import SLAB_SD, SPIKE_SD

INFO_DEFINITIONS = {
    "AA": "Number=1,Type=String",
    "AC": "Number=A,Type=Integer",
    "AC_nfe": "Number=A,Type=Integer",
    "AF": "Number=A,Type=Float",
    "AN": "Number=1,Type=Integer",
    "AN_nfe": "Number=1,Type=Integer",
    "VQSLOD": "Number=1,Type=Float",
}


def run_rates(*arguments):
    """Run `smalti-rates` in this process, so that invalid input raises `InputError`."""
    app(list(map(str, arguments)), standalone_mode=False)


def draw_sequence(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACGT"), length))


def write_vcf(path, records, contigs=None):
    """Write plain VCF, BCF, or for any other suffix of `path` a bgzipped and indexed VCF."""
    info_keys = sorted({key for record in records for key in record.info})
    contigs = contigs or dict.fromkeys(record.contig for record in records)
    samples = [f"s{index}" for index in range(len(records[0].genotypes))] if records else []
    fixed_columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO"]
    lines = [
        "##fileformat=VCFv4.2",
        '##FILTER=<ID=LowQual,Description="">',
        *(f'##INFO=<ID={key},{INFO_DEFINITIONS[key]},Description="">' for key in info_keys),
        *(f"##contig=<ID={contig}>" for contig in contigs),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
        "\t".join([*fixed_columns, "FORMAT", *samples] if samples else fixed_columns),
        *(record.format_line() for record in records),
    ]
    text_path = path if path.suffix == ".vcf" else path.with_name(f"{path.name}.text")
    text_path.write_text("".join(f"{line}\n" for line in lines))
    if path.suffix == ".bcf":
        pysam.bcftools.view("-Ob", "-o", str(path), str(text_path), catch_stdout=False)
    elif path != text_path:
        pysam.tabix_compress(str(text_path), str(path), force=True)
        pysam.tabix_index(str(path), preset="vcf", force=True)
    return path


def write_bed(path, intervals):
    path.write_text("".join("\t".join(map(str, interval)) + "\n" for interval in intervals))
    return path


def convert_to_counters(counts: CountTable):
    """Convert a table to the form that `plain_counting.count_contexts` returns."""
    columns = counts.to_table().to_pydict()
    site_counts = Counter(dict(zip(columns["context"], columns["n_sites"], strict=True)))
    mutation_counts = Counter(
        {
            (context, base): count
            for base in "ACGT"
            for context, count in zip(columns["context"], columns[f"n_{base}"], strict=True)
        }
    )
    return +site_counts, +mutation_counts


def draw_leaf_rates(k, alpha, rng, root_rate=1e-3):
    """Draw leaf rates as (type, node), with every shift from the Baymer prior."""
    rates = np.full((6, 1), root_rate)
    for level in range(2, k + 1):
        shift_sds = np.where(rng.random((6, count_nodes(level))) < alpha, SLAB_SD, SPIKE_SD)
        rates = rates.repeat(4, axis=1) * np.exp(rng.normal(0, shift_sds))
    return np.minimum(rates, 0.3)


def simulate_counts(k, sites=200_000, alpha=0.1, seed=0) -> tuple[CountTable, np.ndarray]:
    """Simulate a count table with about `sites` per context, and return it with its true rates."""
    rng = np.random.default_rng(seed)
    true_rates = draw_leaf_rates(k, alpha, rng)
    site_counts = rng.integers(sites // 2, 3 * sites // 2, (2, count_nodes(k)))
    return draw_counts(site_counts, true_rates, rng), true_rates


def find_edge(table, context, alt):
    """Find one row in the table of a model or of a comparison."""
    return next(row for row in table.to_pylist() if (row["context"], row["alt"]) == (context, alt))
