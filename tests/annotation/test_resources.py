import gzip
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from smalti.annotation.annotator import AnnotationPaths, Annotator
from smalti.annotation.resources.directory import FILE_NAMES
from smalti.annotation.resources.preparation import prepare_resources
from smalti.cli.mosaic import app
from smalti.core.errors import InputError, NetworkError
from smalti.genome.reference import Reference
from smalti.io import remote
from tests.annotation.mirror import write_mirror
from tests.pipeline.server import DISCONNECTION, fail_periodically, serve_http
from tests.support import write_fasta

GTF = 'chr1\tx\tCDS\t11\t19\t.\t+\t0\tgene_id "g"; transcript_id "t"; gene_name "ONE";\n'
REPEATS = [
    ("chr1", 0, 5, "Simple_repeat"),
    ("chr1", 5, 30, "SINE"),
    ("chr1", 30, 35, "Satellite"),
    ("chr1_KN196472v1_fix", 0, 5, "Satellite"),
]


def write_small_mirror(directory, assembly="GRCh38"):
    population = [("chr1", 12, "A", "C", "AF=0.25")]
    return write_mirror(directory, {"chr1": 50}, GTF, REPEATS, population, assembly)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_RETRY_DELAY", 0)
    paths = write_small_mirror(tmp_path / "mirror")
    with serve_http(tmp_path / "mirror") as server:
        server.paths = paths
        yield server


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


@pytest.mark.parametrize("assembly", ["GRCh38", "GRCh37"])
def test_command_prepares_resources_that_annotate(tmp_path, monkeypatch, assembly):
    monkeypatch.setattr(remote, "FIRST_RETRY_DELAY", 0)
    write_small_mirror(tmp_path / "mirror", assembly)
    directory = tmp_path / "out"
    with serve_http(tmp_path / "mirror") as server:
        server.choose_failure = fail_periodically(2)
        arguments = ["resources", assembly.lower(), "--out", str(directory), "--mirror", server.url]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert server.failure_count >= 4
    expected_names = {*FILE_NAMES.values(), "population.vcf.gz.tbi", "manifest.json"}
    assert {path.name for path in directory.iterdir()} == expected_names
    assert read_manifest(directory)["assembly"] == assembly
    assert read_manifest(directory)["resources"]["genes"]["version"].startswith("GENCODE v")
    assert gzip.decompress((directory / "repeats.bed.gz").read_bytes()) == b"chr1\t0\t5\nchr1\t30\t35\n"

    reference = Reference(write_fasta(tmp_path / "ref.fa", {"1": "A" * 50}))
    annotator = Annotator(AnnotationPaths().fill_from_directory(directory), reference)
    assert annotator.subtract_masks("1", np.array([[0, 50]])).tolist() == [[5, 30], [35, 50]]
    assert list(annotator.genes.annotate_positions("1", np.array([12]))[0]) == ["ONE"]


def test_options_take_precedence_over_the_directory(tmp_path, mirror):
    prepare_resources("GRCh38", tmp_path, {}, mirror.url)
    paths = AnnotationPaths(repeats=["mine.bed"], genes="mine.gtf").fill_from_directory(tmp_path)
    assert (paths.repeats, paths.genes) == (["mine.bed"], "mine.gtf")
    assert paths.segdups is None  # which leaves the bundled mask in use
    assert paths.population == [tmp_path / "population.vcf.gz"]


def test_interrupted_download_resumes_without_repeating_bytes(tmp_path, mirror):
    population_path = mirror.paths["population"]
    failures = iter([DISCONNECTION])
    mirror.choose_failure = lambda name: next(failures, 503) if name == population_path.name else None
    with pytest.raises(NetworkError, match=r"HTTP 503 .* run the command again"):
        prepare_resources("GRCh38", tmp_path / "out", {}, mirror.url)
    with pytest.raises(InputError, match=r"incomplete: population\.vcf\.gz is missing"):
        AnnotationPaths().fill_from_directory(tmp_path / "out")
    mirror.choose_failure = lambda _name: None
    prepare_resources("GRCh38", tmp_path / "out", {}, mirror.url)
    for path in mirror.paths.values():
        assert mirror.bytes_sent[path.name] == path.stat().st_size
    assert (tmp_path / "out/population.vcf.gz").read_bytes() == population_path.read_bytes()


@pytest.mark.parametrize("accepts_ranges", [True, False])
def test_partial_download_of_another_version_is_replaced(tmp_path, mirror, accepts_ranges):
    mirror.accepts_ranges = accepts_ranges
    download_directory = tmp_path / "out/.smalti-downloads"
    download_directory.mkdir(parents=True)
    (download_directory / mirror.paths["repeats"].name).write_bytes(gzip.compress(b"other text")[:20])
    prepare_resources("GRCh38", tmp_path / "out", {}, mirror.url)
    assert gzip.decompress((tmp_path / "out/repeats.bed.gz").read_bytes()) == b"chr1\t0\t5\nchr1\t30\t35\n"


def test_only_a_changed_file_is_prepared_again(tmp_path, mirror):
    prepare_resources("GRCh38", tmp_path, {}, mirror.url)
    expected_manifest = read_manifest(tmp_path)
    (tmp_path / "repeats.bed.gz").write_text("changed")
    mirror.bytes_sent.clear()
    prepare_resources("GRCh38", tmp_path, {}, mirror.url)
    assert list(mirror.bytes_sent) == [mirror.paths["repeats"].name]
    assert (
        read_manifest(tmp_path)["resources"]["repeats"]["sha256"]
        == expected_manifest["resources"]["repeats"]["sha256"]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("genes", gzip.compress(b"other"), "corrupt: MD5 mismatch"),
        ("repeats", gzip.compress(b"text" * 100)[:-9], "corrupt: invalid gzip data"),
        ("repeats", b"<html>Sign in</html>", "corrupt: invalid gzip data"),
        ("population", None, "cannot be downloaded: HTTP 404"),
    ],
)
def test_invalid_download_is_an_error(tmp_path, mirror, name, content, message):
    mirror.paths[name].unlink()
    if content:
        mirror.paths[name].write_bytes(content)
    with pytest.raises(InputError, match=f"{mirror.paths[name].name}: .*{message}"):
        prepare_resources("GRCh38", tmp_path / "out", {}, mirror.url)
    assert not (tmp_path / "out" / FILE_NAMES[name]).exists()


def test_local_files_are_not_downloaded(tmp_path, mirror):
    (tmp_path / "mine.bed").write_text("chr1\t1\t2\n")
    local_paths = mirror.paths | {"repeats": tmp_path / "mine.bed"}
    prepare_resources("GRCh38", tmp_path / "out", local_paths, mirror.url)
    assert not mirror.bytes_sent
    assert read_manifest(tmp_path / "out")["resources"]["repeats"]["source"] == str(tmp_path / "mine.bed")
    assert gzip.decompress((tmp_path / "out/repeats.bed.gz").read_bytes()) == b"chr1\t1\t2\n"


def test_other_files_and_other_assemblies_are_not_replaced(tmp_path, mirror):
    (tmp_path / "repeats.bed.gz").write_text("mine")
    with pytest.raises(InputError, match=r"repeats\.bed\.gz: exists, and is not a Smalti output"):
        prepare_resources("GRCh38", tmp_path, {}, mirror.url)
    prepare_resources("GRCh38", tmp_path / "out", {}, mirror.url)
    with pytest.raises(InputError, match="holds resources for GRCh38"):
        prepare_resources("GRCh37", tmp_path / "out", {}, mirror.url)
