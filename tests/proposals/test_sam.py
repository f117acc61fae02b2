"""Real weights, against the models' own reference code."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from benchmarks.agreement import agreement
from benchmarks.peers import stock_masks, stock_predictor
from sos_ray import Labeler, masks
from sos_ray.compute import hardware
from sos_ray.errors import InputError
from sos_ray.proposals.sam import attention
from sos_ray.proposals.sam.checkpoint import load_sam
from sos_ray.proposals.sam.embeddings import EmbeddingStore
from sos_ray.table import MaskTable

pytestmark = pytest.mark.slow

PHOTO = Image.fromarray(data.stereo_motorcycle()[0]).resize((640, 432))
POINTS = np.random.default_rng(0).random((24, 2), np.float32)


@pytest.fixture(scope="module")
def stock():
    return stock_masks(stock_predictor("vit-b"), PHOTO, POINTS)


@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.999), ("int8", 0.98), ("bf16", 0.98)])
def test_masks_agree_with_the_stock_predictor(stock, precision, least):
    able = {"int8": hardware.has_onednn, "bf16": hardware.has_bf16}.get(precision, bool)
    if not able(torch.device("cpu")):
        pytest.skip(f"this processor has no {precision}")
    labeler = Labeler.load(
        preset="authors", sam="vit-b", precision=precision, device="cpu", appearance=False
    )
    overlaps = agreement(labeler, PHOTO, POINTS, stock)
    assert len(overlaps) > 10 and np.mean(overlaps) >= least


def test_the_gpus_attention_equals_the_cpus():
    q, k, v = torch.randn(3, 2, 4, 196, 80, generator=torch.manual_seed(0))
    bias = torch.randn(2, 2, 4, 196, 14)
    expected = attention.attend_in_pieces(q, k, v, *bias)
    assert torch.allclose(attention.attend_folded(q, k, v, *bias), expected, atol=1e-4)


def test_sam2_equals_transformers():
    from transformers import Sam2Model

    reference = Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny").eval()
    ours = Labeler.load(preset="authors", sam="sam2-tiny", precision="fp32", device="cpu")
    resident, square = ours.segmenter.sam, PHOTO.resize((1024, 1024))
    points = torch.from_numpy(POINTS[:3]) * 1024
    with torch.inference_mode():
        scene = resident.decoder.scene(resident.embed([np.array(square)]))
        tokens, image = resident.decoder.mix(scene, points[None])
        pixels = resident.sam.preprocess(torch.from_numpy(np.array(square)).permute(2, 0, 1))
        theirs = reference(pixels[None], points[None, :, None], torch.ones(1, 3, 1).long())
        assert torch.allclose(resident.decoder.scores(tokens), theirs.iou_scores, atol=1e-3)
        logits = resident.decoder.logits(scene, tokens, image)
        assert torch.allclose(logits, theirs.pred_masks.flatten(0, 2), atol=1e-2)


def test_metas_checkpoint_loads_and_a_pickle_does_not(tmp_path):
    sam = stock_predictor("vit-b").model
    torch.save(sam.state_dict(), tmp_path / "sam.pth")
    loaded = load_sam(tmp_path / "sam.pth")
    assert torch.equal(loaded.image_encoder.pos_embed, sam.image_encoder.pos_embed)
    torch.save({"code": copy.copy}, tmp_path / "other.pth")
    with pytest.raises(InputError, match="plain tensors"):
        load_sam(tmp_path / "other.pth")


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embeddings")
    return Labeler.load(preset="fast", prompts=8, later_prompts=6, embeddings=folder)


@pytest.mark.parametrize("size", [(1, 1), (9000, 40), (300, 200)])
def test_odd_and_blank_images_give_a_result(fast, size):
    image = fast.segmenter.prepare(Image.new("RGB", size, "grey"))
    ((labels,),) = fast.proposer.label([image])
    assert {mask.array().shape for mask in labels.masks} == {size[::-1]}
    assert labels.table.areas.min() > 0 and np.isfinite(labels.table.features).all()
    assert fast(image.small).masks == []  # none of them is an object


def test_look_alikes_have_vectors_alike(fast):
    image = Image.new("RGB", (800, 400))
    for place, name in enumerate(["coffee", "astronaut"] * 2):
        image.paste(Image.fromarray(getattr(data, name)()).resize((200, 400)), (200 * place, 0))
    rles = [masks.to_rle(masks.rectangle([200 * n, 0, 200, 400]), 400, 800) for n in range(4)]
    table = MaskTable.of(None, image.size, "sam", rles, np.ones(4))
    (describe,) = fast.proposer.describers[0].begin([fast.segmenter.prepare(image)])
    vectors = describe(table).directions
    assert (vectors @ vectors.T - np.eye(4)).argmax(1).tolist() == [2, 3, 0, 1]


def test_24_megapixels_give_masks_at_full_size(fast):
    labels = fast(PHOTO.resize((6000, 4000)))
    assert labels.masks and {tuple(mask.rle["size"]) for mask in labels.masks} == {(4000, 6000)}
    assert labels.table.areas.max() > PHOTO.width * PHOTO.height
    assert len(labels.prompts.points) <= 8 + 4 * 6  # it took no tiles
    ((candidates,),) = fast.proposer.label([fast.proposer.prepare(PHOTO.resize((6000, 4000)))])
    assert candidates.table.areas.max() > 1e6


def test_a_stored_embedding_spares_the_encoder(fast, monkeypatch):
    first = fast(PHOTO)
    monkeypatch.setattr(fast.segmenter.sam, "_encode", None)
    assert [m.rle for m in fast(np.asarray(PHOTO)).masks] == [m.rle for m in first.masks] != []


def test_the_embedding_store_keeps_its_bound(tmp_path):
    store = EmbeddingStore(tmp_path, 20_000_000, "model")
    for number in range(100):
        store.put(np.array([number]), np.full(250_000, number, np.float32))
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= 20_000_000
    assert store.get(np.array([99]))[0] == 99 and store.get(np.array([0])) is None
