"""A way of labeling, with all that its settings name pinned down."""

import hashlib
from dataclasses import dataclass

from sos_ray.config import LabelSettings
from sos_ray.formats import annotations, jsonio, pool, weights
from sos_ray.formats.examples import Examples
from sos_ray.storage import Location
from sos_ray.store import model as model_folder
from sos_ray.store.manifest import FORMAT_VERSION, Manifest, in_use

_DINOV2 = "backbones.dinov2"
_PRETRAINED = ("sam.weights", "backbones.dino", _DINOV2, "backbones.cam")


@dataclass(frozen=True)
class Recipe:
    settings: LabelSettings  # its paths hold in any process
    manifest: Manifest
    pretrained: dict[str, str]  # the SHA-256 of each of the pretrained weights needed, by setting
    examples: Examples | None = None  # those of the settings, once they are found in the pool

    @staticmethod
    def of(settings: LabelSettings) -> "Recipe":
        values = settings.values()
        used = in_use(values)
        looks = settings.appearance or settings.examples
        needed = [key for key in _PRETRAINED if key in used or (key == _DINOV2 and looks)]
        pretrained = {key: weights.identity(values[key]) for key in needed}
        paths = {key: weights.absolute(values[key]) for key in needed}
        for key in ("sam.embeddings", "bottom_up.model", "prior.source"):
            if values[key]:
                paths[key] = str(Location.of(values[key]))
        digests = {key: digest for key, digest in pretrained.items() if key in used}
        if model := settings.bottom_up.model:
            digests["bottom_up.model"] = _model_digest(model, "bottom-up")
        if source := used.get("prior.source"):
            digests["prior.source"] = _source_digest(source, settings.prior.name)
        sam2 = "sam.weights" in used and weights.is_sam2(settings.sam.weights)
        manifest = Manifest(FORMAT_VERSION, settings.recipe(), digests, sam2)
        return Recipe(settings.changed(paths), manifest, pretrained)

    @property
    def appearance_model(self) -> str | None:
        """Vectors can be compared only where this is equal. None where none are wanted."""
        if not self.settings.appearance:
            return None
        return jsonio.fingerprint(self.pretrained[_DINOV2], self.settings.backbones.dino_size)[:8]

    def fetch(self, vectors_alone: bool = False) -> None:
        for key in [_DINOV2] if vectors_alone else self.pretrained:
            weights.fetch(self.settings.values()[key], self.pretrained[key])


def _model_digest(model: str, preset: str) -> str:
    file = model_folder.weights_file(model)
    return model_folder.describe(file, preset).summary["worker_digests"][0]


def _source_digest(source: str, prior: str) -> str:
    if prior == "unet":
        return _model_digest(source, "unet")
    if prior in ("maps", "deepgaze"):
        return str(pool.image_folder(source))
    if prior == "contour":
        return hashlib.sha256(Location.of(source).read_input()).hexdigest()
    return annotations.digest(source)
