"""How far the search goes, with real weights: crowded, simple and large pictures."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sos_ray import Labeler, masks
from sos_ray.config import LabelSettings
from sos_ray.errors import InputError
from tests.support.tools import picture


def discs(size, centres, radius):
    """A picture, and each disc's mask."""
    image, rles = picture(1, size).point(lambda value: value // 4), []
    for centre in centres:
        ImageDraw.Draw(inside := Image.new("1", size)).circle(centre, radius, 1)
        image.paste("gold", mask=inside)
        rles.append(masks.encode(np.array(inside)))
    return image, rles


@pytest.mark.slow
def test_a_crowd_is_searched_further_and_a_simple_picture_less():
    labeler = Labeler.load(preset="fast", prompts=8, later_prompts=24)
    centres = [(40 + 70 * x, 40 + 66 * y) for x in range(9) for y in range(5)]
    image, truth = discs((640, 340), centres, 20)
    found = labeler(image)
    assert 32 < len(found.prompts.points) <= 32 + 3 * 24
    assert (masks.iou(truth, found.table.rles).max(1) > 0.8).sum() >= 42
    assert len(labeler(discs((640, 340), [(300, 170)], 90)[0]).prompts.points) < 32


@pytest.mark.slow
def test_objects_on_a_seam_come_out_once_and_whole():
    """The tiles are from 0 to 400, and from 320 to 720."""
    image, truth = discs((720, 400), [(100, 90), (330, 60), (395, 130), (620, 300)], 24)
    wide, (large,) = discs(image.size, [(360, 290)], 85)
    image.paste(wide, mask=Image.fromarray(masks.decode(large) > 0))
    labeler = Labeler.load(preset="fast", prompts=20, later_prompts=0, tile=400)
    found = labeler(image)
    touching = masks.iou([*truth, large], found.table.rles)
    assert (touching > 0.9).sum(1).tolist() == (touching > 0.05).sum(1).tolist() == [1] * 5
    prompted = (found.prompts.points[found.table.prompts] * image.size).astype(int)
    for index in touching.argmax(1):
        assert found.masks[index].array()[tuple(prompted[index, ::-1])]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tile": 20}, "auto, off, or pixels from 128"),
        ({"tile": True}, "auto, off, or pixels"),
        ({"tile": 512, "prior": "gt", "prior_source": "a.json"}, "prior gt takes whole images"),
        ({"tile": 512, "preset": "bottom-up", "model": "m"}, "bottom-up takes whole images"),
    ],
)
def test_a_tile_that_cannot_be_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        LabelSettings.of(values)


def test_the_papers_presets_do_not_tile():
    presets = "ranked", "fast", "authors", "paper", "grid"
    assert [LabelSettings(preset=each).tile for each in presets] == ["auto"] * 2 + ["off"] * 3
    assert [LabelSettings(tile=each).tile for each in (" OFF", False, "512")] == ["off", "off", 512]
