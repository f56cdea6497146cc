"""The file formats of count tables and models."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from smalti.core.errors import InputError
from smalti.rates.counts import read_counts, write_counts
from smalti.rates.inference.fit import fit_model
from smalti.rates.model import read_model, write_model
from tests.rates.support import convert_to_counters, find_edge, run_rates, simulate_counts

HEADER = "context\tn_sites\tn_A\tn_C\tn_G\tn_T\n"
ROWS = "TCC\t5000000000\t1\t0\t2\t1300\nAAG\t70\t0\t4\t5\t0\n"
EXPECTED_COUNTERS = (
    {"TCC": 5_000_000_000, "AAG": 70},
    {("TCC", "A"): 1, ("TCC", "G"): 2, ("TCC", "T"): 1300, ("AAG", "C"): 4, ("AAG", "G"): 5},
)


@pytest.fixture(scope="module")
def model():
    return fit_model(simulate_counts(4)[0])


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(HEADER + ROWS, id="canonical"),
        pytest.param("\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"), id="BOM and CRLF"),
        pytest.param((HEADER + ROWS).replace("\t", ","), id="commas"),
        pytest.param(
            (HEADER + ROWS)
            .replace("\t", ";")
            .replace("1300", "1.300")
            .replace("5000000000", "5.000.000.000"),
            id="semicolons and thousands separators",
        ),
        pytest.param(
            HEADER + ROWS.replace("1300", '"1,300"').replace("70", "70.0"), id="quotes and decimals"
        ),
        pytest.param("Counts, batch 2\n\n" + HEADER.upper() + "\t\t\n" + ROWS.lower(), id="title and case"),
        pytest.param(HEADER + ROWS.replace("AAG\t70\t0\t4\t5\t0", "CTT\t70\t0\t5\t4\t0"), id="unfolded"),
    ],
)
def test_spreadsheet_exports_are_read_like_canonical_tsv(tmp_path, text):
    (tmp_path / "counts.tsv").write_bytes(text.encode())
    assert convert_to_counters(read_counts(tmp_path / "counts.tsv")) == EXPECTED_COUNTERS


@pytest.mark.parametrize("context_type", [pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_parquet_from_another_program_is_read(tmp_path, context_type):
    count_columns = {"n_sites": [5e9, 70], "n_A": [1, 0], "n_C": [0, 4], "n_G": [2, 5], "n_T": [1300, 0]}
    table = pa.table(count_columns | {"context": pa.array(["TCC", "AAG"], context_type)})
    pq.write_table(table, tmp_path / "counts.parquet", row_group_size=1)
    assert convert_to_counters(read_counts(tmp_path / "counts.parquet")) == EXPECTED_COUNTERS


def test_baymer_count_json_is_read(tmp_path):
    entries = {"TCC": [1, 4_999_998_697, 2, 1300, 5_000_000_000, 1, 1], "AAG": [61, 4, 5, 0, 70.0, 0.0, 1.0]}
    (tmp_path / "counts.json").write_text(json.dumps(entries))
    assert convert_to_counters(read_counts(tmp_path / "counts.json")) == EXPECTED_COUNTERS


@pytest.mark.parametrize(
    "entries", [{"TCC": [1, 2, 3, 4]}, [1], {"TCC": [1, 2, 3, 4, 10, 3, 0]}, {"TCC": [*"abcdefg"]}]
)
def test_malformed_baymer_count_json_is_rejected(tmp_path, entries):
    (tmp_path / "counts.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=r"counts\.json"):
        read_counts(tmp_path / "counts.json")


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("n_G", "other", "n_g"),
        ("AAG", "TCC", "TCC is duplicated"),
        ("AAG", "AAGT", "'AAGT' differs in length from TCC"),
        ("AAG", "ANG", "'ANG' has a base other than"),
        ("TCC", "A" * 12, "must have 1 to 11 bases"),
        ("70\t0", "70\t9", "AAG must have 0 in the column of its focal base"),
        ("70", "4", "AAG has more mutations to one base than n_sites"),
        ("70", "-70", "expected an integer"),
        ("70", "70.5", "expected an integer"),
        ("70", "", "expected an integer"),
        ("70", "many", "not a number"),
        ("5000000000", "5.00E+09", "may have lost digits"),
        (ROWS, "", "has no rows"),
    ],
)
def test_invalid_count_table_is_rejected_with_its_cause(tmp_path, original, replacement, message):
    (tmp_path / "counts.tsv").write_text((HEADER + ROWS).replace(original, replacement))
    with pytest.raises(InputError, match=rf"counts\.tsv: .*{message}"):
        read_counts(tmp_path / "counts.tsv")


@pytest.mark.parametrize("file_name", ["table.parquet", "table.tsv"])
def test_counts_and_models_round_trip(tmp_path, model, file_name):
    path = tmp_path / file_name
    write_counts(model.get_training_counts(), path)
    assert read_counts(path).compute_digest() == simulate_counts(4)[0].compute_digest()
    write_model(model, path)
    assert read_model(path).to_table() == model.to_table()


def test_model_is_exported_as_baymer_rate_json(tmp_path, model):
    write_model(model, tmp_path / "model.parquet")
    run_rates("export", tmp_path / "model.parquet", "--out", tmp_path / "rates.json")
    exported_rates = json.loads((tmp_path / "rates.json").read_text())
    rate_to_a, rate_to_g, rate_to_t = (find_edge(model.to_table(), "TCGA", alt)["p_mean"] for alt in "AGT")
    unmutated_rate = 1 - rate_to_a - rate_to_g - rate_to_t
    assert len(exported_rates) == 128
    assert exported_rates["TCGA"] == pytest.approx([rate_to_a, unmutated_rate, rate_to_g, rate_to_t])


def test_count_table_is_rejected_as_a_model(tmp_path, model):
    write_counts(model.get_training_counts(), tmp_path / "table.parquet")
    with pytest.raises(InputError, match=r"table\.parquet: (?=.*counts)(?=.*model)"):
        read_model(tmp_path / "table.parquet")


def test_model_with_a_missing_edge_is_rejected(tmp_path, model):
    pq.write_table(model.to_table().slice(1), tmp_path / "truncated.parquet")
    with pytest.raises(InputError, match="is not a complete tree"):
        read_model(tmp_path / "truncated.parquet")
