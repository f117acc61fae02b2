"""Running a stage for the command line: its logs, its summary and its exit code."""

import atexit
import gc
import json
import logging
import signal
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
    atexit.register(gc.freeze)  # searching for garbage at the exit would take 0.3 s
    log = logging.getLogger("sos_ray")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    on_sigterm = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with redirect_stdout(sys.stderr):  # whatever a library prints is not the result
            summary = stage()
    except (InputError, OSError) as error:
        print(f"sos-ray: {_printable(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as stop:
        print("sos-ray: stopped. What was done is kept: run it again to go on", file=sys.stderr)
        raise typer.Exit(128 + (stop.args[0] if stop.args else signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        log.handlers, log.propagate = before
    print(json.dumps(summary) if as_json else "\n".join(_lines(summary)))
    failures = summary.get("failures") or {}
    for name, cause in list(failures.items())[:_FAILURES_SHOWN]:
        print(_printable(f"failed: {name}: {cause}"), file=sys.stderr)
    if len(failures) > _FAILURES_SHOWN:
        print(f"and {len(failures) - _FAILURES_SHOWN} more: --json lists all", file=sys.stderr)
    if failures and failures_count:
        raise typer.Exit(3)


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def _printable(text: object) -> str:
    """A file's name must not be able to steer the terminal, or forge a line of the log."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def _lines(summary: dict[str, Any], indent: str = "") -> list[str]:
    shown = {k: v for k, v in summary.items() if k != "failures" and v not in (None, {}, [])}
    width = max(map(len, shown), default=0)
    lines = []
    for key, value in shown.items():
        if key == "classes" and isinstance(value, dict):
            lines += [indent + row for row in _table(key, value)]
        elif isinstance(value, dict):
            lines += [indent + key, *_lines(value, indent + "  ")]
        else:
            lines.append(f"{indent}{key:{width}}  {_text(value)}")
    return [*map(_printable, lines)]


def _table(title: str, rows: dict[str, dict[str, Any]]) -> list[str]:
    cells = [[title, *next(iter(rows.values()))]]
    cells += [[f"  {name}", *map(_text, row.values())] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float) and value < 1000:
        return f"{value:.4g}"
    return "?" if value is None else str(value)
