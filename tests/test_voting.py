import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from lcbhd import Detector
from lcbhd.data import scenes
from lcbhd.detections import TO_CORNERS, Detections, centre_form
from lcbhd.detections.voting import box_voting
from lcbhd.models import weights
from lcbhd.yolo import build_model


def boxes(corners, scores, labels=None, covariance=None):
    labels = np.zeros(len(scores), int) if labels is None else np.array(labels)
    return Detections(
        np.array(corners, np.float32), np.array(scores, np.float32), labels, covariance
    )


def test_by_hand():
    corners = [[0, 0, 10, 10], [2, 0, 12, 10], [1, 1, 11, 11], [6, 0, 16, 10], [3, 3, 7, 7]]
    voters = boxes(corners, [0.75, 0.25, 0.7, 0.7, 0.7], labels=[0, 0, 1, 0, 0])
    # Another class, a neighbour and a part have no vote: the shift is 2 px × 1 / (9 + 1).
    np.testing.assert_allclose(
        box_voting(voters[:1], voters).boxes, [[0.2, 0, 10.2, 10]], atol=1e-6
    )
    voters.raw_covariance = np.eye(4) * np.array([9.0, 1, 1, 1, 1])[:, None, None]
    result = box_voting(voters[:1], voters)  # 0.75² / 9 against 0.25² / 1
    np.testing.assert_allclose(result.boxes, [[1, 0, 11, 10]])
    assert result.scores == [0.75] and np.array_equal(result.covariance, voters.covariance[:1])
    assert voters.boxes[0].tolist() == corners[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_merged_box_is_the_likeliest(seed):
    rng = np.random.default_rng(seed)
    centres, root = [50, 40, 30, 20] + rng.normal(size=(6, 4)), rng.normal(size=(6, 4, 4))
    voters = boxes(centres @ TO_CORNERS.T, rng.uniform(0.1, 1, 6), None, root @ root.mT + np.eye(4))

    def surprise(box):
        gaps = (centres - box)[..., None]
        return voters.scores**2 @ (gaps * np.linalg.solve(voters.covariance, gaps)).sum((1, 2))

    expected = minimize(surprise, centres[0]).x
    np.testing.assert_allclose(
        centre_form(box_voting(voters[:1], voters).boxes)[0], expected, atol=1e-3
    )


def test_a_box_with_no_voters_or_a_wild_mean_stays():
    lone = boxes([[0, 0, 10, 10]], [0.5], covariance=np.eye(4)[None])
    assert np.array_equal(box_voting(lone, lone[:0]).boxes, lone.boxes)
    assert not len(box_voting(lone[:0], lone))
    # Each is sure only across its own line, and the lines meet 100 px away.
    lines = np.array([[1, 0, 0, 0], [1, 0.01, 0, 0]])
    covariance = 1e4 * lines[:, :, None] * lines[:, None] + 1e-4 * np.eye(4)
    voters = boxes([[0, 0, 10, 10], [0, 1, 10, 11]], [0.5, 0.5], covariance=covariance)
    assert np.array_equal(box_voting(voters[:1], voters).boxes, lone.boxes)


def test_the_switch_moves_boxes_and_nothing_else(monkeypatch):
    monkeypatch.setattr("lcbhd.yolo.inference.NMS_IOU", 0.5)
    monkeypatch.setattr("lcbhd.detections.voting.LOWEST_VOTE", 0.001)
    found = []
    for merge in (False, True):
        torch.manual_seed(0)
        model = build_model("lcbhd-n", 1, merge=merge).eval()
        model.start_small()
        model.model[-1].cv2[0][-1].bias.data /= 2  # wide enough for neighbours to overlap
        card = weights.Card("lcbhd-n", {}, ["a"], [1], 64)
        found.append(Detector(model, card)(scenes(1, 96).samples[0].image()))
    plain, voted = found
    assert len(plain) and np.array_equal(plain.scores, voted.scores)
    assert np.array_equal(plain.covariance, voted.covariance)
    assert not np.allclose(plain.boxes, voted.boxes)
    assert voted.boxes.min() >= 0 and voted.boxes.max() <= 96
