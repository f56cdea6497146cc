"""Alignment of the simulated read pairs that may be misaligned, with bwa mem."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS
from smalti.genome.reference import Reference
from smalti.simulate.records import READ_GROUP_ID, format_read_names
from smalti.simulate.sequencer import FORWARD_READ, REVERSE_READ, ReadPairs
from smalti.simulate.sequences import reverse_complement_codes
from smalti.simulate.settings import Library

_ASCII_BY_BASE_CODE = np.frombuffer(BASE_SYMBOLS.encode(), np.uint8)
_PHRED_ASCII_OFFSET = 33
_BWA_BATCH_BASES = 10**7
_MIN_INSERT_SD = 10  # bases; keeps bwa's range of proper insert sizes from being degenerate
_MAX_QUOTED_STDERR_CHARACTERS = 300


class BwaAligner:
    """Collects read pairs in a FASTQ file in `work_directory`, and aligns them all in one run."""

    def __init__(self, reference: Reference, library: Library, work_directory: Path) -> None:
        check_bwa_installed("simulate artifacts")
        self._fasta_path = reference.path.absolute()
        self._library = library
        self._work_directory = work_directory.absolute()
        self._fastq_path = self._work_directory / "pairs.fastq"
        self._fastq_path.touch()

    def add_pairs(self, read_pairs: ReadPairs, pair_ids: NDArray[np.int64]) -> None:
        """Queue `read_pairs` for alignment, with `pair_ids` as their names."""
        with self._fastq_path.open("ab") as fastq_file:
            fastq_file.write(_format_interleaved_fastq(read_pairs, pair_ids))

    def align_and_merge(self, direct_bam: Path, output_path: Path, compression: int, threads: int) -> None:
        """Align the queued pairs, and merge them with the sorted `direct_bam`, whose header is kept."""
        sam_path = self._align_pairs(threads)
        # Both sources of records get the same tags, so that only the alignments distinguish them.
        unsorted_bam = str(self._work_directory / "unsorted.bam")
        sorted_bam = str(self._work_directory / "sorted.bam")
        pysam.view(
            "--no-PG", "-u", "--keep-tag", "RG,NM,SA", "-o", unsorted_bam, str(sam_path), catch_stdout=False
        )
        pysam.sort("--no-PG", "-u", "-o", sorted_bam, unsorted_bam)
        # Without -c and -p, samtools gives repeated @RG and @PG IDs a random suffix.
        merge_options = ["--no-PG", "-c", "-p", "-l", str(compression), "-h", str(direct_bam)]
        pysam.merge(*merge_options, str(output_path), str(direct_bam), sorted_bam)

    def _align_pairs(self, threads: int) -> Path:
        """Run bwa mem, and return the path of its SAM output."""
        sam_path = self._work_directory / "aligned.sam"
        # A fixed batch size and insert size make the result independent of the thread count.
        insert_size = f"{self._library.insert_size},{max(self._library.insert_sd, _MIN_INSERT_SD)}"
        options = [
            "-p",
            "-K",
            _BWA_BATCH_BASES,
            "-I",
            insert_size,
            "-R",
            rf"@RG\tID:{READ_GROUP_ID}",
            "-t",
            threads,
        ]
        run_bwa(self._fasta_path, "mem", *options, "-o", sam_path, self._ensure_index(), self._fastq_path)

        # bwa's @PG line contains temporary paths, which would make the output differ between runs.
        stripped_path = self._work_directory / "stripped.sam"
        with sam_path.open("rb") as source, stripped_path.open("wb") as target:
            target.writelines(line for line in source if not line.startswith(b"@PG\t"))
        return stripped_path.replace(sam_path)

    def _ensure_index(self) -> Path:
        """Return the prefix of the FASTA's own bwa index if that is up to date, or else of a new one."""
        bwt_path = Path(f"{self._fasta_path}.bwt")
        if bwt_path.exists() and bwt_path.stat().st_mtime >= self._fasta_path.stat().st_mtime:
            return self._fasta_path
        index_prefix = self._work_directory / "index"
        run_bwa(self._fasta_path, "index", "-p", index_prefix, self._fasta_path)
        return index_prefix


def check_bwa_installed(purpose: str) -> None:
    """Raise an InputError unless bwa is on the PATH. `purpose` completes "is required to"."""
    if not shutil.which("bwa"):
        raise InputError("bwa", f"is not on the PATH, and is required to {purpose}")


def run_bwa(fasta_path: Path, subcommand: str, *arguments: object) -> None:
    """Run bwa, and raise an InputError that names `fasta_path` if it fails."""
    process = subprocess.run(["bwa", subcommand, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        stderr_tail = process.stderr.strip()[-_MAX_QUOTED_STDERR_CHARACTERS:]
        raise InputError(fasta_path, f"bwa {subcommand} failed: {stderr_tail}")


def _format_interleaved_fastq(read_pairs: ReadPairs, pair_ids: NDArray[np.int64]) -> bytes:
    pair_count = len(pair_ids)
    bases = read_pairs.bases.copy()
    qualities = read_pairs.qualities.copy()
    bases[:, REVERSE_READ] = reverse_complement_codes(read_pairs.bases[:, REVERSE_READ])
    qualities[:, REVERSE_READ] = read_pairs.qualities[:, REVERSE_READ, ::-1]
    mate_order = (
        np.arange(pair_count)[:, None],
        read_pairs.read1_sides[:, None] ^ [FORWARD_READ, REVERSE_READ],
    )
    fields: list[bytes | NDArray[np.uint8]] = [
        b"@",
        format_read_names(pair_ids)[:, None],
        b"\n",
        _ASCII_BY_BASE_CODE[bases[mate_order]],
        b"\n+\n",
        qualities[mate_order] + _PHRED_ASCII_OFFSET,
        b"\n",
    ]
    arrays = [np.frombuffer(field, np.uint8) if isinstance(field, bytes) else field for field in fields]
    columns = [np.broadcast_to(array, (pair_count, 2, array.shape[-1])) for array in arrays]
    return np.concatenate(columns, axis=2).tobytes()
