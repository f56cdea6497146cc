"""Training examples as a table, in memory and on disk. Each tensor is compressed separately."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray, select_sites_to_score
from smalti.alignment.variant_arrays import format_alleles
from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.features.encoders import Encoder, TensorBatch
from smalti.io.tables import FileFormat, open_parquet, open_parquet_writer

EXAMPLES_FORMAT = FileFormat("training examples", 1)

EXAMPLES_SCHEMA = pa.schema(
    {
        "sample": pa.string(),
        "individual": pa.string(),
        "split": pa.string(),  # empty unless the labels sheet specifies it
        "chrom": pa.string(),
        "pos": pa.int64(),  # 1-based
        "ref": pa.string(),
        "alt": pa.string(),
        "label": pa.string(),
        "origin": pa.string(),  # labelled, resampled, or one of the constants below
        "depth": pa.int32(),
        "fraction": pa.float32(),  # the VAF
        "weight": pa.float32(),
        "scorable": pa.bool_(),  # a call would score the site with the network
        "passable": pa.bool_(),  # and the site would PASS if the network accepted it
        "stands_for": pa.float32(),  # of a spike-in: the true mosaics like it expected among the candidates
        "tensor": pa.large_binary(),
    }
)

ARTIFACT_LABELS = ("artifact", "reference_homozygous")
"""The labels of sites whose ALT allele is not in the sample."""

# Values of `origin`.
CANDIDATE = "candidate"
EDITED = "edited"  # a spike-in
THINNED = "thinned"  # a germline variant with a random part of its fragments
BIASED = "biased"  # the same with a biased part, which is a synthetic artifact

# Thinned variants have this fraction of the weight if there are this many, and less in proportion.
_MAX_THINNED_FRACTION = 0.25
_FULL_THINNED_COUNT = 600

_ROW_GROUP_SIZE = 8192
_CODEC = "zstd"


def compress_tensors(tensors: TensorBatch) -> pa.Array:
    """Compress each row, for the `tensor` column."""
    return pa.array([pa.compress(tensor, _CODEC, asbytes=True) for tensor in tensors], pa.large_binary())


def call_unscored(genotyper: Genotyper, contig: str, sites: SiteArray) -> SiteCalls:
    """Call counted, sorted sites as if the network accepted every one that a call would score."""
    called_sites = sites.copy()
    called_sites["is_encoded"] = select_sites_to_score(sites)
    return genotyper(contig, called_sites)


def build_example_table(contig: str, calls: SiteCalls, columns: Mapping[str, Any]) -> pa.Table:
    """Build a table of `EXAMPLES_SCHEMA` with one row for each site.

    Args:
        contig: The sites' contig.
        calls: From `call_unscored`.
        columns: The columns that the sites do not determine, each an array or one value for all rows.
    """
    sites = calls.sites
    refs, alts = format_alleles(sites)
    columns = {
        **columns,
        "chrom": contig,
        "pos": sites["pos"] + 1,
        "ref": refs,
        "alt": alts,
        "depth": sites["depth"],
        "fraction": sites["alt_count"] / np.maximum(sites["depth"], 1),
        "scorable": sites["is_encoded"],
        "passable": calls.is_pass,
    }
    arrays = [
        pa.repeat(pa.scalar(values), len(sites)) if np.isscalar(values) else values
        for values in (columns[name] for name in EXAMPLES_SCHEMA.names)
    ]
    return pa.table(arrays, schema=EXAMPLES_SCHEMA)


@dataclass(frozen=True)
class ExampleSet:
    """A table of `EXAMPLES_SCHEMA`. `excluded_counts` counts, by reason, the sites that are not in it."""

    table: pa.Table
    encoder: Encoder
    excluded_counts: Counter[str]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column].to_numpy()

    def match_rows(self, column: str, *values: str) -> NDArray[np.bool_]:
        """Return a mask of the rows whose `column` is one of `values`."""
        return pc.is_in(self.table[column], pa.array(values, pa.string())).to_numpy()

    @property
    def is_mosaic(self) -> NDArray[np.bool_]:
        return self.match_rows("label", "mosaic")

    @property
    def is_artifact(self) -> NDArray[np.bool_]:
        return self.match_rows("label", *ARTIFACT_LABELS)

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        """Return the examples that `mask` selects."""
        return replace(self, table=self.table.filter(mask).combine_chunks())

    def with_weights(self, weights: NDArray[np.floating]) -> Self:
        """Return the same examples with a new `weight` column."""
        index = EXAMPLES_SCHEMA.get_field_index("weight")
        column = pa.array(weights.astype(np.float32))
        return replace(self, table=self.table.set_column(index, EXAMPLES_SCHEMA.field(index), column))

    def drop_synthetic_artifacts(self) -> Self:
        """Return the examples that a model may be evaluated on."""
        return self.select_rows(~self.match_rows("origin", BIASED))

    def compute_balanced_weights(self) -> NDArray[np.float64]:
        """Return the `weight` column, scaled to sum to 1 over the artifacts and to 1 over the rest.

        Thinned germline variants get the same fraction of both classes, or thinning would reveal the label.
        """
        classes = self.is_artifact.astype(int)
        weights = self["weight"].astype(np.float64)
        is_thinned = self.match_rows("origin", THINNED, BIASED)
        groups = 2 * is_thinned + classes
        group_sizes = np.bincount(groups, minlength=4)
        if not group_sizes.all():
            return weights / np.bincount(classes, weights)[classes]
        thinned_fraction = _MAX_THINNED_FRACTION * min(is_thinned.sum() / _FULL_THINNED_COUNT, 1)
        weights /= np.bincount(groups, weights)[groups]
        return weights * np.where(is_thinned, thinned_fraction, 1 - thinned_fraction)

    def format_summary(self) -> str:
        """Describe the numbers of examples by label, and of excluded sites by reason."""
        labels = ", ".join(f"{count:,} {label}" for label, count in Counter(self["label"]).most_common())
        exclusions = "".join(
            f"; {count:,} excluded ({reason})" for reason, count in self.excluded_counts.items()
        )
        return f"{len(self):,} examples" + (f" ({labels})" if labels else "") + exclusions

    def get_compressed_sizes(self) -> NDArray[np.int64]:
        """Return the length of each compressed tensor, in bytes."""
        return pc.binary_length(self.table["tensor"]).to_numpy()

    def get_compressed_tensor(self, row_index: int) -> pa.Buffer:
        """Return one row's tensor as it is stored."""
        return self.table["tensor"][row_index].as_buffer()

    def load_tensors(self, row_indexes: NDArray[np.integer]) -> TensorBatch:
        """Decompress the tensors of the given rows."""
        tensor_size = self.encoder.size
        buffer = bytearray().join(
            pa.decompress(self.get_compressed_tensor(index), tensor_size, _CODEC)
            for index in row_indexes.tolist()
        )
        return np.frombuffer(buffer, np.uint8).reshape(len(row_indexes), tensor_size)


def concatenate_examples(example_sets: Sequence[ExampleSet]) -> ExampleSet:
    """Concatenate one or more sets that share an encoder."""
    table = pa.concat_tables(examples.table for examples in example_sets)
    excluded_counts = sum((examples.excluded_counts for examples in example_sets), Counter[str]())
    return ExampleSet(table, example_sets[0].encoder, excluded_counts)


def write_examples(examples: ExampleSet, path: Source) -> None:
    """Write examples as Parquet."""
    provenance = {"encoding": examples.encoder.name, "left_out": examples.excluded_counts}
    with open_parquet_writer(path, EXAMPLES_SCHEMA, EXAMPLES_FORMAT, provenance) as writer:
        writer.write_table(examples.table, _ROW_GROUP_SIZE)


def is_example_file(path: Source) -> bool:
    """Return whether a path names stored examples, rather than a labels sheet."""
    return str(path).lower().endswith(".parquet")


def read_stored_encoding(paths: Sequence[Source]) -> str | None:
    """Return the encoding of the first example file among `paths`, or None if all are labels sheets."""
    for path in filter(is_example_file, paths):
        file, provenance = open_parquet(path, EXAMPLES_FORMAT)
        file.close()
        return provenance.get("encoding")
    return None


def _check_provenance(path: Source, provenance: Mapping[str, Any], encoder: Encoder) -> None:
    if not provenance:
        raise InputError(path, "does not hold training examples")
    if provenance["encoding"] != encoder.name:
        message = f"is encoded as {provenance['encoding']}, but the network needs {encoder.name}"
        raise InputError(path, f"{message}; run examples with the same --architecture")


def stream_examples(path: Source, encoder: Encoder) -> Iterator[ExampleSet]:
    """Read the file that `write_examples` wrote, one row group at a time, checking that `encoder` encoded it.

    The first set has no rows, and holds the file's `excluded_counts`.
    """
    file, provenance = open_parquet(path, EXAMPLES_FORMAT)
    with file:
        _check_provenance(path, provenance, encoder)
        empty_table = file.schema_arrow.remove_metadata().empty_table()
        yield ExampleSet(empty_table, encoder, Counter(provenance["left_out"]))
        for group_index in range(file.num_row_groups):
            with translate_read_errors(path, "Parquet"):
                table = file.read_row_group(group_index, use_threads=False)
            yield ExampleSet(table.replace_schema_metadata(), encoder, Counter())


def read_examples(path: Source, encoder: Encoder) -> ExampleSet:
    """Read a whole file into memory; see `stream_examples`."""
    return concatenate_examples(list(stream_examples(path, encoder)))
