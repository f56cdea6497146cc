"""Joint calling of a real trio, of simulated families, and of a tumor with its normal.

Usage: python benchmarks/joint.py [--dataset giab_trio_five_loci] [--parts PART ...]
"""

import argparse
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from common import (
    READS_DIRECTORY,
    ResourceUsage,
    create_temporary_directory,
    print_header,
    print_row,
    run_smalti_mosaic,
)
from tiled_reads import write_tiled_reads

from smalti.simulate.genome import make_genome, write_bed
from smalti.simulate.inheritance import SECOND_HAPLOTYPE, create_child
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library

CHILD = "HG002"
FATHER = "HG003"
MOTHER = "HG004"
TRIO = (CHILD, FATHER, MOTHER)
TRIO_PEDIGREE = f"trio {CHILD} {FATHER} {MOTHER} 1\n"

QUARTET = ("son", "daughter", "father", "mother")
OTHER_TRIO = ("child2", "father2", "mother2")
SIMULATED_PEDIGREE = "a son father mother 1\na daughter father mother 2\nb child2 father2 mother2 2\n"
SIMULATED_CONTIG_LENGTHS = {"chr1": 240_000, "chrX": 100_000, "chrY": 70_000}
SIMULATED_DEPTH = 55

SITE_SPACING = 600  # bases; few fragments then span two spike-ins
MAX_INDEL_LENGTH = 10
MAX_SHIFT = 30  # bases; a spike-in beside a germline variant or in a repeat may be represented otherwise
MIN_ALT_FRAGMENTS = 3
TILED_BASE_COUNT = 4_000_000
AUTOSOME = "autosome"

type Site = tuple[str, int, str, str]


class VariantClass(NamedTuple):
    """Variants to spike in.

    Attributes:
        vafs: By carrier.
        mosaic_parent: A site counts only if this sample has MIN_ALT_FRAGMENTS, or the site has no record.
        chromosome: X, Y or AUTOSOME.
    """

    name: str
    origin: str
    vafs: Mapping[str, float]
    mosaic_parent: str | None = None
    chromosome: str = AUTOSOME


DE_NOVO = VariantClass("de novo", "de_novo", {CHILD: 0.5})
CHILD_CLASSES = {
    vaf: VariantClass(f"child at {vaf:.0%}", "postzygotic", {CHILD: vaf})
    for vaf in (0.1, 0.15, 0.2, 0.25, 0.3)
}
PARENT_CLASSES = [
    VariantClass(f"{role} at 10%", "parental_mosaic", {CHILD: 0.5, parent: 0.1}, parent)
    for role, parent in (("father", FATHER), ("mother", MOTHER))
]
TRIO_CLASSES = {
    "SNV": [
        *CHILD_CLASSES.values(),
        DE_NOVO,
        *PARENT_CLASSES,
        VariantClass("X, son at 30%", "postzygotic", {CHILD: 0.3}, chromosome="X"),
        VariantClass("X, de novo in the son", "de_novo", {CHILD: 1}, chromosome="X"),
    ],
    **{name: [CHILD_CLASSES[0.2], DE_NOVO, PARENT_CLASSES[-1]] for name in ("indel", "MNV")},
}
SIMULATED_CLASSES = [
    VariantClass("son at 20%", "postzygotic", {"son": 0.2}),
    VariantClass("de novo in the daughter", "de_novo", {"daughter": 0.5}),
    VariantClass(
        "both children, mother at 5%", "parental_mosaic", {"son": 0.5, "daughter": 0.5, "mother": 0.05}
    ),
    VariantClass("both children, neither parent", "parental_mosaic", {"son": 0.5, "daughter": 0.5}),
    VariantClass(
        "son at 20%, other family at 10%", "artifact", {"son": 0.2} | dict.fromkeys(OTHER_TRIO, 0.1)
    ),
    VariantClass("X, de novo in the son", "de_novo", {"son": 1}, chromosome="X"),
    VariantClass("X, de novo in the daughter", "de_novo", {"daughter": 0.5}, chromosome="X"),
    VariantClass("X, son, mother at 10%", "parental_mosaic", {"son": 1, "mother": 0.1}, "mother", "X"),
    VariantClass("Y, de novo", "de_novo", {"son": 1}, chromosome="Y"),
    VariantClass("Y, son, father at 20%", "parental_mosaic", {"son": 1, "father": 0.2}, "father", "Y"),
]


class ReadSet(NamedTuple):
    """Samples' reads by name, and what is needed to call them."""

    reads: Mapping[str, Path]
    fasta: Path
    regions: Path | None
    pedigree: str = ""

    def list_options(self) -> list[object]:
        return ["--fasta", self.fasta, *(["--regions", self.regions] if self.regions else [])]


def get_site(record: pysam.VariantRecord) -> Site:
    return record.chrom, record.pos, str(record.ref), (record.alts or ".")[0]


def read_records(path: Path) -> dict[Site, pysam.VariantRecord]:
    with pysam.VariantFile(str(path)) as file:
        return {get_site(record): record for record in file}


def select_passing(records: Mapping[Site, pysam.VariantRecord]) -> dict[Site, pysam.VariantRecord]:
    return {site: record for site, record in records.items() if "PASS" in record.filter}


def is_indexed(bam_path: Path) -> bool:
    """Return whether a BAM is complete, so that another run with the same --output reuses it."""
    return bam_path.with_suffix(".bam.bai").exists()


def convert_dataset(name: str, samples: Iterable[str], directory: Path, pedigree: str = "") -> ReadSet:
    """Convert a data set's CRAMs to BAMs, in a directory with its reference and regions."""
    source_directory = READS_DIRECTORY / name
    dataset_directory = directory / name
    dataset_directory.mkdir(exist_ok=True)
    for source_path in [*source_directory.glob("ref.fa.gz*"), source_directory / "regions.bed"]:
        if not (link_path := dataset_directory / source_path.name).exists():
            link_path.symlink_to(source_path)
    fasta = dataset_directory / "ref.fa.gz"
    reads = {sample: dataset_directory / f"{sample}.bam" for sample in samples}
    for sample, bam_path in reads.items():
        if not is_indexed(bam_path):
            cram_path = source_directory / f"{sample}.cram"
            pysam.view("-b", "-T", str(fasta), "-o", str(bam_path), str(cram_path), catch_stdout=False)
            pysam.index(str(bam_path))
    return ReadSet(reads, fasta, dataset_directory / "regions.bed", pedigree)


def simulate_families(parent_directory: Path, seed: int) -> ReadSet:
    directory = parent_directory / f"simulated_{seed}"
    directory.mkdir(exist_ok=True)
    genome = make_genome(directory / "simulated.fa", SIMULATED_CONTIG_LENGTHS, seed)
    father, mother, father2, mother2 = (
        draw_person(genome, seed + index, "female" if index % 2 else "male") for index in range(4)
    )
    individuals = [
        create_child(father, mother, "male"),
        create_child(father, mother, "female", SECOND_HAPLOTYPE),
        *(father, mother, create_child(father2, mother2, "female"), father2, mother2),
    ]
    reads = {name: directory / f"{name}.bam" for name in (*QUARTET, *OTHER_TRIO)}
    for index, ((name, path), individual) in enumerate(zip(reads.items(), individuals, strict=True)):
        if not is_indexed(path):
            simulate_reads(genome, individual, Library(depth=SIMULATED_DEPTH), path, name, seed + index)
    write_bed(genome.target_regions, directory / "simulated.bed")
    return ReadSet(reads, directory / "simulated.fa", directory / "simulated.bed", SIMULATED_PEDIGREE)


def run_joint(
    read_set: ReadSet, samples: Iterable[str], vcf_path: Path, individual: str = ""
) -> ResourceUsage:
    samplesheet = vcf_path.with_suffix(".csv")
    rows = (f"{name},{individual},{read_set.reads[name]}\n" for name in samples)
    samplesheet.write_text("sample,individual,reads\n" + "".join(rows))
    options = read_set.list_options()
    if read_set.pedigree:
        vcf_path.with_suffix(".ped").write_text(read_set.pedigree)
        options += ["--pedigree", vcf_path.with_suffix(".ped")]
    return run_smalti_mosaic("joint", samplesheet, *options, "--out", vcf_path)


def print_records(title: str, records: Iterable[pysam.VariantRecord]) -> None:
    print_header(title, "FILTER", "QUAL", "ORIGIN", "REF,ALT fragments")
    for record in records:
        counts = " ".join("{},{}".format(*sample["AD"]) for sample in record.samples.values())
        site = "{}:{} {}>{}".format(*get_site(record))
        print_row(site, ";".join(record.filter.keys()), f"{record.qual:.1f}", record.info["ORIGIN"], counts)


def draw_alleles(bases: str, variant_type: str, rng: np.random.Generator) -> tuple[str, str]:
    """Return a left-aligned REF and ALT, of which REF is a prefix of `bases`."""

    def draw_other_base(base: str) -> str:
        return str(rng.choice(sorted(set("ACGT") - {base})))

    if variant_type != "indel":
        ref = bases[: 1 if variant_type == "SNV" else 2]
        return ref, "".join(map(draw_other_base, ref))
    length = min(int(rng.geometric(0.4)), MAX_INDEL_LENGTH)
    if rng.random() < 0.5 and bases[length] != bases[0]:
        return bases[: length + 1], bases[0]
    return bases[0], bases[0] + "".join(rng.choice(list("ACGT"), length - 1)) + draw_other_base(bases[0])


def draw_sites(read_set: ReadSet, variant_type: str, rng: np.random.Generator) -> dict[str, list[Site]]:
    """Return evenly spaced variants in the regions, whatever the reads show, for X, Y and AUTOSOME."""
    sites: dict[str, list[Site]] = {AUTOSOME: [], "X": [], "Y": []}
    rows = map(str.split, Path(str(read_set.regions)).read_text().splitlines())
    with pysam.FastaFile(str(read_set.fasta)) as fasta:
        for contig, contig_rows in itertools.groupby(rows, lambda row: row[0]):
            positions = np.concatenate([np.arange(int(start), int(end)) for _, start, end, *_ in contig_rows])
            first_index = SITE_SPACING + rng.integers(SITE_SPACING)
            for position in positions[first_index:-SITE_SPACING:SITE_SPACING].tolist():
                bases = fasta.fetch(contig, position, position + MAX_INDEL_LENGTH + 1).upper()
                if "N" not in bases:
                    site = (contig, position + 1, *draw_alleles(bases, variant_type, rng))
                    sites.get(contig.removeprefix("chr"), sites[AUTOSOME]).append(site)
    return sites


def spike_classes(
    read_set: ReadSet, classes: Sequence[VariantClass], variant_type: str, seed: int
) -> tuple[ReadSet, list[list[Site]]]:
    """Return the edited reads, and the sites of each class."""
    sites = draw_sites(read_set, variant_type, np.random.default_rng(seed))
    class_sites = []
    for variant_class in classes:
        peer_classes = [other for other in classes if other.chromosome == variant_class.chromosome]
        class_sites.append(
            sites[variant_class.chromosome][peer_classes.index(variant_class) :: len(peer_classes)]
        )
    reads = dict(read_set.reads)
    for index, (name, reads_path) in enumerate(read_set.reads.items()):
        rows = [
            ",".join(map(str, (*site, variant_class.vafs[name]))) + "\n"
            for variant_class, sites_of_class in zip(classes, class_sites, strict=True)
            for site in sites_of_class
            if name in variant_class.vafs
        ]
        if rows:
            reads[name] = reads_path.with_suffix(f".{variant_type}.{seed}.bam")
        if not is_indexed(reads[name]):
            sites_path = reads[name].with_suffix(".csv")
            sites_path.write_text("chrom,pos,ref,alt,fraction\n" + "".join(rows))
            options = ["--sites", sites_path, "--seed", seed + index, "--out", reads[name]]
            options += [] if variant_type == "SNV" else ["--realign"]
            run_smalti_mosaic("spike", reads_path, *read_set.list_options(), *options)
    return read_set._replace(reads=reads), class_sites


def measure_classes(
    read_set: ReadSet,
    classes: Sequence[VariantClass],
    variant_type: str,
    designs: Mapping[str, Sequence[str]],
    directory: Path,
    seed: int,
) -> None:
    """Print the fraction of each class that passes in each design, and with the right origin in the last.

    Args:
        designs: The samples to call together, by column heading.
    """
    spiked_set, class_sites = spike_classes(read_set, classes, variant_type, seed)
    records_by_design = []
    for design, samples in designs.items():
        vcf_path = directory / f"{variant_type}.{design}.vcf.gz"
        run_joint(spiked_set, samples, vcf_path)
        records_by_design.append(read_records(vcf_path))
    records = records_by_design[-1]
    passing_by_design = list(map(select_passing, records_by_design))
    passing = passing_by_design[-1]
    print_header(f"{variant_type} class", "sites", *(f"PASS, {design}" for design in designs), "right origin")
    for variant_class, all_sites in zip(classes, class_sites, strict=True):
        parent = variant_class.mosaic_parent
        sites = {
            site
            for site in all_sites
            if not (parent and site in records) or records[site].samples[parent]["AD"][1] >= MIN_ALT_FRAGMENTS
        }
        if sites:
            counts = [len(sites & design_passing.keys()) for design_passing in passing_by_design]
            counts.append(
                sum(passing[site].info["ORIGIN"] == variant_class.origin for site in sites & passing.keys())
            )
            print_row(
                variant_class.name, len(sites), *(f"{count} ({count / len(sites):.0%})" for count in counts)
            )
    spiked_sites = set().union(*class_sites)
    other_sites = sorted(passing.keys() - spiked_sites)
    distant_sites = [
        (contig, position, *alleles)
        for contig, position, *alleles in other_sites
        if not any(site[0] == contig and abs(site[1] - position) <= MAX_SHIFT for site in spiked_sites)
    ]
    print(f"\n{len(other_sites) - len(distant_sites)} more pass within {MAX_SHIFT} bases of a spike-in.")
    print_records("other PASS", map(passing.__getitem__, distant_sites))


def measure_tissues(directory: Path) -> None:
    """Print the records of HCC1395's known SNVs, and the other PASS records, as two tissues."""
    dataset = "hcc1395_exome_chr22"
    read_set = convert_dataset(dataset, ("HCC1395", "HCC1395BL"), directory)
    run_joint(read_set, read_set.reads, directory / "tissues.vcf.gz", "patient")
    truth_path = READS_DIRECTORY / dataset / "HCC1395.somatic_truth.vcf.gz"
    known_positions = {site[:2] for site in read_records(truth_path)}

    def is_known(record: pysam.VariantRecord) -> bool:
        return any((record.chrom, record.pos + offset) in known_positions for offset in range(record.rlen))

    records = read_records(directory / "tissues.vcf.gz")
    print_records("known variant", filter(is_known, records.values()))
    print_records("other PASS", itertools.filterfalse(is_known, select_passing(records).values()))


def measure_cost(trio: ReadSet, directory: Path) -> None:
    """Print the resources of `joint` and of three runs of `call`, on the trio's reads tiled end to end."""
    reads = {name: path.with_suffix(".tiled") / "reads.bam" for name, path in trio.reads.items()}
    for name, path in reads.items():
        if not is_indexed(path):
            path.parent.mkdir(exist_ok=True)
            write_tiled_reads(trio.reads[name], path.parent, TILED_BASE_COUNT)
    tiled_set = ReadSet(reads, reads[CHILD].with_name("ref.fa"), None, trio.pedigree)
    usage = run_joint(tiled_set, TRIO, directory / "tiled.vcf.gz")
    single_seconds = sum(
        run_smalti_mosaic(
            "call", path, *tiled_set.list_options(), "--out", path.with_suffix(".vcf.gz")
        ).cpu_seconds
        for path in reads.values()
    )
    print_header("joint, CPU s", "three calls, CPU s", "ratio", "joint, peak MB")
    ratio = usage.cpu_seconds / single_seconds
    print_row(
        f"{usage.cpu_seconds:.1f}", f"{single_seconds:.1f}", f"{ratio:.2f}", f"{usage.peak_megabytes:.0f}"
    )


def main() -> None:
    parts = ("unaltered", *TRIO_CLASSES, "simulated", "tissues", "cost")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="giab_trio_novaseq_chr21", help="the trio")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=2, help="of the spike-ins and the simulation")
    parser.add_argument("--output", type=Path, help="keep the BAMs and VCFs in this directory")
    options = parser.parse_args()
    with create_temporary_directory() as temporary_directory:
        directory = (options.output or temporary_directory).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        trio = convert_dataset(options.dataset, TRIO, directory, TRIO_PEDIGREE)
        if "cost" in options.parts:
            measure_cost(trio, directory)
        if "unaltered" in options.parts:
            run_joint(trio, TRIO, directory / "unaltered.vcf.gz")
            print_records(
                "unaltered PASS", select_passing(read_records(directory / "unaltered.vcf.gz")).values()
            )
        designs = {"child": [CHILD], "child and mother": [CHILD, MOTHER], "trio": TRIO}
        for variant_type in filter(options.parts.__contains__, TRIO_CLASSES):
            measure_classes(trio, TRIO_CLASSES[variant_type], variant_type, designs, directory, options.seed)
        if "simulated" in options.parts:
            designs = {"one family": QUARTET, "two families": (*QUARTET, *OTHER_TRIO)}
            families = simulate_families(directory, options.seed)
            measure_classes(families, SIMULATED_CLASSES, "SNV", designs, directory, options.seed)
        if "tissues" in options.parts:
            measure_tissues(directory)


if __name__ == "__main__":
    main()
