"""Build `segment_anything`'s model from Meta's or the transformers layout of its weights."""

import re
from pathlib import Path

import torch
from segment_anything import sam_model_registry
from segment_anything.modeling import Sam

from sos_ray.compute.tensors import IMAGENET_MEAN, IMAGENET_SPREAD, read_tensors
from sos_ray.errors import InputError
from sos_ray.proposals.sam.hiera import HieraEncoder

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


# Applied before those, for SAM 2.1. Its memory and its object score serve video alone.
_SAM2_RENAMES = (
    (r"^vision_encoder\.neck|^mask_decoder(?=\.conv_s)", "image_encoder"),
    (r"^no_memory_embedding", r"image_encoder.\g<0>"),
    (r"(blocks\.\d+\.mlp)\.proj_in", r"\1.fc1"),
    (r"(blocks\.\d+\.mlp)\.proj_out", r"\1.fc2"),
    (r"\.mlp\.proj_in", ".mlp.lin1"),
    (r"\.mlp\.proj_out", ".mlp.lin2"),
    (r"\.o_proj\.", ".out_proj."),
)


def _meta_key(key: str, first: tuple[tuple[str, str], ...] = ()) -> str:
    for pattern, replacement in first + _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def _sam(state: dict[str, torch.Tensor]) -> Sam:
    if "vision_encoder.pos_embed" in state:
        state = {_meta_key(key): value for key, value in state.items()}
    build = sam_model_registry[_ARCHITECTURES[state["image_encoder.pos_embed"].shape[-1]]]
    with torch.device("meta"):
        sam = build()
    sam.load_state_dict(state, assign=True)
    return sam


def _sam2(state: dict[str, torch.Tensor]) -> Sam:
    """On one image, SAM 2.1's decoder is SAM's, with one more token and a sigmoid on its scores."""
    state = {_meta_key(key, _SAM2_RENAMES): value for key, value in state.items()}
    for index, row in enumerate(state["prompt_encoder.point_embeddings.weight"]):
        state[f"prompt_encoder.point_embeddings.{index}.weight"] = row[None]
    tokens = [state[f"mask_decoder.{name}.weight"] for name in ("mask_tokens", "obj_score_token")]
    state["mask_decoder.mask_tokens.weight"] = torch.cat(tokens)
    with torch.device("meta"):
        sam = sam_model_registry["vit_b"]()
        sam.image_encoder = HieraEncoder(sum(key.endswith("attn.qkv.weight") for key in state))
        sam.mask_decoder.mask_tokens = torch.nn.Embedding(5, 256)
    sam.mask_decoder.iou_prediction_head.sigmoid_output = True
    sam.load_state_dict({key: state[key] for key in sam.state_dict()}, assign=True)
    return sam


def load_sam(path: Path) -> Sam:
    """Read a `.safetensors` or `.pth` file. The architecture is taken from the weights."""
    state = read_tensors(path)
    try:
        sam = _sam2(state) if "no_memory_embedding" in state else _sam(state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} holds neither SAM ViT-B, -L or -H, nor SAM 2.1") from error
    # These two buffers are in no checkpoint, so they would stay on the meta device.
    sam.pixel_mean = torch.tensor(IMAGENET_MEAN).view(3, 1, 1)
    sam.pixel_std = torch.tensor(IMAGENET_SPREAD).view(3, 1, 1)
    return sam.float().eval().requires_grad_(False)
