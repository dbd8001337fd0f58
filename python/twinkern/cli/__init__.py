"""The twinkern command."""

import gc
import signal
import sys
from typing import NoReturn

import typer

from .. import DeviceError, NotConvergedError
from . import demo, entropy, gemv, machine, nbody, planets, poisson, rows, texture
from .cluster import abort_ranks_at_exit
from .running import DifferenceError, command

app = typer.Typer(
    help="Five numerical jobs, with the same bits on CPU and GPU. Start with: twinkern demo",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    demo.demo,
    machine.info,
    machine.verify,
    entropy.entropy,
    texture.glcm,
    rows.reduce,
    rows.detrend,
    gemv.gemv,
    gemv.dot,
    poisson.poisson,
    nbody.nbody,
    planets.sample,
    planets.stability,
    nbody.model,
):
    app.command()(command(_command))
# Collecting among the modules loaded so far would take a good part of a short command's time.
gc.freeze()

_EXIT_CODES: dict[type[BaseException], int] = {
    ValueError: 2,
    TypeError: 2,
    OSError: 2,
    ModuleNotFoundError: 2,
    NotConvergedError: 3,
    DifferenceError: 4,
    DeviceError: 5,
    MemoryError: 5,
}


def _stop(message: str, code: int) -> NoReturn:
    print("twinkern:", " ".join(message.split()), file=sys.stderr)
    abort_ranks_at_exit(code)
    sys.exit(code)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Every failure that is not a fault of twinkern's own is one line on stderr and an exit code."""
    # What a batch system sends before it kills: this way checkpoints are written and drafts removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(
            app(
                (sys.argv[1:] if arguments is None else arguments) or ["--help"],
                "twinkern",
                standalone_mode=False,
            )
        )
    except tuple(_EXIT_CODES) as error:
        _stop(
            str(error) or "out of memory",
            next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)),
        )
    except Exception as error:
        # Typer does not export the class of its usage errors.
        if hasattr(error, "format_message"):
            _stop(f"{error.format_message()} See --help.", 2)
        raise
