"""CIGAR operations as BAM encodes them (SAM specification, sections 1.4 and 4.2)."""

from smalti.core.jit import njit_no_refcount

MATCH = 0
INSERTION = 1
DELETION = 2
REFERENCE_SKIP = 3
SOFT_CLIP = 4
HARD_CLIP = 5

OPERATION_MASK = 0xF
"""The bits of a packed CIGAR element that hold its operation code."""

# Sets of operations as bit masks. From the lowest bit, the operations are MIDNSHP=X.
_ALIGNMENT_MATCHES = 0b110000001
_QUERY_CONSUMERS = 0b110010011
_REFERENCE_CONSUMERS = 0b110001101


@njit_no_refcount
def pack_operation(operation: int, length: int) -> int:
    """Combine an operation code and a length into a CIGAR element."""
    return length << 4 | operation


@njit_no_refcount
def unpack_operation(packed_operation: int) -> tuple[int, int]:
    """Split a packed CIGAR element into its operation code and its length."""
    return packed_operation & OPERATION_MASK, packed_operation >> 4


@njit_no_refcount
def is_alignment_match(operation: int) -> bool:
    """Return whether an operation aligns read bases to reference bases: M, = or X."""
    return (_ALIGNMENT_MATCHES >> operation) & 1 == 1


@njit_no_refcount
def consumes_query(operation: int) -> bool:
    """Return whether an operation advances along the read."""
    return (_QUERY_CONSUMERS >> operation) & 1 == 1


@njit_no_refcount
def consumes_reference(operation: int) -> bool:
    """Return whether an operation advances along the reference."""
    return (_REFERENCE_CONSUMERS >> operation) & 1 == 1
