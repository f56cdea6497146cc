"""Install one version of Nextflow from the Maven artifacts that its makers publish.

usage: fetch_nextflow.py VERSION DIRECTORY

DIRECTORY receives the jars and a `nextflow` launcher, which run on Java 25.
"""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
from jgo.maven import MavenContext
from jgo.util import http
from requests.adapters import HTTPAdapter, Retry

# The Groovy that Nextflow before 25.10 depends on cannot read Java 25's class files.
GROOVY_ARTIFACTS = [
    f"org.apache.groovy:groovy{suffix}:4.0.33"
    for suffix in ("", "-json", "-nio", "-templates", "-xml", "-yaml")
]
# The nf-lang that 25.04.4 depends on was never published, nor was its lib-trace, which only plugins use.
EXTRA_ARTIFACTS = {"25.04.4": ["io.nextflow:nf-lang:25.04.0"]}
UNPUBLISHED_PROJECT = ("io.seqera", "lib-trace")
DOWNLOAD_THREADS = 8
# Eight retries with exponential backoff outlast an outage of two minutes.
RETRY_POLICY = Retry(total=8, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504))


def configure_downloads() -> None:
    """Make jgo reuse its connections and retry failed requests.

    jgo resolves the host name again for every file, and when the request for a POM fails it omits that
    artifact's dependencies without an error. It has no setting for either, so its `requests` is replaced.
    """
    session = requests.Session()
    session.mount("https://", HTTPAdapter(max_retries=RETRY_POLICY))
    http.requests = session  # type: ignore[attr-defined, assignment]


def install_nextflow(version: str, directory: Path) -> None:
    """Replace the contents of `directory` with the jars and the launcher of Nextflow `version`."""
    shutil.rmtree(directory, ignore_errors=True)
    library_directory = directory / "lib"
    library_directory.mkdir(parents=True)
    artifacts = [f"io.nextflow:nextflow:{version}", *GROOVY_ARTIFACTS, *EXTRA_ARTIFACTS.get(version, [])]
    with tempfile.TemporaryDirectory() as cache_directory:
        maven = MavenContext(repo_cache=Path(cache_directory), timeout=120)
        exclusions = [maven.project(*UNPUBLISHED_PROJECT)]
        direct, transitive = maven.resolver.resolve(
            [maven.create_dependency(artifact, exclusions=exclusions) for artifact in artifacts]
        )
        dependencies = [*direct, *(jar for jar in transitive if jar.scope in ("compile", "runtime"))]
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as pool:
            for jar_path in pool.map(lambda dependency: dependency.artifact.resolve(), dependencies):
                shutil.copy(jar_path, library_directory)
    # Copied last, so that an interrupted download leaves no launcher and make runs this again.
    shutil.copy(Path(__file__).with_name("nextflow"), directory)


if __name__ == "__main__":
    configure_downloads()
    install_nextflow(sys.argv[1], Path(sys.argv[2]))
