import pytest

from smalti.core.files import write_atomically


def test_failed_write_preserves_existing_file(tmp_path):
    (tmp_path / "output").write_text("old")
    with pytest.raises(RuntimeError), write_atomically(tmp_path / "output") as temporary_path:
        temporary_path.write_text("partial")
        raise RuntimeError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("output", "old")]
