import pytest
import torch
from hypothesis import given
from sklearn.cluster import MeanShift
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from sos_ray.models.pixelnet.losses import centre_loss, entity_losses
from sos_ray.models.pixelnet.network import places
from sos_ray.proposals.bottom_up.meanshift import mean_shift
from tests.support.tools import SEEDS

ENTITIES = torch.tensor([1, 2, 0, 3]).repeat_interleave(3).expand(6, -1)
IDEAL = torch.eye(6)[ENTITIES]


def values(features, entities=ENTITIES):
    return torch.stack(list(entity_losses(features, entities).values()))


def signs(shape):
    return torch.randint(2, (*shape, 1)) * 2 - 1


@given(SEEDS)
def test_losses_are_least_for_ideal_features_and_blind_to_signs(seed):
    torch.manual_seed(seed)
    noisy = F.normalize(IDEAL + 0.3 * torch.randn_like(IDEAL), dim=-1)
    assert (values(IDEAL) < 0.01).all() and (values(noisy) > values(IDEAL)).all()
    assert torch.allclose(values(noisy * signs(ENTITIES.shape)), values(noisy), atol=1e-5)


def test_one_direction_for_all_is_punished():
    assert values(torch.eye(6)[ENTITIES * 0])[1] > 0.9


def test_unannotated_pixels_need_not_be_one_entity():
    features = IDEAL.clone()
    features[:3, 6:9] = torch.eye(6)[5]
    assert torch.allclose(values(features), values(IDEAL))


def test_an_image_without_entities_has_no_loss():
    assert entity_losses(IDEAL, ENTITIES * 0) == {}


def test_the_score_learns_whether_neighbours_merge():
    def learned(features):
        logits = torch.zeros(ENTITIES.shape, requires_grad=True)
        entity_losses(features, ENTITIES, logits)["overlap"].backward()
        return -logits.grad[0, 0]

    assert learned(IDEAL) > 0 > learned(torch.eye(6)[ENTITIES * 0])


def test_the_centre_loss_is_least_at_each_entitys_centroid():
    grid = places(IDEAL)
    centres = torch.tensor([[99, 99], [1, 2.5], [4, 2.5], [10, 2.5]])[ENTITIES]
    assert centre_loss(centres, grid, ENTITIES) == 0 < centre_loss(grid, grid, ENTITIES)


def bundles(sizes):
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return F.normalize(torch.eye(8)[truth] + 0.05 * torch.randn(len(truth), 8), dim=1), truth


def test_mean_shift_matches_scikit_learn_whatever_the_signs():
    torch.manual_seed(0)
    features, _ = bundles([300, 200, 100, 20])
    theirs = MeanShift(bandwidth=0.4**0.5, bin_seeding=True).fit_predict(features.numpy())
    labels, modes = mean_shift(features * signs([len(features)]))
    assert len(modes) == 4 and adjusted_rand_score(labels, theirs) == pytest.approx(1)


def test_a_tiny_cluster_in_a_large_image_is_found():
    torch.manual_seed(0)
    features, truth = bundles([200_000, 5, 100_000])
    labels, modes = mean_shift(features)
    assert len(modes) == 3 and adjusted_rand_score(labels, truth) == 1


def test_nothing_to_cluster():
    assert [len(part) for part in mean_shift(torch.zeros(0, 8))] == [0, 0]
