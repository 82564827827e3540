"""The `pc-gpu` command. A user's mistake ends it with one line on stderr."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from pc_gpu.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        from pc_gpu.cli.console import say, speaking
        from pc_gpu.diagnostics import CudaUnavailableError

        try:
            with _ending_like_ctrl_c(), speaking(quiet=getattr(arguments, "progress", None) is False):
                module, function = arguments.command
                getattr(import_module(f"{__name__}.{module}"), function)(arguments)
                sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
            return 1
        except (ValueError, OSError, MemoryError, CudaUnavailableError) as error:
            is_of_file = isinstance(error, OSError) and error.filename is not None
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and is_of_file else str(error)
            say(f"pc-gpu: error: {cause or 'out of memory'}")
            return 1
    except KeyboardInterrupt:
        print("pc-gpu: interrupted", file=sys.stderr)
        return 130
    return 0


@contextmanager
def _ending_like_ctrl_c() -> Iterator[None]:
    """Slurm sends SIGTERM at a job's time limit, and the checkpoint should then be brought up to date."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
