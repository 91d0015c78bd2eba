"""The `ukbench` command, and how errors become messages and exit statuses."""

import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from ..core.errors import RowError, UsageError
from ..results.rows import FAILURES
from .commands import COMMANDS
from .printing import INTERRUPTED, progress


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ukbench", prog_name="ukbench")
def cli() -> None:
    """Compile workloads with and without ukernels, check them, and time them on IREE."""


for _command in COMMANDS:
    cli.add_command(_command)


def main(
    arguments: Sequence[str] | None = None, defaults: dict[str, Any] | None = None
) -> NoReturn:
    """`defaults` holds other default options for each command, as click's default_map does."""
    run_command(cli, "ukbench", arguments, defaults)


def run_command(
    command: click.Command,
    name: str,
    arguments: Sequence[str] | None,
    defaults: dict[str, Any] | None,
) -> NoReturn:
    # A CI runner cancels a job with SIGTERM, which should keep its rows as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        status = command.main(arguments, name, standalone_mode=False, default_map=defaults)
        sys.exit(status or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
    except RowError as error:
        progress(f"ukbench: {error.status}: {error}")
        sys.exit(1 if error.status in FAILURES else 2)
    except UsageError as error:
        progress(f"ukbench: {error}")
        sys.exit(2)
    except OSError as error:
        progress(f"ukbench: {f'{error.filename}: {error.strerror}' if error.filename else error}")
        sys.exit(2)
