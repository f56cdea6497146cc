import csv
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.cli.pipeline import build_command_registry
from smalti.core.errors import InputError
from smalti.io.pedigree import read_pedigree
from smalti.pipeline.file_inputs import list_locations
from smalti.pipeline.plan import LaunchContext, build_plan

COMMANDS = build_command_registry()


def plan_sheets(directory, sheets, **parameters):
    sheet_paths = {name: directory / f"{name}.csv" for name in sheets}
    for name, text in sheets.items():
        sheet_paths[name].write_text(text, encoding="utf-8", newline="")
    context = LaunchContext(
        parameters={"fasta": "ref.fa", **parameters},
        sheet_directories=dict.fromkeys(sheets, "/sheets"),
        launch_directory="/launch",
        home_directory="/home/me",
    )
    return build_plan(context, sheet_paths, COMMANDS)


def get_arguments(step):
    return shlex.split(" ".join(step.arguments))


def get_files(step):
    return {(file_input.prefix, file_input.locations[0]) for file_input in step.file_inputs}


def test_a_column_overrides_a_parameter_and_each_stage_gets_only_its_options(tmp_path):
    sheet = "sample,reads,burden,sex\na,a.bam,5,male\nb,b.bam,,NA\n"
    row_a, row_b = plan_sheets(tmp_path, {"input": sheet}, burden="50", genes="g.gtf", k="5").rows
    assert get_arguments(row_a.steps["profile"]) == ["--sample=a", "--sex=male"]
    assert get_arguments(row_b.steps["profile"]) == ["--sample=b"]
    assert get_arguments(row_a.steps["scan"]) == []
    assert [get_arguments(row.steps["genotype"]) for row in (row_a, row_b)] == [
        ["--burden=5"],
        ["--burden=50"],
    ]
    assert get_files(row_a.steps["scan"]) == {("", "/sheets/a.bam"), ("--fasta=", "/launch/ref.fa")}
    assert ("--genes=", "/launch/g.gtf") in get_files(row_a.steps["genotype"])


FAMILY_SHEET = (
    "patient,sample,bam,status,contamination\n"
    "ann,blood,1.bam,0,\nann,skin,2.bam,1,0.1\nbob,bob,3.bam,0,\n,cy,4.bam,,\n"
)


def list_family_names(plan):
    return [row.family and row.family.name for row in plan.rows]


def test_individuals_and_the_pedigree_make_the_families(tmp_path):
    plan = plan_sheets(tmp_path, {"input": FAMILY_SHEET}, hotspots="h.vcf", device="cuda")
    assert (list_family_names(plan), plan.warnings) == (["ann", "ann", None, None], [])
    skin = plan.rows[1]
    assert {"status": "1", "contamination": "0.1"}.items() <= skin.family.sample_fields.items()
    assert ("--hotspots=", "/launch/h.vcf") in get_files(skin.steps["joint-profile"])
    assert skin.steps["joint-scan"].arguments == skin.steps["joint-genotype"].arguments == []

    plan = plan_sheets(tmp_path, {"input": FAMILY_SHEET, "pedigree": "f cy bob 0 2\ng ann 0 0 2\n"})
    assert list_family_names(plan) == ["ann", "ann", "bob", "bob"]
    assert plan.rows[0].family.pedigree == [["family", "ann", "0", "0", "female"]]


def test_pedigree_of_a_task_keeps_any_name(tmp_path):
    sheet = 'sample,individual,reads\na,#1,a.bam\nb,"Lee, ""Al""",b.bam\n'
    plan = plan_sheets(tmp_path, {"input": sheet, "pedigree": 'f\t#1\tLee, "Al"\t0\t2\n'})
    with (tmp_path / "task.csv").open("w") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(plan.rows[0].family.pedigree)
    assert [entry.name for entry in read_pedigree(tmp_path / "task.csv").values()] == ['Lee, "Al"', "#1"]


@pytest.mark.parametrize("parameters", [{"skip_joint_calling": "true"}, {"model": "deepmosaic.pt"}])
def test_joint_calling_is_skipped_on_request_or_for_a_checkpoint(tmp_path, parameters):
    plan = plan_sheets(tmp_path, {"input": FAMILY_SHEET}, **parameters)
    assert not any(list_family_names(plan))
    assert len(plan.warnings) == ("model" in parameters)


def test_options_that_a_joint_call_ignores_are_reported(tmp_path):
    sheet = "sample,individual,reads,regions,status\na,x,1.bam,a.bed,healthy\nb,x,2.bam,b.bed,\n"
    assert plan_sheets(tmp_path, {"input": sheet}).warnings == [
        "input.csv: these columns are not used: status",
        "The samples of the family x differ in regions; its joint call uses the values of a",
    ]


def test_platform_column_reaches_every_step_that_needs_it(tmp_path):
    sheet = "sample,individual,reads,platform\na,x,a.bam,HiFi\nb,x,b.bam,\n"
    long_sample, other_sample = plan_sheets(tmp_path, {"input": sheet}).rows
    step_names = {name for name, step in long_sample.steps.items() if "--platform=HiFi" in step.arguments}
    assert step_names >= {"check", "profile", "pileups", "recount"}
    assert long_sample.family.sample_fields["platform"] == "HiFi"
    assert other_sample.steps["recount"].arguments == ["--platform=auto"]
    with pytest.raises(InputError, match="column platform"):
        plan_sheets(tmp_path, {"input": sheet.replace("HiFi", "sanger")})


def test_pooling_reaches_every_step_that_selects_reads(tmp_path):
    sheets = dict.fromkeys(["input", "labels"], "sample,reads\na,a.bam\n")
    sample, labelled_sample = plan_sheets(tmp_path, sheets, pool_read_groups="true").rows
    pooling_steps = {name for name, step in sample.steps.items() if "--pool-read-groups" in step.arguments}
    assert pooling_steps == {"check", "profile", "pileups", "recount"}
    assert dict(zip(*labelled_sample.labels, strict=True))["pool_read_groups"] == "true"


@pytest.mark.parametrize(
    "sheet",
    [
        "\ufeffSample;Reads;Depth\r\n001;a.bam;30\r\n;;\r\n",
        "Run 12\n\nsample\treads\tdepth\n 001 \ta.bam\t30\n",
        '"DEPTH","READS","SAMPLE",,\n"30","a.bam","001",,\n',
    ],
)
def test_sheet_dialect_does_not_change_the_plan(tmp_path, sheet):
    (row,) = plan_sheets(tmp_path, {"input": sheet}).rows
    assert (row.id, get_arguments(row.steps["profile"])) == ("001", ["--sample=001", "--depth=30"])
    assert ("", "/sheets/a.bam") in get_files(row.steps["profile"])


@given(st.text("ab01 -'\";$()<>`\\*#é", min_size=1, max_size=12).filter(lambda name: name == name.strip()))
def test_any_name_reaches_the_command_unchanged(tmp_path_factory, name):
    field = name.replace('"', '""')
    (row,) = plan_sheets(tmp_path_factory.getbasetemp(), {"input": f'sample,reads\n"{field}",a.bam\n'}).rows
    command_line = " ".join(["a.bam --fasta=ref.fa", *row.steps["check"].arguments])
    assert row.id == COMMANDS.mosaic["call"].parse_arguments(command_line)["sample"] == name


@pytest.mark.parametrize(
    ("sheets", "parameters", "message"),
    [
        (
            {"input": "sample,reads,individual,pool_read_groups\na,1.bam,x,true\nb,2.bam,x,\n"},
            {},
            "line 3.*expected the same pool_read_groups as for a",
        ),
        ({"input": "sample,reads\na,1.bam\na,2.bam\n"}, {}, "line 3: the sample a is duplicated.*line 2"),
        ({"input": "sample,reads\na,\n"}, {}, r"line 2 \(sample a\): the column reads is empty"),
        ({"input": "sample,reads\n,a.bam\n"}, {}, "line 2: the sample has no name"),
        ({"input": "sample,reads\n../a,a.bam\n"}, {}, "line 2: '../a': a name is used for files"),
        ({"input": f"sample,reads\n{'a' * 101},a.bam\n"}, {}, "longer than 100 bytes"),
        ({"input": "sample,reads\n"}, {}, "input.csv: has no rows"),
        ({"input": "sample,file\na,a.bam\n"}, {}, "no header line has the column reads"),
        ({"input": "sample,reads,regoins\na,a.bam,a.bed\n"}, {}, "regoins; did you mean regions"),
        ({"input": "sample,reads,depth\na,a.bam,deep\n"}, {}, r"line 2 \(sample a\), column depth: "),
        ({"input": "sample,reads\na,a.bam\n"}, {"burden": "-1"}, "--burden: .* 0"),
        (
            {"input": "sample,reads\na,a.bam\n"},
            {"shards": "0"},
            "--shards: expected an integer from 1 to 10000, found '0'",
        ),
        ({"cohorts": "cohort,vcf\na,a.vcf\n"}, {"k": "12"}, "--k: "),
        ({"cohorts": "cohort,vcf\na,a.vcf\n"}, {"prior": "bayes"}, "--prior: "),
        ({"cohorts": "cohort,vcf,types\na,a.vcf,C>C\n"}, {}, "column types: 'C>C' is not one of"),
        (
            {"cohorts": "cohort,vcf,joint\na,a.vcf,maybe\n"},
            {},
            "column joint: expected true or false, found 'maybe'",
        ),
        ({"cohorts": "cohort,vcf\na,\n"}, {}, "the column vcf is empty"),
    ],
)
def test_error_names_its_row(tmp_path, sheets, parameters, message):
    with pytest.raises(InputError, match=message):
        plan_sheets(tmp_path, sheets, **parameters)


def test_unknown_column_is_ignored_with_a_warning(tmp_path):
    plan = plan_sheets(tmp_path, {"input": "sample,reads,freezer\na,a.bam,2\n"})
    assert plan.warnings == ["input.csv: these columns are not used: freezer"]


def test_fit_has_one_task_per_mutation_type_unless_it_is_joint(tmp_path):
    sheet = 'cohort,vcf,types,joint\nall,a.vcf,,\ntwo,a.vcf,g>a A>G,no\none,a.vcf,"C>T,C>A",TRUE\n'
    rows = plan_sheets(tmp_path, {"cohorts": sheet}).rows
    assert [row.mutation_types for row in rows] == [
        ["A>C", "A>G", "A>T", "C>A", "C>G", "C>T"],
        ["A>G", "C>T"],
        ["C>A,C>T"],
    ]
    assert [get_arguments(row.steps["fit"]) for row in rows] == [[], [], ["--joint"]]


def test_only_cohorts_that_share_a_match_keep_their_spectrum(tmp_path):
    sheet = "cohort,vcf,match\na,a.vcf,x\nb,b.vcf,x\nc,c.vcf,y\nd,d.vcf,\ne,e.vcf,\n"
    rows = plan_sheets(tmp_path, {"cohorts": sheet}).rows
    assert [row.matched_cohorts for row in rows] == [["b"], ["a"], [], [], []]
    assert [get_arguments(row.steps["count"]) for row in rows] == [["--spectrum"]] * 2 + [[]] * 3


def test_rates_may_be_a_cohort_of_the_run_flat_or_a_file(tmp_path):
    sheets = {
        "input": "sample,reads,rates\na,a.bam,\nb,b.bam,flat\nc,c.bam,m.parquet\n",
        "cohorts": "cohort,vcf\nEUR,a.vcf\n",
    }
    _, row_a, row_b, row_c = plan_sheets(tmp_path, sheets, rates="EUR").rows
    assert [row.prior_cohort for row in (row_a, row_b, row_c)] == ["EUR", None, None]
    assert [get_arguments(row.steps["genotype"]) for row in (row_a, row_b, row_c)] == [
        [],
        ["--rates=flat"],
        [],
    ]
    assert ("--rates=", "/sheets/m.parquet") in get_files(row_c.steps["genotype"])


def test_each_labelled_sample_gets_its_own_rows_and_files(tmp_path):
    sheet = "sample,reads,pos\na,a.bam,1\nb,b.bam,2\na,,3\n"
    row_a, row_b = plan_sheets(tmp_path, {"labels": sheet}, epochs="3").rows
    assert (row_a.labels, row_a.line_numbers) == (
        [["sample", "reads", "pos"], ["a", "a.bam", "1"], ["a", "", "3"]],
        [2, 4],
    )
    assert get_files(row_b.steps["examples"]) == {
        ("--reads=", "/sheets/b.bam"),
        ("--fasta=", "/launch/ref.fa"),
    }
    assert (get_arguments(row_b.steps["train"]), get_files(row_b.steps["train"])) == (["--epochs=3"], set())


@pytest.mark.parametrize(
    ("init", "url_count"), [({}, 1), ({"init": "ImageNet"}, 1), ({"init": "scratch"}, 0)]
)
def test_imagenets_weights_are_staged_so_that_no_task_downloads_them(tmp_path, init, url_count):
    (row,) = plan_sheets(
        tmp_path, {"labels": "sample,reads\na,a.bam\n"}, architecture="resnet18", **init
    ).rows
    urls = [url for _, url in get_files(row.steps["train"])]
    assert urls == ["https://huggingface.co/timm/resnet18.tv_in1k/resolve/main/model.safetensors"] * url_count


def test_deepmosaics_input_txt_is_a_samplesheet(tmp_path):
    (row,) = plan_sheets(
        tmp_path, {"input": "#sample_name\tbam\tvcf\tdepth\tsex\ns1\ta.bam\ta.vcf\t200\tM\n"}
    ).rows
    assert get_arguments(row.steps["profile"]) == ["--sample=s1", "--sex=M", "--depth=200"]
    assert ("--candidates=", "/sheets/a.vcf") in get_files(row.steps["profile"])


def test_a_repeatable_option_takes_a_comma_list_or_a_glob(tmp_path):
    (row,) = plan_sheets(tmp_path, {"cohorts": 'cohort,vcf\na,"chr{1,2}.vcf"\n'}, exclude="x.bed, y.bed").rows
    assert [file_input.value for file_input in row.steps["count"].file_inputs] == [
        "ref.fa",
        "chr{1,2}.vcf",
        "x.bed",
        "y.bed",
    ]


@pytest.mark.parametrize(
    ("path", "sheet_directory", "expected"),
    [
        ("../a.bam", "/data/sheets", ["/data/a.bam", "/a.bam"]),
        ("/x/a.bam", "s3://bucket/run", ["/x/a.bam"]),
        ("~/a.bam", "/data", ["/home/me/a.bam"]),
        ("file:///x/a.bam", "/data", ["/x/a.bam"]),
        ("../a.bam", "s3://bucket/run/1", ["s3://bucket/run/a.bam", "/a.bam"]),
        ("https://host/a.bam?key=a//b", "/data", ["https://host/a.bam?key=a//b"]),
    ],
)
def test_a_path_is_relative_to_its_sheet_and_then_to_the_launch_directory(path, sheet_directory, expected):
    assert list_locations(path, [sheet_directory, "/launch"], "/home/me") == expected


def test_a_cram_prefers_its_own_index_format(tmp_path):
    rows = plan_sheets(tmp_path, {"input": "sample,reads\na,x.bam\nb,x.cram\n"}).rows
    bam_suffixes, cram_suffixes = (row.steps["scan"].file_inputs[0].index_suffixes["index"] for row in rows)
    assert bam_suffixes.index(".bai") < bam_suffixes.index(".crai")
    assert cram_suffixes.index(".crai") < cram_suffixes.index(".bai")


def test_resource_directory_supplies_the_files_that_no_option_does(tmp_path):
    sheet = "sample,reads,genes\na,a.bam,mine.gtf\n"
    (row,) = plan_sheets(tmp_path, {"input": sheet}, resources="s3://bucket/a,b/").rows
    assert get_arguments(row.steps["genotype"]) == []
    assert get_files(row.steps["genotype"]) == {
        ("--fasta=", "/launch/ref.fa"),
        ("--genes=", "/sheets/mine.gtf"),
        ("--population=", "s3://bucket/a,b/population.vcf.gz"),
        ("--repeats=", "s3://bucket/a,b/repeats.bed.gz"),
    }


def test_a_covariates_path_is_resolved_after_its_name(tmp_path):
    sheet = 'cohort,vcf,covariate\na,a.vcf,"timing=t.bw, islands = tracks/i.bed"\n'
    (row,) = plan_sheets(tmp_path, {"cohorts": sheet}).rows
    expected = {("--covariate=timing=", "/sheets/t.bw"), ("--covariate=islands=", "/sheets/tracks/i.bed")}
    assert expected < get_files(row.steps["count"])
    with pytest.raises(InputError, match="--covariate: expected NAME=FILE"):
        plan_sheets(tmp_path, {"cohorts": "cohort,vcf\na,a.vcf\n"}, covariate="t.bw")
