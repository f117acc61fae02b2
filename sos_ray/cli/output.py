"""Running a stage for the command line: its logs, its summary and its exit code."""

import json
import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import typer

from sos_ray.errors import InputError

_FAILURES_SHOWN = 50


def execute(
    stage: Callable[[], dict[str, Any]], as_json: bool, failures_count: bool = True
) -> None:
    log = logging.getLogger("sos_ray")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            summary = stage()
    except (InputError, OSError) as error:
        print(f"sos-ray: {_printable(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    print(json.dumps(summary) if as_json else "\n".join(_lines(summary)))
    failures = summary.get("failures") or {}
    for name, cause in list(failures.items())[:_FAILURES_SHOWN]:
        print(_printable(f"failed: {name}: {cause}"), file=sys.stderr)
    if len(failures) > _FAILURES_SHOWN:
        print(f"and {len(failures) - _FAILURES_SHOWN} more: --json lists all", file=sys.stderr)
    if failures and failures_count:
        raise typer.Exit(3)


def _printable(text: object) -> str:
    """A file's name must not be able to steer the terminal, or forge a line of the log."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _lines(summary: dict[str, Any], indent: str = "") -> list[str]:
    shown = {k: v for k, v in summary.items() if k != "failures" and v is not None and v != {}}
    width = max(map(len, shown), default=0)
    lines = []
    for key, value in shown.items():
        if isinstance(value, dict):
            lines += [indent + key, *_lines(value, indent + "  ")]
        else:
            text = f"{value:.4g}" if isinstance(value, float) and value < 1000 else value
            lines.append(_printable(f"{indent}{key:{width}}  {text}"))
    return lines
