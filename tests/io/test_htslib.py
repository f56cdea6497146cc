import subprocess

import pysam
import pytest

from smalti.core.errors import UnsupportedVersionError
from smalti.io import htslib

C_CONSTANTS = {
    "FORMAT_TEXT": "text_format",
    "FORMAT_BAM": "bam",
    "FORMAT_CRAM": "cram",
    "FORMAT_VCF": "vcf",
    "FORMAT_BCF": "bcf",
    "FORMAT_BED": "bed",
    "COMPRESSION_BGZF": "bgzf",
    "HTS_IDX_SILENT_FAIL": "HTS_IDX_SILENT_FAIL",
    "KS_SEP_LINE": "KS_SEP_LINE",
}


def test_struct_layouts_and_constants_match_the_c_headers(tmp_path):
    conditions = [f"{c_name} == {getattr(htslib, name)}" for name, c_name in C_CONSTANTS.items()]
    conditions.append(f"sizeof(hFILE) == {htslib.HFILE_SIZE}")
    for struct, dtype in htslib.STRUCT_LAYOUTS.items():
        for name, (field_dtype, offset) in dtype.fields.items():
            if (struct, name) == ("hts_itr_t", "flags"):
                continue
            member = f"core.{name}" if struct == "bam1_t" and not name.endswith("data") else name
            conditions.append(f"offsetof({struct}, {member}) == {offset}")
            conditions.append(f"sizeof((({struct} *) 0)->{member}) == {field_dtype.itemsize}")
    flags_offset = htslib.ITERATOR_DTYPE.fields["flags"][1]
    lines = [
        *(
            f"#include <{name}.h>"
            for name in ("stddef", "htslib/sam", "htslib/tbx", "htslib/kseq", "hfile_internal")
        ),
        *(f'_Static_assert({condition}, "{condition}");' for condition in conditions),
        "int main(void) {",
        "  union { hts_itr_t iterator; uint32_t words[8]; } view = {.iterator = {.finished = 1}};",
        f"  return view.words[{flags_offset // 4}] != {htslib.ITERATOR_FINISHED_FLAG};",
        "}",
    ]
    (tmp_path / "layout.c").write_text("\n".join(lines))
    include_options = [f"-I{directory}" for directory in pysam.get_include()]

    compilation = subprocess.run(
        ["gcc", *include_options, "layout.c", "-o", "layout"], cwd=tmp_path, capture_output=True, check=False
    )

    assert compilation.returncode == 0, compilation.stderr.decode()
    assert subprocess.run([tmp_path / "layout"], check=False).returncode == 0


@pytest.mark.parametrize("version", ["1.9", "1.240", "2.0.1", "unknown"])
def test_unverified_version_is_rejected(version):
    with pytest.raises(UnsupportedVersionError, match=f"htslib.*{version}"):
        htslib.check_version(version)
