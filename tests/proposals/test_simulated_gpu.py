"""The CUDA code, on tensors that claim to be on a GPU. Mixing devices fails, as it would there."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from segment_anything import sam_model_registry
from segment_anything.modeling import ImageEncoderViT
from skimage import data

import sos_ray
from benchmarks import host, random_models
from benchmarks.simulated_gpu import CUDA, simulated_gpu
from sos_ray import masks
from sos_ray.compute import hardware
from sos_ray.config import LabelSettings, TrainSettings
from sos_ray.models import trainable
from sos_ray.models.examples import Instance
from sos_ray.models.pixelnet.network import PixelNet
from sos_ray.proposals.bottom_up import segmenter as bottom_up
from sos_ray.proposals.priors import PRIORS
from sos_ray.proposals.proposer import Proposer
from sos_ray.proposals.records import Prepared
from sos_ray.proposals.sam.decoder import Decoder
from sos_ray.proposals.sam.encoder import encode
from sos_ray.proposals.sampling import Draws
from tests.support.tools import RELEASED, box, picture

CPU = torch.device("cpu")
PHOTOS = [Image.fromarray(data.coffee()), Image.fromarray(data.astronaut()).resize((300, 420))]


def test_the_simulation_refuses_and_counts_as_cuda_does():
    with simulated_gpu() as gpu:
        here, there = torch.ones(3), hardware.upload(np.ones(3, np.float32), CUDA)
        layer = torch.nn.Linear(3, 1).to(CUDA)
        gpu.syncs.clear()
        assert layer(there * torch.tensor(2.0)).is_cuda and not gpu.syncs
        for mistake in (lambda: here + there, lambda: layer(here), lambda: here[there > 0]):
            with pytest.raises(RuntimeError):
                mistake()
        with pytest.raises(TypeError):
            there.numpy()
        there[there > 0], there[[0]], bool(there.any()), there.cpu().numpy(), here.to(CUDA)
        assert gpu.syncs.total() == 5


def test_the_encoder_gives_the_embeddings_of_stock_sam():
    torch.manual_seed(0)
    shape = {"embed_dim": 24, "num_heads": 2, "depth": 2, "global_attn_indexes": (1,)}
    stock = ImageEncoderViT(use_rel_pos=True, window_size=14, **shape).requires_grad_(False)
    for name, parameter in stock.blocks.named_parameters():
        parameter.normal_(0, 1 if "rel_pos" in name else 0.3)
    expected = stock(pixels := torch.randn(2, 3, 1024, 1024))
    with simulated_gpu():
        found = encode(stock.to(CUDA), pixels.to(CUDA)).cpu()
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.fixture
def decoder_of_one_patch(monkeypatch):
    """It makes all of its calls, on one of the image's 4,096 patches."""
    mix, logits = Decoder.mix, Decoder.logits

    def mix_one(decoder, scene, points):
        decoder.places = decoder.places[:1]
        patch = scene._replace(images=scene.images[:, :1], placed=scene.placed[:, :1])
        tokens, image = mix(decoder, patch, points)
        return tokens, image.expand(-1, -1, 4096, -1)

    def logits_of_one(decoder, scene, *rest):
        return logits(decoder, scene._replace(rows=1, columns=1), *rest)

    monkeypatch.setattr(Decoder, "mix", mix_one)
    monkeypatch.setattr(Decoder, "logits", logits_of_one)


@pytest.mark.slow
def test_the_default_preset_keeps_to_its_syncs_and_calls(decoder_of_one_patch):
    """The encoder is as deep as ViT-H, and so makes as many calls, but it is narrow."""
    sam = sam_model_registry["vit_b"]()
    shape = {"embed_dim": 8, "num_heads": 1, "depth": 32, "global_attn_indexes": (7, 15, 23, 31)}
    sam.image_encoder = ImageEncoderViT(use_rel_pos=True, window_size=14, **shape)
    files = []
    for each in random_models.pictures(8):
        each.save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    with simulated_gpu() as gpu:
        proposer = random_models.proposer(random_models.with_positions(sam), CUDA)
        assert proposer.segmenter.sam.encoder  # it is converted at its first use
        costs = host.counts(proposer, gpu, files)
    assert costs["masks"] > 50 and costs["host syncs"] <= 30 and costs["torch calls"] <= 1000


def labels(device, photos=PHOTOS, **values):
    proposer = Proposer.load([LabelSettings.of(values)], device)
    found = proposer.label([proposer.prepare(photo) for photo in photos])
    return proposer.segmenter.precision, [each.table for (each,) in found]


@pytest.mark.slow
def test_a_batch_on_a_gpu_gets_the_masks_of_single_images_on_a_cpu():
    values = {"preset": "fast", "prompts": 6, "later_prompts": 6, "min_stability": 0.5}
    _, expected = labels(CPU, precision="fp32", **values)
    with simulated_gpu():
        _, found = labels(CUDA, precision="fp32", **values)
    for ours, theirs in zip(found, expected, strict=True):
        assert masks.iou(ours.rles, theirs.rles).diagonal().min() > 0.995
        assert ours.features == pytest.approx(theirs.features, abs=0.02)
        assert (ours.directions * theirs.directions).sum(1).min() > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("sam", ["sam2-tiny", "vit-b"])
def test_a_gpu_without_bf16_takes_fp16_and_agrees_with_float32(sam):
    values = {"preset": "authors", "sam": sam, "prior": "grid", "grid_side": 3, "min_score": 0.8}
    values |= {"min_stability": 0, "max_overlap": 0.9, "photos": PHOTOS[:1]}
    _, expected = labels(CPU, precision="fp32", **values)
    with simulated_gpu(has_bf16=False):
        precision, found = labels(CUDA, **values)
    assert precision == "fp16"
    for ours, theirs in zip(found, expected, strict=True):
        assert masks.iou(theirs.rles, ours.rles).max(1).mean() > 0.98
        assert np.abs(ours.appearance).max(1).min() == 127


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dino", "dinov2", "cam"])
def test_the_priors_networks_give_the_same_points(name):
    settings = LabelSettings(preset="authors", prior=name, precision="fp32", dino_size=224)
    image = Prepared.of(PHOTOS[0], None, 1024)
    expected = PRIORS[name](settings, CPU)(image, Draws(0)).points
    with simulated_gpu():
        assert PRIORS[name](settings, CUDA)(image, Draws(0)).points.tolist() == expected.tolist()


@pytest.mark.slow
def test_the_detector_gives_the_same_masks():
    photo = PHOTOS[0].resize((2400, 1600))  # so that its masks are enlarged
    load = lambda device: sos_ray.Detector.load(  # noqa: E731
        RELEASED / "experiment/model", device=device, max_detections=3
    )
    expected = load("cpu").table(photo)
    with simulated_gpu():
        found = load("cuda").table(photo)
    assert masks.iou(expected.rles, found.rles).max(1).min() > 0.98


@pytest.mark.parametrize(
    "values",
    [
        {"mmdet_config": RELEASED / "tiny.py", "short_side": 64, "backbone": None},
        {"preset": "bottom-up", "backbone": None},
        pytest.param({"preset": "dinov2", "short_side": 64, "cache_gb": 0}, marks=pytest.mark.slow),
    ],
    ids=["mask-rcnn", "bottom-up", "dinov2"],
)
def test_a_training_step_has_the_same_losses(values):
    settings = TrainSettings(**values)
    network = trainable.of(settings)

    def losses(device):
        np.random.seed(0)
        torch.manual_seed(0)
        trainee = network.build(network.config_for(settings, trainable.Facts()), device, None)
        sample = trainee.transform(picture(), [Instance((8, 8, 30, 24), False, box(8, 8, 30, 24))])
        terms = trainee.losses(trainee.model, [sample] * min(2, settings.images_per_pass))
        assert terms["loss"].device == device
        return {name: value.item() for name, value in terms.items()}

    expected = losses(CPU)
    with simulated_gpu():
        assert losses(CUDA) == pytest.approx(expected, rel=1e-3)


def test_bottom_up_gives_the_same_masks(monkeypatch):
    def load(model, preset, device):
        torch.manual_seed(0)
        hardware.for_inference(network := PixelNet("resnet18", True, 128), device)
        return network

    monkeypatch.setattr(bottom_up, "load_network", load)
    values = {"preset": "bottom-up", "model": "random", "min_score": 0, "refine": False}
    _, expected = labels(CPU, precision="fp32", appearance=False, **values)
    with simulated_gpu():
        _, found = labels(CUDA, precision="fp32", appearance=False, **values)
    assert [each.counts for each in found] == [each.counts for each in expected] != [[], []]
