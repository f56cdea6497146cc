"""Atomic output files."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from smalti.core.errors import DiskFullError, InputError, Source
from smalti.core.ownership import check_ownership
from smalti.core.temporary_files import DISK_FULL_ERRNOS, create_temporary_directory, termination_lock

_INDEX_SUFFIXES = (".tbi", ".csi", ".bai")


def check_output_paths(output_paths: Iterable[Source], *inputs: Source | None) -> None:
    """Refuse to overwrite an input, or a file that another program wrote.

    Args:
        inputs: The command's input files; None stands for an option that was not specified.
    """
    paths = list(map(Path, output_paths))
    resolved_outputs = {path.resolve() for path in paths}
    for source in inputs:
        if source is not None and Path(source).resolve() in resolved_outputs:
            raise InputError(source, "is an input, and the result would replace it; specify another --out")
    check_ownership(paths)


@contextmanager
def write_atomically(output_path: Source) -> Iterator[Path]:
    """Yield a temporary path with the name of `output_path`, and rename it to that on success.

    Other files written to the temporary path's directory, such as an index, are moved with it. The
    indexes of a replaced file are removed.
    """
    output_path = Path(output_path)
    if output_path.is_dir():
        raise InputError(output_path, "is a directory; specify the file to write")
    with ExitStack() as cleanup:
        try:
            output_path.parent.mkdir(parents=True, exist_ok=True)
            directory = cleanup.enter_context(create_temporary_directory(output_path.parent, output_path))
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:
                raise DiskFullError(output_path, error) from error
            raise InputError(output_path, f"cannot be written: {error.strerror}") from error
        yield directory / output_path.name
        with termination_lock:
            for suffix in _INDEX_SUFFIXES:
                Path(f"{output_path}{suffix}").unlink(missing_ok=True)
            for written_path in sorted(directory.iterdir()):
                written_path.replace(output_path.parent / written_path.name)
