"""Settings from a YAML file and from `KEY=VALUE` texts."""

from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sos_ray.config import Settings, keys
from sos_ray.errors import InputError
from sos_ray.storage import Location, Place


def _yaml(text: bytes | str, source: object) -> Any:
    """YAML 1.2, in which `1e-4` is a number, `no` is text and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be read") from None
    except (YAMLError, ValueError, TypeError) as error:
        # The error's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or getattr(
            error, "reason", "a value cannot be read"
        )
        raise InputError(f"{source}{line} is not valid YAML: {cause}") from None


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    section = path[0]
    if len(path) > 1:
        value = {".".join(path[1:]): value}
    if section == "label" and isinstance(value, dict):
        value = keys.dotted(value)  # so that one spelling of a key overrides another
    if isinstance(value, dict) and isinstance(tree.get(section), dict):
        tree[section] |= value
    else:
        tree[section] = value


def flattened(values: dict[str, Any]) -> dict[str, Any]:
    """With `{"label": {"sam": x}}` as `{"label.sam.weights": x}`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        _put(tree, str(key).split("."), value)
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
    return flat


def load(
    file: Place | None,
    changes: Iterable[str] = (),
    stage: str | None = None,
    values: dict[str, Any] | None = None,
) -> Settings:
    """The file's settings, then `changes`, then `values`. A bare key belongs to `stage`."""
    written = _yaml(Location.of(file).read_input(), Location.of(file)) if file else None
    if not isinstance(written, dict | None):
        raise InputError(f"{file} must hold keys and values, such as `label: {{sam: vit-b}}`")
    pairs = list((written or {}).items())
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, but {key.split(':')[0]!r} has no value")
        # Only collections and null need parsing: each setting reads its own type from text.
        structured = text.strip().startswith(("[", "{")) or text.strip() == "null"
        pairs.append((key.strip(), _yaml(text, f"--set {key}") if structured else text.strip()))

    tree: dict[str, Any] = {}
    for key, value in [*pairs, *(values or {}).items()]:
        path = str(key).split(".")
        if len(path) == 1 and path[0] in Settings.model_fields and value is None:
            continue  # a section with all of its lines commented out
        if stage and (len(path) == 1 or stage == "label") and path[0] not in Settings.model_fields:
            path.insert(0, stage)
        _put(tree, path, value)
    return Settings.of(tree)
