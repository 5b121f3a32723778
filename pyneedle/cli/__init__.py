"""The `pyneedle` command. Each subcommand is a module with `configure` and `run`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from pyneedle.cli import check, devices, report, trace, train
from pyneedle.errors import DeviceError, DistributedError, OutOfMemoryError
from pyneedle.memory.trace.findings import printable
from pyneedle.runtime import launcher

_COMMANDS = {"devices": devices, "check": check, "train": train, "trace": trace, "report": report}

_USERS_ERRORS = ValueError, OSError, ImportError, DeviceError, DistributedError, OutOfMemoryError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyneedle")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--json", action="store_true", help="end with one line of JSON")
        module.configure(command)
    arguments = parser.parse_args(argv)
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
    except _USERS_ERRORS as error:
        sys.stderr.write(f"pyneedle {arguments.command}: {printable(str(error))}\n")
        if launcher.started_several():
            launcher.end_job()
        return 1
    except KeyboardInterrupt:
        return 130
    return status
