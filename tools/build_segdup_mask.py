"""Build the bundled masks of segmental duplications from MosaicForecast's BED files.

python tools/build_segdup_mask.py GRCh37.bed.gz GRCh38.bed.gz
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from smalti.annotation.segdups import MASK_PATH
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.regions import merge_intervals
from smalti.io.delimited import open_text

CHROMOSOMES = (*map(str, range(1, 23)), "X", "Y")

# In the order of CHROMOSOMES.
GRCH37_LENGTHS = (
    249250621, 243199373, 198022430, 191154276, 180915260, 171115067, 159138663, 146364022,
    141213431, 135534747, 135006516, 133851895, 115169878, 107349540, 102531392, 90354753,
    81195210, 78077248, 59128983, 63025520, 48129895, 51304566, 155270560, 59373566,
)  # fmt: skip
GRCH38_LENGTHS = (
    248956422, 242193529, 198295559, 190214555, 181538259, 170805979, 159345973, 145138636,
    138394717, 133797422, 135086622, 133275309, 114364328, 107043718, 101991189, 90338345,
    83257441, 80373285, 58617616, 64444167, 46709983, 50818468, 156040895, 57227415,
)  # fmt: skip

SCHEMA = pa.schema({"chromosome": pa.string(), "length": pa.int64(), "steps": pa.list_(pa.int32())})


def build_rows(bed_path: Path, lengths: Sequence[int]) -> Iterator[dict[str, object]]:
    """Yield one assembly's rows of SCHEMA, checking that its intervals fit `lengths`."""
    intervals_by_chromosome = defaultdict(list)
    with open_text(bed_path) as bed_file:
        for line in bed_file:
            contig, start, end = line.split()[:3]
            intervals_by_chromosome[normalize_contig_name(contig)].append((int(start), int(end)))
    for chromosome, length in zip(CHROMOSOMES, lengths, strict=True):
        bounds = merge_intervals(np.array(intervals_by_chromosome[chromosome])).ravel()
        if bounds[-1] > length:
            raise SystemExit(f"{bed_path}: an interval ends at {chromosome}:{bounds[-1]}, beyond {length}")
        yield {"chromosome": chromosome, "length": length, "steps": np.diff(bounds, prepend=0)}


def main() -> None:
    """Write MASK_PATH."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grch37_bed", type=Path)
    parser.add_argument("grch38_bed", type=Path)
    arguments = parser.parse_args()
    rows = [
        *build_rows(arguments.grch37_bed, GRCH37_LENGTHS),
        *build_rows(arguments.grch38_bed, GRCH38_LENGTHS),
    ]
    pq.write_table(
        pa.Table.from_pylist(rows, SCHEMA),
        MASK_PATH,
        compression="zstd",
        compression_level=19,
        use_dictionary=False,
        use_byte_stream_split=["steps.list.element"],
    )


if __name__ == "__main__":
    main()
