"""A detector as one ONNX file. See docs/training.md for its inputs and outputs."""

import io
import json
import warnings

import onnx
import torch

from sos_ray.errors import InputError
from sos_ray.models.mmdet.graph import Detections, Graph
from sos_ray.models.mmdet.inference import Stored, scale_of
from sos_ray.models.mmdet.small.graph import SmallGraph
from sos_ray.models.mmdet.stock_graph import StockGraph

_OPSET = 18  # the first with a smoothing Resize


def _graph(stored: Stored) -> Graph:
    steps = [step["type"] for step in stored.test_pipeline if step["type"] != "PackDetInputs"]
    is_plain = steps == ["Resize"] and stored.test_pipeline[0].get("keep_ratio")
    for kind in (SmallGraph, StockGraph):
        if is_plain and kind.fits(stored.network):
            return kind(stored.network, scale_of(stored.test_pipeline))
    raise InputError("ONNX export takes a plain Mask R-CNN, and this model's config is another")


def onnx_file(stored: Stored) -> bytes:
    graph, file = _graph(stored).eval().requires_grad_(False), io.BytesIO()
    image = torch.randint(256, (96, 160, 3), generator=torch.Generator().manual_seed(0)).byte()
    sides = {"image": {0: "height", 1: "width"}}
    # torch's newer exporter takes ten times as long. This one warns of its age, and of each check
    # of a shape in the libraries' layers.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph,
            (image,),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(Detections._fields),
            dynamic_axes=sides | {name: {0: "objects"} for name in Detections._fields},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    names = [each.name for each in stored.classes] or ["object"]
    onnx.helper.set_model_props(model, {"classes": json.dumps(names)})
    return model.SerializeToString()
