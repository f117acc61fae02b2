"""The `label` settings as dotted keys, such as `prior.floor`, and their short names."""

from collections.abc import Mapping
from typing import Any

SAM_NAMES = {
    "vit-b": "facebook/sam-vit-base",
    "vit-l": "facebook/sam-vit-large",
    "vit-h": "facebook/sam-vit-huge",
    "sam2-tiny": "facebook/sam2.1-hiera-tiny",
}

SHORT_KEYS = {
    "sam": "sam.weights",
    "embeddings": "sam.embeddings",
    "embeddings_gb": "sam.embeddings_gb",
    "prior": "prior.name",
    "prior_source": "prior.source",
    "prior_known": "prior.known",
    "prior_floor": "prior.floor",
    "prior_from_minimum": "prior.from_minimum",
    "prompts": "prior.prompts",
    "prompt_spacing": "prior.spacing",
    "grid_side": "prior.grid_side",
    "dino": "backbones.dino",
    "dinov2": "backbones.dinov2",
    "cam": "backbones.cam",
    "dino_size": "backbones.dino_size",
    "ranking": "ranking.enabled",
    "later_prompts": "ranking.later_prompts",
    "adaptive_search": "ranking.adaptive_search",
    "min_score": "selection.min_score",
    "min_stability": "selection.min_stability",
    "max_overlap": "selection.max_overlap",
    "model": "bottom_up.model",
    "refine": "bottom_up.refine",
}
_SHORT_NAMES = {key: short for short, key in SHORT_KEYS.items()}


def short_name(key: str) -> str:
    return _SHORT_NAMES.get(key, key)


def dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """From any mix of nested, dotted and short keys. Of two spellings, the later one holds."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat[SHORT_KEYS.get(key, str(key))] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `dotted`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        component, dot, name = key.partition(".")
        if dot and isinstance(part := tree.setdefault(component, {}), dict):
            part[name] = value
        else:
            tree[key] = value
    return tree
