"""Test-time augmentation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

import lcbhd
from lcbhd import UserError
from lcbhd.cli import main
from lcbhd.files import read_json
from lcbhd.yolo.views import averaged


def blobs(batch):
    """A network with no favourite side. A cell's box has the mean and spread of its brightness."""
    y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in batch.shape[2:]), indexing="ij")
    moments, maps = batch * torch.stack([x, y, x**2, y**2, x**0]), []
    for stride in (8, 32):
        sums = avg_pool2d(moments, stride)
        means = sums[:, :4] / sums[:, 4:]
        maps += [torch.cat([means[:, :2], means[:, 2:] - means[:, :2] ** 2, sums[:, 4:]], 1)]
    return torch.cat([each.flatten(2) for each in maps], 2), {"feats": maps}


@pytest.mark.parametrize("views", [1, 2, 4, 8])
def test_every_view_is_put_back_in_its_place(views):
    seen = set()

    def model(batch):
        seen.add(batch.contiguous().numpy().tobytes())
        return blobs(batch)

    model.switches = SimpleNamespace(views=views)
    batch = torch.rand(2, 1, 64, 96, generator=torch.Generator().manual_seed(0)).double()
    plain = model(batch)[0]
    torch.testing.assert_close(averaged(model, batch, plain), plain)
    mirrors = [batch, batch.flip(3)][: 1 + (views in (2, 8))]
    wanted = [each.rot90(k, (2, 3)) for each in mirrors for k in range(4 if views > 2 else 1)]
    assert seen == {each.contiguous().numpy().tobytes() for each in wanted}


def test_with_two_views_a_mirrored_image_gets_mirrored_boxes(learnt):
    detector = lcbhd.Detector.load(learnt.run.weights, views=2)
    detector.model.switches = lcbhd.models.resolve("yolov8n", {"views": 2})[1]  # no box voting
    image = lcbhd.data.scenes(1, size=64).samples[0].image()
    plain, mirrored = (detector(each)[:5] for each in (image, image[:, ::-1].copy()))
    np.testing.assert_allclose(mirrored.scores, plain.scores, rtol=1e-4)
    back = mirrored.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [64, 0, 64, 0]
    np.testing.assert_allclose(back, plain.boxes, atol=1e-3)


def test_predict_and_eval_take_another_number_of_views(learnt, tmp_path):
    weights, images, out = learnt.run.weights, learnt.data / "images", tmp_path / "found"
    one, four = (lcbhd.evaluate(learnt.data, weights, views=n)["AP"] for n in (None, 4))
    assert one == learnt.run.metrics["AP"] != four > 0.8 * one
    file = min(images.iterdir())
    assert main(["predict", str(weights), str(file), "--views", "4", "--out", str(out)]) == 0
    expected = lcbhd.Detector.load(weights, views=4)(lcbhd.data.images.read_image(file))
    assert read_json(out / "detections.json")[0]["score"] == pytest.approx(expected.scores[0])
    with pytest.raises(UserError, match="views"):
        lcbhd.Detector.load(weights, views=3)
    with pytest.raises(UserError, match="views"):
        lcbhd.evaluate(learnt.data, pred=out, views=2)
