"""Sample-swap detection on real reads: each individual's fragments are split in two, and all pairs compared.

python benchmarks/swaps.py
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pysam
from common import READS_DIRECTORY, create_temporary_directory, print_header, print_row

from smalti.genome.reference import Reference
from smalti.mosaic.tissues.counting import Tissue
from smalti.mosaic.tissues.identity import SamplePair, compare_germlines

DATASET_NAMES = (
    "giab_trio_abo",
    "platinum_three_sv_loci",
    "hg002_linked_chr20",
    "na12878_novaseq_chr21_22",
    "na12878_exome",
)


def split_bam(bam_path: Path, output_directory: Path) -> Iterator[Tissue]:
    """Split the fragments of NAME.bam at random into the samples NAME_a and NAME_b."""
    selected_path = output_directory / f"{bam_path.stem}_a.bam"
    unselected_path = output_directory / f"{bam_path.stem}_b.bam"
    arguments = ("-u", "-s", "1.5", "-o", selected_path, "-U", unselected_path, bam_path)  # seed 1, 50%
    pysam.view(*map(str, arguments), catch_stdout=False)
    for path in (selected_path, unselected_path):
        pysam.index(str(path))
        yield Tissue(path.stem, str(path))


def compare_dataset(directory: Path) -> dict[tuple[str, str], list[SamplePair]]:
    """Compare all half-samples of a dataset, and group the results by pair of individuals."""
    open_tissue = partial(Tissue.open_alignments, reference=Reference(directory / "ref.fa.gz"))
    pairs_by_individuals = defaultdict(list)
    with create_temporary_directory() as work_directory:
        tissues = [
            half for path in sorted(directory.glob("*.bam")) for half in split_bam(path, work_directory)
        ]
        for pair in compare_germlines(tissues, open_tissue, {}):
            pairs_by_individuals[pair.a.rpartition("_")[0], pair.b.rpartition("_")[0]].append(pair)
    return pairs_by_individuals


def main() -> None:
    print_header("reads", "individuals", "outcomes", "sites", "discordant")
    for dataset_name in DATASET_NAMES:
        for (first_name, second_name), pairs in compare_dataset(READS_DIRECTORY / dataset_name).items():
            outcome_counts = Counter(pair.verdict for pair in pairs)
            site_count = sum(pair.sites for pair in pairs)
            discordant_count = sum(pair.discordant for pair in pairs)
            print_row(
                dataset_name,
                f"{first_name} twice" if first_name == second_name else f"{first_name}, {second_name}",
                ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items()),
                site_count // len(pairs),
                f"{discordant_count / max(site_count, 1):.1%}",
            )


if __name__ == "__main__":
    main()
