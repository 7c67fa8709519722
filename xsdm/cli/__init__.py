"""The command line. It forwards its arguments: defaults and guards are the library's."""

import gc
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager

from xsdm.cli.parser import make_parser
from xsdm.common.messages import SDMWarning, command_line_text, require


def _scheduler(name: str) -> AbstractContextManager[object]:
    if name in ("threads", "synchronous"):
        import dask.threaded

        # By name, dask would import distributed to look for a client, which takes a second.
        return dask.config.set(scheduler=dask.threaded.get if name == "threads" else name)
    if name == "distributed":
        return require("distributed", "distributed").Client(dashboard_address="127.0.0.1:0")
    if ":" not in name:
        raise ValueError(
            f"--scheduler must be threads, synchronous, distributed or an address, not {name!r}."
        )
    return require("distributed", "distributed").Client(name)


def _dispatch(args: Namespace) -> None:
    """Imports come late, so that ``--help`` is quick."""
    if args.command == "predict":
        from xsdm.cli.predict import predict_files

        predict_files(args)
    else:
        from xsdm.cli import run

        (run.demo if args.command == "demo" else run.run_files)(args)


def _show_note(message: Warning | str, *where: object, **more: object) -> None:
    print(f"Note: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), _scheduler(args.scheduler):
            warnings.simplefilter("default", SDMWarning)
            warnings.showwarning = _show_note
            _dispatch(args)
    except (ValueError, OSError, ImportError) as error:
        print(f"xsdm: error: {command_line_text(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def program() -> int:
    """The process's entry. Imports make a million objects that never die, so collect rarely."""
    gc.set_threshold(20_000)
    try:
        return main()
    finally:
        gc.freeze()  # Spares the last collection, at exit.
