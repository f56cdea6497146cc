"""Files that are read from a failing loopback server."""

import gzip
import itertools
import random

import numpy as np
import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.core.errors import InputError, NetworkError
from smalti.genome.reference import Reference
from smalti.io import remote
from smalti.io.vcf_reader import VcfReader
from smalti.io.vcf_writer import write_vcf
from tests.alignment.bams import build_random_bam, convert_to_cram
from tests.calling.calls import run_mosaic, write_sites
from tests.pipeline.server import DISCONNECTION, fail_periodically, serve_http, serve_s3

CONTIG_LENGTH = 100_000
FILE_NAMES = ["reads.bam", "reads.cram", "sites.vcf.gz", "sites.vcf"]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("remote")
    bam_path, fasta_path = build_random_bam(directory, 0, CONTIG_LENGTH, fragment_count=3000).write()
    convert_to_cram(
        bam_path, fasta_path, directory / "reads.cram", "--output-fmt-option", "seqs_per_slice=500"
    )
    rng = random.Random(0)
    records = [
        ("chr1", position, "A", "C", f"X={rng.getrandbits(256):x}")
        for position in range(0, CONTIG_LENGTH, 10)
    ]
    for name in ("sites.vcf.gz", "sites.vcf"):
        write_vcf(directory / name, {"chr1": CONTIG_LENGTH}, [], records)
    return directory


@pytest.fixture(autouse=True)
def _skip_retry_delays(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_RETRY_DELAY", 0)


@pytest.fixture(params=[serve_http, serve_s3])
def server(request, data_directory, monkeypatch):
    with request.param(data_directory) as server:
        for name, value in getattr(server, "environment", {}).items():
            monkeypatch.setenv(name, value)
        yield server


def read_content(source, data_directory):
    """Read a file by region, backwards, and a VCF also from start to end."""
    starts = (70_000, 0)
    if ".vcf" in source:
        reader = VcfReader(source)
        queries = [reader.read_region_chunks("chr1", start) for start in starts if source.endswith(".gz")]
        return b"".join(chunk.tobytes() for chunk in itertools.chain(*queries, reader.read_chunks()))
    alignments = Alignments(source, Reference(data_directory / "ref.fa"))
    return [
        batch.reads.records[["start", "end", "name"]].tolist()
        for start in starts
        for batch in alignments.read_batches("chr1", np.array([[start, CONTIG_LENGTH]]))
    ]


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("failure", [503, 429, DISCONNECTION])
def test_transient_failures_do_not_change_the_content(server, data_directory, name, failure):
    expected_content = read_content(str(data_directory / name), data_directory)
    server.choose_failure = fail_periodically(3, [failure])
    assert read_content(f"{server.url}/{name}", data_directory) == expected_content
    assert server.failure_count > 0


@pytest.mark.parametrize("name", FILE_NAMES)
def test_outage_from_any_request_on_is_a_network_error(server, data_directory, name):
    url = f"{server.url}/{name}"
    read_content(url, data_directory)
    for success_count in range(len(server.authorization_headers)):
        outcomes = itertools.chain([None] * success_count, itertools.repeat(503))
        server.choose_failure = lambda _name, outcomes=outcomes: next(outcomes)
        with pytest.raises(NetworkError, match=r"network failure: .*503.* in 10 attempts") as raised:
            read_content(url, data_directory)
        assert raised.value.exit_status == 75


def test_delays_grow_exponentially(data_directory, monkeypatch):
    delays = []
    monkeypatch.setattr(remote, "FIRST_RETRY_DELAY", 1)
    with serve_http(data_directory) as server:
        server.choose_failure = lambda _name: 500
        monkeypatch.setattr(remote.time, "sleep", delays.append)
        with pytest.raises(NetworkError):
            VcfReader(f"{server.url}/sites.vcf.gz")
    assert delays == pytest.approx([2**attempt for attempt in range(9)], rel=0.25)


@pytest.mark.parametrize(("status", "message"), [(404, "no such file"), (403, "permission denied")])
def test_missing_or_forbidden_file_is_not_retried(server, data_directory, status, message):
    server.choose_failure = lambda _name: status
    with pytest.raises(InputError, match=rf"reads\.bam: cannot be opened: {message}"):
        read_content(f"{server.url}/reads.bam", data_directory)
    assert server.failure_count == 1


def test_index_in_the_working_directory_is_not_used(server, data_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vcf(tmp_path / "sites.vcf.gz", {"other": 10}, [], [("other", 1, "A", "C", ".")])
    assert list(VcfReader(f"{server.url}/sites.vcf.gz").record_counts) == ["chr1"]


def test_server_without_range_requests_streams_a_vcf(data_directory):
    with serve_http(data_directory) as server:
        server.accepts_ranges = False
        chunks = VcfReader(f"{server.url}/sites.vcf.gz").read_chunks()
        content = b"".join(chunk.tobytes() for chunk in chunks)
        with pytest.raises(NetworkError, match="does not answer range requests"):
            read_content(f"{server.url}/reads.bam", data_directory)
    assert gzip.decompress((data_directory / "sites.vcf.gz").read_bytes()).endswith(content)
    assert content.count(b"\n") == CONTIG_LENGTH // 10


@pytest.mark.parametrize("name", ["reads.bam", "reads.cram"])
def test_spike_reads_with_retries_and_saves_no_index(server, data_directory, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pysam.FastaFile(data_directory / "ref.fa") as fasta_file:
        ref = fasta_file.fetch("chr1", 49_999, 50_000)
    sites = write_sites(tmp_path / "sites.vcf", [("chr1", 50_000, ref, "C" if ref == "A" else "A")])
    options = {"fasta": data_directory / "ref.fa", "sites": sites, "fractions": 0.4}
    run_mosaic("spike", data_directory / name, **options, out="expected/spiked.bam")
    server.choose_failure = fail_periodically(3)
    run_mosaic("spike", f"{server.url}/{name}", **options, out="actual/spiked.bam")
    assert pysam.view("actual/spiked.bam") == pysam.view("expected/spiked.bam")
    assert {path.name for path in tmp_path.iterdir()} == {"sites.vcf", "expected", "actual"}
