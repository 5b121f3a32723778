"""Turn a trace file into an HTML page, or into another viewer's format."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path

from pyneedle.cli import outputs
from pyneedle.memory import Trace, load_trace

_FORMATS = {
    "html": (Trace.report, ".html"),
    "chrome": (Trace.export_chrome, ".chrome.json"),
    "torch": (Trace.export_torch, ".pickle"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="what `pyneedle trace` or Trace.save wrote")
    parser.add_argument("-o", "--output", type=Path, help="default: beside the trace")
    parser.add_argument(
        "--format",
        choices=_FORMATS,
        default="html",
        help="a page (the default), Chrome trace JSON for Perfetto, or PyTorch's memory snapshot",
    )


def facts_of(trace: Trace) -> dict[str, object]:
    return {
        "peak_live_bytes": trace.peak_live_bytes,
        "peak_reserved_bytes": trace.peak_reserved_bytes,
        "events": trace.events,
        "dropped_events": trace.dropped_events,
        "findings": [dataclasses.asdict(finding) for finding in trace.findings()],
    }


def run(arguments: argparse.Namespace) -> int:
    trace = load_trace(arguments.file)
    write, suffix = _FORMATS[arguments.format]
    output = arguments.output or arguments.file.with_suffix(suffix)
    if output.exists() and output.samefile(arguments.file):
        raise ValueError(f"{output} is the trace itself: name another file with --output")
    write(trace, outputs.claim(output, outputs.REPORT))
    print(f"Wrote {output}")
    if arguments.json:
        print(json.dumps({"output": str(output), **facts_of(trace)}))
    return 0
