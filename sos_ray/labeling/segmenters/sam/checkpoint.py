"""Build `segment_anything`'s model from Meta's or the transformers layout of its weights."""

import re
from pathlib import Path

import torch
from segment_anything import sam_model_registry
from segment_anything.modeling import Sam

from sos_ray.errors import InputError
from sos_ray.formats.tensors import read_tensors

_ARCHITECTURES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}

# Applied in order, to turn a transformers key into Meta's.
_RENAMES = (
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"layer_norm_final_attn", "norm_final_attn"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"(iou_prediction_head|mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in\.", ".layers.0."),
    (r"\.proj_out\.", ".layers.2."),
    (
        r".*shared_(image_)?embedding\.positional_embedding",
        "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    ),
)


def _meta_key(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def load_sam(path: Path) -> Sam:
    """Read a `.safetensors` or `.pth` file. The encoder's size is taken from the weights."""
    state = read_tensors(path)
    if "vision_encoder.pos_embed" in state:
        state = {_meta_key(key): value for key, value in state.items()}
    try:
        build = sam_model_registry[_ARCHITECTURES[state["image_encoder.pos_embed"].shape[-1]]]
        with torch.device("meta"):
            sam = build()
        sam.load_state_dict(state, assign=True)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} does not hold the weights of SAM ViT-B, -L or -H") from error
    # These two buffers are in no checkpoint, so they would stay on the meta device.
    sam.pixel_mean = torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1)
    sam.pixel_std = torch.tensor([58.395, 57.12, 57.375]).view(3, 1, 1)
    return sam.float().eval().requires_grad_(False)
