import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from skimage import data
from torch.nn import functional as F

from sos_ray.compute.tensors import load_into, standardised
from sos_ray.config import LabelSettings
from sos_ray.config.label import PRIOR_DEFAULTS
from sos_ray.errors import ImageError
from sos_ray.proposals.priors import PRIORS, dino, dinov2
from sos_ray.proposals.priors.vit import Vit
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sampling import Draws
from tests.support.tools import annotation, box, dataset, save

CPU = torch.device("cpu")
slow = pytest.mark.slow


def points(image, **values):
    settings = LabelSettings.of({"preset": "authors"} | values)
    prior = PRIORS[settings.prior.name](settings, CPU)
    return prior(Prepared.of(image, "a.png", 1024), Draws(0)).points


@pytest.fixture
def disc():
    image = Image.new("RGB", (640, 480), (120, 130, 120))
    ImageDraw.Draw(image).ellipse((440, 80, 520, 160), fill="red")
    return image


def test_every_prior_has_defaults():
    assert PRIORS.keys() == PRIOR_DEFAULTS.keys()


@slow
@pytest.mark.parametrize("name", ["dino", "dinov2"])
def test_a_batch_of_several_shapes_gets_what_timm_gives_for_each(name):
    weights = getattr(LabelSettings().backbones, name)
    model = dino.read(weights) if name == "dino" else load_into(dinov2.build(), weights, name)
    last, seen = model.blocks[-1], []
    last.attn.fused_attn = False
    last.attn.attn_drop.register_forward_hook(lambda _, inputs, output: seen.append(output))
    photos = data.chelsea(), data.astronaut(), data.coffee().transpose(1, 0, 2)
    batch = [Prepared.of(Image.fromarray(each), None, 1024) for each in photos]
    vit, first = Vit(model, 224, CPU), model.num_prefix_tokens
    for image, (attention, features, summary) in zip(batch, vit.look(batch), strict=True):
        tokens = F.normalize(model.forward_features(standardised(vit.pixels(image), CPU))[0], dim=1)
        assert torch.allclose(attention.flatten(1), seen[-1][0, :, 0, first:], atol=1e-5)
        assert torch.allclose(features.flatten(0, 1), tokens[first:], atol=1e-5)
        assert torch.allclose(summary, tokens[0], atol=1e-5)


@pytest.mark.parametrize(
    "prior",
    ["contour", "vocus2", "spx", *(pytest.param(name, marks=slow) for name in ("dino", "dinov2"))],
)
def test_priors_find_a_lone_object(prior, disc):
    near = np.hypot(*(points(disc, prior=prior) * (640, 480) - (480, 120)).T) < 90
    assert near.mean() >= 0.5


@slow
def test_cam_reaches_past_the_centre_crop_and_passes_over_a_blank():
    image = Image.new("RGB", (900, 450), "white")
    assert len(points(image, prior="cam")) == 0
    image.paste(Image.fromarray(data.coffee()).resize((420, 400)), (480, 25))
    assert 0.65 < points(image, prior="cam")[:, 0].mean() < 0.9


def test_the_grid_is_regular(disc):
    assert points(disc, prior="grid", grid_side=2).tolist() == [
        [x, y] for y in (0.25, 0.75) for x in (0.25, 0.75)
    ]


def test_dist_sees_known_objects_and_gt_the_others(disc, tmp_path):
    objects = [annotation(1, box(8, 6, 16, 12)), annotation(2, box(40, 30, 16, 12), category=2)]
    values = {"prior_source": save(tmp_path / "a.json", dataset(objects)), "prior_known": "voc"}
    assert np.allclose(points(disc, prior="dist", **values), [[0.25, 0.25]], atol=0.01)
    assert np.allclose(points(disc, prior="gt", **values), [[0.75, 0.75]])


@pytest.mark.parametrize("form", ["picture", "density", "log density"])
def test_maps_come_from_a_folder(form, disc, tmp_path):
    with pytest.raises(ImageError, match="no map"):
        points(disc, prior="deepgaze", prior_source=tmp_path)
    heat = np.full((48, 64), 1e-4)
    heat[:12, :16] = 0.5
    if form == "picture":
        Image.fromarray((heat * 255).astype(np.uint8)).save(tmp_path / "a.png")
    else:
        np.save(tmp_path / "a.npy", heat if form == "density" else np.log(heat)[None])
    found = points(disc, prior="deepgaze", prior_source=tmp_path)
    assert len(found) == 50 and found.max() < 0.27
