"""The stages. Each returns the summary that its command prints with `--json`."""

from typing import Any

Summary = dict[str, Any]
