"""The accuracy of `smalti-mosaic call`, on spike-ins in real reads and on simulated genomes.

    python benchmarks/accuracy.py CACHE --models build/model [--parts PART...]

CACHE keeps the spiked BAMs, the simulated genomes and Mutect2's calls, so a second run costs only Smalti's
calls. It needs bwa, and the part `mutect2` needs `gatk` on the PATH.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from accuracy_calls import Caller
from accuracy_mutect2 import MUTECT2_SAMPLES, compare_with_mutect2, run_mutect2
from accuracy_real import report_false_calls, report_prior, report_sensitivity
from accuracy_samples import CONFIRMATION_SAMPLES, SAMPLES, write_spiked_copy
from accuracy_simulated import (
    CALIBRATION_GENOMES,
    list_genomes,
    report_calibration,
    report_simulated,
    simulate_genome,
)
from common import create_temporary_directory

DEFAULT_PARTS = ("sensitivity", "false", "mutect2", "prior", "simulated")


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--models", type=Path, help="cross-validate with the fold models of `make model`")
    action.add_argument("--shipped-model", action="store_true", help="score every set with the bundled model")
    action.add_argument("--prepare", action="store_true", help="only fill CACHE")
    parser.add_argument("--parts", nargs="+", choices=(*DEFAULT_PARTS, "calibration"), default=DEFAULT_PARTS)
    parser.add_argument(
        "--sets", nargs="+", default=[""], help="only the read sets whose names contain these"
    )
    parser.add_argument("--confirm", action="store_true", help="use giab_trio_five_loci as the only real set")
    parser.add_argument("--simulated-megabases", type=int, default=100, help="the total length at 30x")
    parser.add_argument("--depths", type=int, nargs="+", default=[30], help="of the simulated genomes")
    parser.add_argument("--output", type=Path, help="keep Smalti's VCFs in this directory")
    parser.add_argument("--jobs", type=int, default=2, help="the number of processes")
    return parser.parse_args()


def main() -> None:
    """Fill the cache, and print one Markdown table for each part."""
    options = parse_arguments()
    cache = options.cache
    parts = set(options.parts)
    samples = [
        sample
        for sample in (CONFIRMATION_SAMPLES if options.confirm else SAMPLES)
        if any(name in str(sample) for name in options.sets)
    ]
    mixed_copies = [copy for sample in samples for copy in sample.list_mixed_copies(cache)]
    de_novo_copies = [sample.get_de_novo_copy(cache) for sample in samples if sample.assay == "genome"]
    compared_samples = [sample for sample in samples if sample in MUTECT2_SAMPLES or options.confirm]
    compared_copies = [sample.list_mixed_copies(cache)[0] for sample in compared_samples]
    genomes = list_genomes(cache, options.depths, options.simulated_megabases)
    calibration_genomes = [genome._replace(cache=cache) for genome in CALIBRATION_GENOMES]

    with ProcessPoolExecutor(options.jobs) as executor, create_temporary_directory() as temporary_directory:
        for part, prepare, inputs in (
            ("sensitivity", write_spiked_copy, mixed_copies),
            ("mutect2", run_mutect2, compared_copies),
            ("prior", write_spiked_copy, de_novo_copies),
            ("simulated", simulate_genome, genomes),
            ("calibration", simulate_genome, calibration_genomes),
        ):
            if part in parts:
                list(executor.map(prepare, inputs))
        if options.prepare:
            return
        caller = Caller(executor, options.output or temporary_directory, options.models)
        if "sensitivity" in parts:
            report_sensitivity(caller, mixed_copies)
        if "false" in parts:
            report_false_calls(caller, samples)
        if "mutect2" in parts and compared_copies:
            compare_with_mutect2(caller, compared_copies)
        if "prior" in parts and de_novo_copies:
            report_prior(caller, de_novo_copies)
        if "simulated" in parts:
            report_simulated(caller, genomes)
        if "calibration" in parts:
            report_calibration(caller, calibration_genomes)


if __name__ == "__main__":
    main()
