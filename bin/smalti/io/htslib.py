"""The binding to the htslib that pysam ships: every function, struct layout and constant that is used.

pysam's objects cost several microseconds a record and hold the GIL; direct calls do neither.
Functions keep their C names. Those that are called from numba kernels have the prefix `kernel_`.
Pointers are passed as integers.
"""

import ctypes
import os
import re
import ssl
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint64, c_void_p
from typing import Any

import llvmlite.binding
import numpy as np
import pysam.libchtslib
from numba import types
from numba.extending import intrinsic
from numba.types import int32, int64, intp

from smalti.core.errors import UnsupportedVersionError

VERIFIED_VERSIONS = ("1.24",)
"""The htslib series whose headers match `STRUCT_LAYOUTS` and the constants below.

To add one, list it here and run tests/io/test_htslib.py, which compiles against pysam's headers.
"""

_LIBRARY = ctypes.CDLL(pysam.libchtslib.__file__, use_errno=True)

# Every failure is raised as an error that names its cause, which htslib's own messages would obscure.
pysam.set_verbosity(0)

# The libcurl in pysam's wheels has Red Hat's certificate path compiled in.
if _CERTIFICATE_PATH := ssl.get_default_verify_paths().cafile:
    os.environ.setdefault("CURL_CA_BUNDLE", _CERTIFICATE_PATH)


def bind_function(name: str, return_type: Any, *argument_types: Any, library: ctypes.CDLL = _LIBRARY) -> Any:
    """Return a C function that Python can call, with the given `ctypes` signature."""
    return ctypes.CFUNCTYPE(return_type, *argument_types, use_errno=True)((name, library))


def bind_kernel_function(name: str, signature: Any, library: ctypes.CDLL = _LIBRARY) -> Any:
    """Return a C function that a kernel can call. It is linked by name, so the kernel can be cached."""
    llvmlite.binding.add_symbol(name, ctypes.cast(library[name], c_void_p).value)
    return types.ExternalFunction(name, signature)


@intrinsic
def cast_to_pointer(typing_context: Any, address: Any) -> Any:
    """Cast an integer address to the pointer that `numba.carray` takes. For kernels only."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate_code


def check_version(version: str) -> None:
    """Raise an UnsupportedVersionError unless `version`, such as "1.24.1", is in `VERIFIED_VERSIONS`."""
    series = re.match(r"\d+\.\d+", version)
    if series is None or series[0] not in VERIFIED_VERSIONS:
        raise UnsupportedVersionError("htslib (in pysam)", version, " or ".join(VERIFIED_VERSIONS))


check_version(bind_function("hts_version", c_char_p)().decode())


def _define_struct(**fields: tuple[str, int]) -> np.dtype[np.void]:
    """Return the dtype of some members of a C struct, each given as (format, byte offset)."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets}, align=True)


BAM_RECORD_DTYPE = _define_struct(
    pos=("i8", 0),
    tid=("i4", 8),
    qual=("u1", 14),
    flag=("u2", 16),
    l_qname=("u2", 18),
    n_cigar=("u4", 20),
    l_qseq=("i4", 24),
    mtid=("i4", 28),
    mpos=("i8", 32),
    isize=("i8", 40),
    data=("i8", 56),
    l_data=("i4", 64),
)
"""`bam1_t` up to `l_data`, with the members of its `core` under their C names. `qual` is the MAPQ."""

ITERATOR_DTYPE = _define_struct(flags=("u4", 0), n_off=("i4", 8), off=("i8", 96))
"""`hts_itr_t`: its bit fields, and the count and address of the virtual offset pairs that it will read."""

FORMAT_DTYPE = _define_struct(format=("i4", 4), compression=("i4", 12))
"""`htsFormat`, which `hts_get_format` points to."""

STRING_DTYPE = _define_struct(l=("i8", 0), m=("i8", 8), s=("i8", 16))
"""`kstring_t`: length, capacity and address."""

TABIX_DTYPE = _define_struct(idx=("i8", 24))
"""`tbx_t`: the address of its `hts_idx_t`."""

FILE_DTYPE = _define_struct(fp=("i8", 56))
"""`htsFile`: the address of its `cram_fd`, if it is a CRAM."""

HFILE_DTYPE = _define_struct(backend=("i8", 32), has_errno=("i4", 52))
"""`hFILE`, a buffered stream: its `hFILE_backend`, and the `errno` of a failed read or seek."""

HFILE_SIZE = HFILE_DTYPE.itemsize

BACKEND_DTYPE = _define_struct(read=("i8", 0), write=("i8", 8), seek=("i8", 16), close=("i8", 32))
"""`hFILE_backend`: the functions that implement a stream."""

SCHEME_HANDLER_DTYPE = _define_struct(
    open=("i8", 0), isremote=("i8", 8), provider=("i8", 16), priority=("i4", 24)
)
"""`hFILE_scheme_handler`: the functions that implement a URL scheme."""

STRUCT_LAYOUTS = {
    "htsFile": FILE_DTYPE,
    "hFILE": HFILE_DTYPE,
    "struct hFILE_backend": BACKEND_DTYPE,
    "struct hFILE_scheme_handler": SCHEME_HANDLER_DTYPE,
    "bam1_t": BAM_RECORD_DTYPE,
    "hts_itr_t": ITERATOR_DTYPE,
    "htsFormat": FORMAT_DTYPE,
    "kstring_t": STRING_DTYPE,
    "tbx_t": TABIX_DTYPE,
}

ITERATOR_FINISHED_FLAG = 0b10
"""The bit field `finished`, within `flags` of `ITERATOR_DTYPE`."""

# Members of the enums htsExactFormat and htsCompression.
FORMAT_TEXT = 2
FORMAT_BAM = 4
FORMAT_CRAM = 6
FORMAT_VCF = 8
FORMAT_BCF = 9
FORMAT_BED = 13
COMPRESSION_BGZF = 2

HTS_IDX_SILENT_FAIL = 2
KS_SEP_LINE = 2
BCF_DT_CTG = 1
END_OF_FILE = -1
"""The status of a read past the last record. Lower values are errors."""


def read_struct(address: int, dtype: np.dtype[np.void]) -> np.void:
    """Return a copy of the struct at `address`, whose layout is one of `STRUCT_LAYOUTS`."""
    struct: np.void = np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]
    return struct


def view_struct(address: int, dtype: np.dtype[np.void]) -> np.void:
    """Return the struct at `address` without copying it, so that its members can be assigned."""
    struct: np.void = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)[0]
    return struct


# Streams.
hopen = bind_function("hopen", c_void_p, c_char_p, c_char_p)
hclose_abruptly = bind_function("hclose_abruptly", None, c_void_p)
hseek = bind_function("hseek", c_int64, c_void_p, c_int64, c_int)
hpeek = bind_function("hpeek", c_ssize_t, c_void_p, c_void_p, c_size_t)
hfile_init = bind_function("hfile_init", c_void_p, c_size_t, c_char_p, c_size_t)
hfile_set_blksize = bind_function("hfile_set_blksize", c_int, c_void_p, c_size_t)
hfile_has_plugin = bind_function("hfile_has_plugin", c_int, c_char_p)
hfile_add_scheme_handler = bind_function("hfile_add_scheme_handler", None, c_char_p, c_void_p)
hfile_always_local = bind_function("hfile_always_local", c_int, c_char_p)

# Files.
hts_hopen = bind_function("hts_hopen", c_void_p, c_void_p, c_char_p, c_char_p)
hts_close = bind_function("hts_close", c_int, c_void_p)
hts_get_format = bind_function("hts_get_format", c_void_p, c_void_p)
hts_get_bgzfp = bind_function("hts_get_bgzfp", c_void_p, c_void_p)
hts_check_eof = bind_function("hts_check_EOF", c_int, c_void_p)
hts_getline = bind_function("hts_getline", c_int, c_void_p, c_int, c_void_p)
hts_free = bind_function("hts_free", None, c_void_p)
hts_opt_add = bind_function("hts_opt_add", c_int, c_void_p, c_char_p)
hts_opt_apply = bind_function("hts_opt_apply", c_int, c_void_p, c_void_p)
hts_opt_free = bind_function("hts_opt_free", None, c_void_p)
hts_set_fai_filename = bind_function("hts_set_fai_filename", c_int, c_void_p, c_char_p)
kernel_hts_getline = bind_kernel_function("hts_getline", int32(intp, int32, intp))
bgzf_seek = bind_function("bgzf_seek", c_int64, c_void_p, c_int64, c_int)
bgzf_read = bind_function("bgzf_read", ctypes.c_ssize_t, c_void_p, c_void_p, ctypes.c_size_t)
bgzf_raw_read = bind_function("bgzf_raw_read", ctypes.c_ssize_t, c_void_p, c_void_p, ctypes.c_size_t)
kernel_bgzf_seek = bind_kernel_function("bgzf_seek", int64(intp, int64, int32))
kernel_bgzf_raw_read = bind_kernel_function("bgzf_raw_read", intp(intp, intp, intp))

# Indexes and iterators.
hts_idx_nseq = bind_function("hts_idx_nseq", c_int, c_void_p)
hts_idx_get_stat = bind_function(
    "hts_idx_get_stat", c_int, c_void_p, c_int, POINTER(c_uint64), POINTER(c_uint64)
)
hts_idx_destroy = bind_function("hts_idx_destroy", None, c_void_p)
hts_itr_query = bind_function("hts_itr_query", c_void_p, c_void_p, c_int, c_int64, c_int64, c_void_p)
hts_itr_destroy = bind_function("hts_itr_destroy", None, c_void_p)
tbx_index_load3 = bind_function("tbx_index_load3", c_void_p, c_char_p, c_char_p, c_int)
tbx_seqnames = bind_function("tbx_seqnames", POINTER(c_char_p), c_void_p, c_void_p)
tbx_destroy = bind_function("tbx_destroy", None, c_void_p)
tbx_readrec = bind_function("tbx_readrec", c_int)  # Only passed to hts_itr_query, as a callback.
kernel_hts_itr_next = bind_kernel_function("hts_itr_next", int32(intp, intp, intp, intp))
kernel_hts_itr_destroy = bind_kernel_function("hts_itr_destroy", types.void(intp))

# BAM and CRAM.
sam_hdr_read = bind_function("sam_hdr_read", c_void_p, c_void_p)
sam_hdr_destroy = bind_function("sam_hdr_destroy", None, c_void_p)
sam_hdr_str = bind_function("sam_hdr_str", c_char_p, c_void_p)
sam_hdr_nref = bind_function("sam_hdr_nref", c_int, c_void_p)
sam_hdr_tid2name = bind_function("sam_hdr_tid2name", c_char_p, c_void_p, c_int)
sam_hdr_tid2len = bind_function("sam_hdr_tid2len", c_int64, c_void_p, c_int)
sam_hdr_name2tid = bind_function("sam_hdr_name2tid", c_int, c_void_p, c_char_p)
sam_index_load3 = bind_function("sam_index_load3", c_void_p, c_void_p, c_char_p, c_char_p, c_int)
sam_itr_queryi = bind_function("sam_itr_queryi", c_void_p, c_void_p, c_int, c_int64, c_int64)
bam_init1 = bind_function("bam_init1", c_void_p)
bam_destroy1 = bind_function("bam_destroy1", None, c_void_p)
cram_read_container = bind_function("cram_read_container", c_void_p, c_void_p)
cram_container_get_num_records = bind_function("cram_container_get_num_records", c_int, c_void_p)
cram_free_container = bind_function("cram_free_container", None, c_void_p)
kernel_sam_read1 = bind_kernel_function("sam_read1", int32(intp, intp, intp))
kernel_bam_endpos = bind_kernel_function("bam_endpos", int64(intp))
kernel_bam_aux_get = bind_kernel_function("bam_aux_get", intp(intp, intp))
kernel_sam_itr_queryi = bind_kernel_function("sam_itr_queryi", intp(intp, int32, int64, int64))

# BCF.
bcf_hdr_read = bind_function("bcf_hdr_read", c_void_p, c_void_p)
bcf_hdr_format = bind_function("bcf_hdr_format", c_int, c_void_p, c_int, c_void_p)
bcf_hdr_set_samples = bind_function("bcf_hdr_set_samples", c_int, c_void_p, c_char_p, c_int)
bcf_hdr_seqnames = bind_function("bcf_hdr_seqnames", POINTER(c_char_p), c_void_p, c_void_p)
bcf_hdr_id2int = bind_function("bcf_hdr_id2int", c_int, c_void_p, c_int, c_char_p)
bcf_hdr_destroy = bind_function("bcf_hdr_destroy", None, c_void_p)
bcf_index_load3 = bind_function("bcf_index_load3", c_void_p, c_char_p, c_char_p, c_int)
bcf_init = bind_function("bcf_init", c_void_p)
bcf_destroy = bind_function("bcf_destroy", None, c_void_p)
bcf_readrec = bind_function("bcf_readrec", c_int)  # Only passed to hts_itr_query, as a callback.
kernel_bcf_read = bind_kernel_function("bcf_read", int32(intp, intp, intp))
kernel_bcf_subset_format = bind_kernel_function("bcf_subset_format", int32(intp, intp))
kernel_vcf_format = bind_kernel_function("vcf_format", int32(intp, intp, intp))


def is_url(source: str | os.PathLike[str]) -> bool:
    """Return whether htslib would open `source` as a URL instead of as a local path."""
    return re.match(r"[a-z][a-z0-9+]+://", str(source)) is not None
