"""Time `smalti-rates count` against the number of contigs, as in a fragmented assembly.

    python benchmarks/rates_contigs.py [CONTIG_COUNT...]

Each contig has 200 random bases and one SNV, in an indexed VCF.
"""

import random
import sys
from pathlib import Path

import pysam
from common import create_temporary_directory, print_header, print_row, run_smalti_rates

CONTIG_LENGTH = 200
DEFAULT_CONTIG_COUNTS = (2_000, 20_000)


def write_inputs(directory: Path, contig_count: int) -> tuple[Path, str]:
    """Write an indexed FASTA and an indexed VCF, and return their paths."""
    rng = random.Random(0)
    fasta_path = directory / "ref.fa"
    vcf_path = directory / "cohort.vcf"
    with fasta_path.open("w") as fasta, vcf_path.open("w") as vcf:
        vcf.write("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n")
        for index in range(contig_count):
            sequence = "".join(rng.choices("ACGT", k=CONTIG_LENGTH))
            position = rng.randrange(CONTIG_LENGTH)
            alt = rng.choice("ACGT".replace(sequence[position], ""))
            fasta.write(f">scaffold{index}\n{sequence}\n")
            vcf.write(f"scaffold{index}\t{position + 1}\t.\t{sequence[position]}\t{alt}\t.\t.\tAC=1;AN=100\n")
    pysam.faidx(str(fasta_path))
    return fasta_path, pysam.tabix_index(str(vcf_path), preset="vcf")


def main() -> None:
    """Print the resource usage for each contig count."""
    print_header("contigs", "CPU s", "ms per contig", "MB")
    for contig_count in list(map(int, sys.argv[1:])) or DEFAULT_CONTIG_COUNTS:
        with create_temporary_directory() as directory:
            fasta, vcf = write_inputs(directory, contig_count)
            usage = run_smalti_rates(
                "count", "--fasta", fasta, "--vcf", vcf, "--out", directory / "counts.parquet"
            )
        milliseconds = 1000 * usage.cpu_seconds / contig_count
        print_row(
            f"{contig_count:,}",
            f"{usage.cpu_seconds:.1f}",
            f"{milliseconds:.2f}",
            f"{usage.peak_megabytes:.0f}",
        )


if __name__ == "__main__":
    main()
