"""The index that makes access to a long read's alignment take constant time; see `seek_operation`."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.cigar import consumes_query, consumes_reference
from smalti.alignment.records import CHECKPOINT_SIZE, CHECKPOINT_SPACING, ReadBuffer, get_operation
from smalti.core.jit import njit_no_refcount

_MIN_INDEXED_OPERATIONS = 16
"""A shorter CIGAR is searched faster from its start. No short read is normally as long."""


@njit_no_refcount
def _copy_and_index(reads: ReadBuffer, index_ends: NDArray[np.int64], cigars: NDArray[np.uint32]) -> None:
    """Write each read's checkpoints before its element of `index_ends`, and its CIGAR from there."""
    for read_index in range(len(reads.records)):
        read = reads.records[read_index]
        cigar_offset = index_ends[read_index]
        checkpoint_count = 0
        reference_length = 0
        query_length = 0
        for operation_index in range(read.operation_count):
            cigars[cigar_offset + operation_index] = reads.cigars[read.cigar_offset + operation_index]
            operation, length = get_operation(reads, read, operation_index)
            next_reference_length = reference_length + length * consumes_reference(operation)
            while read.has_cigar_index and checkpoint_count * CHECKPOINT_SPACING < next_reference_length:
                checkpoint_count += 1
                checkpoint_offset = cigar_offset - CHECKPOINT_SIZE * checkpoint_count
                cigars[checkpoint_offset] = operation_index
                cigars[checkpoint_offset + 1] = reference_length
                cigars[checkpoint_offset + 2] = query_length
            reference_length = next_reference_length
            query_length += length * consumes_query(operation)
        read.cigar_offset = cigar_offset


def index_cigars(reads: ReadBuffer) -> ReadBuffer:
    """Return `reads` if every CIGAR is short, and otherwise a copy with each long one indexed.

    The copy shares the bases and the qualities.
    """
    is_long = reads.records["operation_count"] >= _MIN_INDEXED_OPERATIONS
    if not is_long.any():
        return reads
    records = reads.records.copy()
    records["has_cigar_index"] = is_long & records["is_counted"]
    checkpoint_counts = -((records["start"] - records["end"]) // CHECKPOINT_SPACING)
    ends = np.cumsum(
        CHECKPOINT_SIZE * checkpoint_counts * records["has_cigar_index"] + records["operation_count"]
    )
    cigars = np.empty(ends[-1], np.uint32)
    _copy_and_index(reads._replace(records=records), ends - records["operation_count"], cigars)
    return reads._replace(records=records, cigars=cigars)
