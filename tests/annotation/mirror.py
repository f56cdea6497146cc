"""The publishers' files for a small reference, in the layouts in which they are published."""

import gzip
import hashlib

from smalti.annotation.resources.publications import PUBLICATIONS
from smalti.io.vcf_writer import write_vcf

AF_HEADER_LINES = ['##INFO=<ID=AF,Number=A,Type=Float,Description="Allele frequency">']


def format_repeat_masker_row(contig, start, end, repeat_class):
    return (
        f"585\t463\t13\t6\t17\t{contig}\t{start}\t{end}\t-100\t+\tname\t{repeat_class}\tfamily\t1\t9\t0\t1\n"
    )


def write_mirror(directory, contig_lengths, gtf, repeats, population, assembly="GRCh38"):
    """Write the files that `tests.pipeline.server` serves by name, and return their paths by resource.

    Args:
        gtf: The text of the gene models.
        repeats: Tuples of contig, start, end and RepeatMasker class.
        population: Tuples of contig, 0-based position, REF, ALT and INFO.
    """
    directory.mkdir()
    paths = {name: directory / item.url.rpartition("/")[2] for name, item in PUBLICATIONS[assembly].items()}
    texts = {
        "genes": gtf,
        "repeats": "".join(format_repeat_masker_row(*repeat) for repeat in repeats),
    }
    for name, text in texts.items():
        paths[name].write_bytes(gzip.compress(text.encode()))
    md5 = hashlib.md5(paths["genes"].read_bytes()).hexdigest()
    (directory / "MD5SUMS").write_text(f"{'0' * 32}  other.gz\n{md5}  {paths['genes'].name}\n")
    write_vcf(paths["population"], contig_lengths, AF_HEADER_LINES, population)
    return paths
