"""The Python API, and the tables that `export` writes."""

import re
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from smalti import rates
from smalti.core.errors import InputError
from smalti.genome.bases import C, G
from tests.rates import covariate_simulation as simulation
from tests.rates.support import run_rates

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.fixture
def sequence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sequence = simulation.draw_island_sequence(60_000, np.random.default_rng(0))
    for position in (999, 4999):
        sequence[position - 3 : position + 4] = [0, 0, 0, C, G, 0, 0]
    simulation.write_fasta(tmp_path / "ref.fa", {"chr1": sequence})
    return sequence


def test_example_in_the_manual_runs(sequence, tmp_path):
    true_rates = simulation.compute_true_rates(sequence, 0.01, with_track=True)
    simulation.write_mutations(
        tmp_path / "cohort.vcf", "chr1", sequence, true_rates, np.random.default_rng(0)
    )
    simulation.write_track(tmp_path / "timing.bedgraph", "chr1", len(sequence))
    page = (DOCS_DIRECTORY / "rates-api.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert set(names["effects"]["covariate"].to_pylist()) == {"cpg_density", "gc_content", "timing"}
    assert len(names["differences"]) == len(names["contexts"])
    assert rates.load_model("cohort.model.parquet").to_table().equals(names["contexts"])
    assert names["rated"]["rate"].to_pylist() == pytest.approx(
        [true_rates[999, 3], true_rates[4999, 0]], rel=0.6
    )
    assert all(1e-9 < rate < 1e-7 for rate in names["per_generation"]["rate"].to_pylist())
    assert all(f"`{name}" in page for name in rates.__all__)


def test_human_cpg_mutates_less_in_an_island(sequence):
    variants = {
        "chrom": [1, 1, 1, 1],
        "pos": [1000, 5000, 5000, 5000],
        "ref": list("CcCA"),
        "alt": list("TtCT"),
    }
    island, outside, *other_rows = rates.look_up_rates(rates.load_model(), "ref.fa", variants).to_pylist()
    assert island["rate_lo"] < island["rate"] < island["rate_hi"] < outside["rate_lo"] / 1.5
    assert [row["rate"] for row in other_rows] == [None, None]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"chrom": ["chr1"], "pos": [1]}, "no column alt"),
        ({"chrom": ["chr2"], "pos": [1], "alt": ["A"]}, "chr2 is not in"),
        ({"chrom": ["chr1"], "pos": [0], "alt": ["A"]}, "from 1 to 60,000"),
    ],
)
def test_invalid_variants_are_refused(sequence, variants, message):
    with pytest.raises(InputError, match=message):
        rates.look_up_rates(rates.load_model(), "ref.fa", variants)


@pytest.mark.parametrize(
    ("table", "heading"), [("contexts", "model"), ("effects", "effects"), ("indels", "indels")]
)
def test_export_writes_every_documented_column(tmp_path, table, heading):
    rows = re.search(
        rf"^\| {heading} (\|.*\n(\| \|.*\n)*)", (DOCS_DIRECTORY / "rates.md").read_text(), re.MULTILINE
    )[1]
    documented_names = {
        name for row in rows.splitlines() for name in re.findall(r"`(\w+)`", row.strip("| ").split("|")[0])
    }
    run_rates("export", "human", "--table", table, "--out", tmp_path / "table.tsv")
    exported = pyarrow.csv.read_csv(
        tmp_path / "table.tsv", parse_options=pyarrow.csv.ParseOptions(delimiter="\t")
    )
    assert len(documented_names) > 5 and documented_names <= set(exported.column_names)


def test_exported_model_reads_back_without_its_empty_columns(tmp_path):
    run_rates("export", "human", "--out", tmp_path / "human.parquet")
    human = rates.load_model()
    exported = rates.load_model(tmp_path / "human.parquet")
    assert exported.columns.keys() == {*human.columns, "p_lo", "p_hi"}
    assert exported.calibration == human.calibration
    assert exported.effects.to_table().equals(human.effects.to_table())
    assert exported.indels.to_table().equals(human.indels.to_table())
