import pyarrow as pa
import pytest

from smalti.core.errors import InputError
from smalti.io.tables import FileFormat, read_parquet, write_table, write_tsv


def test_parquet_metadata_has_content_type_version_and_provenance(tmp_path):
    path = tmp_path / "table.parquet"
    expected_table = pa.table({"count": [1, 2]})
    write_table(expected_table, path, FileFormat("counts", 2), {"k": 9})
    table, metadata = read_parquet(path, FileFormat("counts", 2))
    assert table.equals(expected_table)
    assert metadata["k"] == 9
    with pytest.raises(InputError, match="newer format"):
        read_parquet(path, FileFormat("counts", 1))
    with pytest.raises(InputError, match="expected a model, found counts"):
        read_parquet(path, FileFormat("a model", 2))


def test_tsv_escapes_formulas_but_not_numbers(tmp_path):
    path = tmp_path / "table.tsv"
    write_tsv(pa.table({"sample": ["=1+1"], "shift": pa.array([-0.1], "float32")}), path)
    assert path.read_text() == "sample\tshift\n'=1+1\t-0.1\n"
