"""Run a script, print where its device memory went, and write the trace."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import traceback
import types
from pathlib import Path

from pyneedle import memory
from pyneedle.cli import options, outputs
from pyneedle.cli.report import facts_of
from pyneedle.memory.tracer import MAX_EVENTS
from pyneedle.runtime import launcher


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, help="default: SCRIPT.trace.json, here")
    parser.add_argument("--device", help="the device to trace; default: the default one")
    parser.add_argument(
        "--limit", type=options.size, metavar="SIZE", help="a memory limit, such as 32MiB"
    )
    parser.add_argument("--max-events", type=int, default=MAX_EVENTS, metavar="N")
    parser.add_argument(
        "command_line", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS]", help="as for python"
    )


def _run_script(source: bytes, script: Path, arguments: list[str]) -> None:
    """As `python script` does. Unlike runpy, it leaves the globals in place to be examined."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script.absolute())
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))


def _status_after(error: BaseException) -> int:
    """Say what Python would say if the script ended like this."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    return 130 if isinstance(error, KeyboardInterrupt) else 1


def _output_for(named: Path | None, script: Path) -> Path:
    """Absolute, since the script may change directory; and checked before a long run is lost."""
    output = named or Path(f"{script.stem}.trace.json")
    if launcher.started_several() and (rank := launcher.rank()):
        output = output.with_stem(f"{output.stem}.rank{rank}")
    if output.exists() and output.samefile(script):
        raise ValueError(f"the trace would overwrite the script {script}")
    return outputs.claim(output, outputs.TRACE)


def run(arguments: argparse.Namespace) -> int:
    words = arguments.command_line
    words = words[1:] if words[:1] == ["--"] else words  # argparse leaves it in a remainder
    if not words:
        raise ValueError("name the script to run: pyneedle trace SCRIPT [ARGS]")
    script = Path(words[0])
    source = script.read_bytes()
    output = _output_for(arguments.output, script)
    recorded = memory.trace(arguments.device, max_events=arguments.max_events, watch=True)
    status, has_failed = 0, False
    with contextlib.ExitStack() as limits:
        if arguments.limit is not None:
            limits.enter_context(memory.limit(arguments.limit, arguments.device))
        recorded.__enter__()
        try:
            _run_script(source, script, words[1:])
        except BaseException as error:
            status, has_failed = _status_after(error), not isinstance(error, SystemExit)
            recorded.__exit__(type(error), error, error.__traceback__)
        else:
            recorded.__exit__(None, None, None)
    recorded.save(output)
    print(f"\n{recorded.summary()}\n\nWrote {output}. `pyneedle report` makes a page of it.")
    if arguments.json:
        print(json.dumps({"trace": str(output), "exit_status": status, **facts_of(recorded)}))
    if has_failed and launcher.started_several():
        launcher.end_job()
    return status
