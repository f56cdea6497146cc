"""An output's format follows its suffix, only Smalti's files are replaced, and no option value is dropped."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer

from smalti.cli import mosaic, rates
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.io.tables import FileFormat, open_parquet_writer, write_table
from smalti.io.vcf_writer import write_vcf
from tests.rates.support import run_rates

TABLE = pa.table({"name": ["a,b"], "count": [1]})
FORMAT = FileFormat("test", 1)


def test_csv_suffix_gives_csv(tmp_path):
    run_rates("export", "human", "--out", tmp_path / "model.CSV")
    with (tmp_path / "model.CSV").open() as file:
        assert next(csv.DictReader(file))["level"] == "1"
    write_table(TABLE, tmp_path / "a.csv", FORMAT, {})
    assert (tmp_path / "a.csv").read_text() == 'name,count\n"a,b",1\n'


@pytest.mark.parametrize("name", ["a.xlsx", "a.tsv.gz", "a.txt", "a.json", "a.bcf"])
def test_suffix_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"ending in \.parquet or \.tsv or \.csv"):
        write_table(TABLE, tmp_path / name, FORMAT, {})
    with pytest.raises(InputError, match=r"must end in \.vcf"):
        write_vcf(tmp_path / name, {"1": 10}, [], [])
    assert not list(tmp_path.iterdir())


def test_parquet_only_output_refuses_a_text_suffix(tmp_path):
    with (
        pytest.raises(InputError, match=r"ending in \.parquet$"),
        open_parquet_writer(tmp_path / "a.tsv", TABLE.schema, FORMAT, {}),
    ):
        pass


def test_sidecar_is_replaced_only_with_its_own_vcf(tmp_path):
    paths = [tmp_path / "study.vcf.gz", tmp_path / "study.tsv"]
    paths[1].write_text("sample\tage\n")
    with pytest.raises(InputError, match=r"study\.tsv: exists, and is not a Smalti output"):
        check_output_paths(paths)
    write_vcf(paths[0], {"1": 10}, [], [])
    check_output_paths(paths)


def test_simulate_keeps_another_bam(tmp_path):
    (tmp_path / "sample.bam").write_text("reads")
    with pytest.raises(InputError, match=r"sample\.bam: exists"):
        mosaic.app(["simulate", "--out", str(tmp_path)], standalone_mode=False)


def test_vcf_and_parquet_of_another_program_are_kept(tmp_path):
    (tmp_path / "other.vcf").write_text("##fileformat=VCFv4.2\n")
    pq.write_table(TABLE, tmp_path / "other.parquet")
    for name in ("other.vcf", "other.parquet"):
        with pytest.raises(InputError, match="not a Smalti output"):
            check_output_paths([tmp_path / name])
    write_table(TABLE, tmp_path / "own.parquet", FORMAT, {})
    check_output_paths([tmp_path / "own.parquet"])


def test_index_of_a_replaced_file_is_removed(tmp_path):
    (tmp_path / "a.vcf.gz.csi").write_text("stale")
    write_vcf(tmp_path / "a.vcf.gz", {"1": 10}, [], [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.vcf.gz", "a.vcf.gz.tbi"]


def list_single_value_options(command, names=()):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_single_value_options(subcommand, (*names, name))
    for option in command.params if names else ():
        if option.param_type_name == "option" and not option.multiple:
            if not option.is_flag:
                yield [*names, option.opts[0], "1", f"{option.opts[0]}=2"]
            elif option.secondary_opts:
                yield [*names, option.opts[0], option.secondary_opts[0]]


@pytest.mark.parametrize("app", [mosaic.app, rates.app])
def test_no_option_drops_the_first_of_two_values(app):
    executable = typer.main.get_command(app)
    command_lines = list(list_single_value_options(executable))
    assert len(command_lines) > 50
    for arguments in command_lines:
        with pytest.raises(InputError, match="takes one value"):
            executable.main(arguments, standalone_mode=False)
