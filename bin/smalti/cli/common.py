"""The options, logging and error handling that the executables share."""

import atexit
import copy
import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from smalti import __version__
from smalti.core.errors import DiskFullError, InputError, SmaltiError
from smalti.core.temporary_files import DISK_FULL_ERRNOS, handle_termination_signals

_GARBAGE_COLLECTION_THRESHOLD = 500_000

Fasta = Annotated[Path, typer.Option(help="The reference: an indexed FASTA, plain or bgzipped.")]
Threads = Annotated[int, typer.Option(min=1, max=1024, help="Threads to use. Results do not depend on it.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the random number generator.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"smalti {__version__}")
        raise typer.Exit


def _check_repeated_options(command: Any, context: Any, arguments: list[str]) -> None:
    """Raise an InputError if `arguments` give different values to an option of `command` that takes one."""
    if isinstance(command, TyperGroup):
        if arguments and (subcommand := command.get_command(context, arguments[0])):
            _check_repeated_options(subcommand, context, arguments[1:])
        return
    # The parser keeps only the last value, so the arguments are parsed as if every option took a list.
    list_command = copy.copy(command)
    list_command.params = [
        copy.copy(option) for option in command.params if option.param_type_name == "option"
    ]
    single_value_options = [option for option in list_command.params if not option.multiple]
    for option in single_value_options:
        option.multiple = True
    lenient_context = typer.Context(list_command, resilient_parsing=True)
    values_by_name, _, _ = list_command.make_parser(lenient_context).parse_args(list(arguments))
    for option in single_value_options:
        values = list(dict.fromkeys(values_by_name.get(option.name, ())))
        if len(values) > 1:
            raise InputError(
                option.opts[0], f"takes one value, but is specified as {values[0]} and {values[1]}"
            )


class _StrictGroup(TyperGroup):
    """An executable's commands, none of which drops the earlier value of a repeated option."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        _check_repeated_options(self, ctx, args)
        return super().resolve_command(ctx, args)


def create_app(summary: str) -> typer.Typer:
    """Create an executable's Typer application, with `--version` and `--quiet`."""
    app = typer.Typer(
        cls=_StrictGroup,
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )

    @app.callback()
    def configure_logging(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
        quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
    ) -> None:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("smalti").setLevel(logging.WARNING if quiet else logging.INFO)

    return app


def _skip_final_garbage_collection() -> None:
    # torch's compiler reports as leaked whatever that collection would have freed.
    if "torch" not in sys.modules:
        gc.freeze()


def _exit_with_error(error: SmaltiError) -> None:
    print(f"error: {error}", file=sys.stderr)
    # A library's writer may fail again when it is finalized.
    sys.unraisablehook = lambda _: None
    sys.exit(error.exit_status)


def run_app(app: typer.Typer) -> None:
    """Run an executable. A `SmaltiError` ends it with one line and that error's exit status."""
    # `--threads` is the only source of parallelism; idle BLAS pools would waste a shared node's CPU.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Imports create many long-lived objects, and scanning them for cycles costs a tenth of a short run.
    gc.set_threshold(_GARBAGE_COLLECTION_THRESHOLD)
    atexit.register(_skip_final_garbage_collection)
    handle_termination_signals()
    try:
        app()
    except SmaltiError as error:
        _exit_with_error(error)
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        _exit_with_error(DiskFullError(error.filename or "a temporary file or the standard output", error))
