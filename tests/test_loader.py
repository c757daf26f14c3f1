"""Mosaics from a dataset that is larger than the cache."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from ultralytics.cfg import get_cfg

import lcbhd
from lcbhd.data import Sample, crops
from lcbhd.data.crops import CropDataset
from lcbhd.data.images import GREY
from lcbhd.models import weights
from lcbhd.recipes import Recipe
from lcbhd.yolo.dataset import TrainingSet


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(crops, "CACHE_BYTES", 6 * 3 * 64**2)  # six images of 64 px


def test_a_mosaic_reads_one_image_and_the_cache_stays_bounded(monkeypatch):
    samples, reads = lcbhd.data.scenes(60, size=64).samples, []
    monkeypatch.setattr(Sample, "training_image", lambda self: reads.append(self) or self.image())
    images = TrainingSet(samples, Recipe(imgsz=64), get_cfg(overrides={"imgsz": 64}), {})
    order = np.random.default_rng(0).permutation(60).tolist()
    objects = sum(len(images[index]["cls"]) for index in order)
    assert reads == [samples[index] for index in order]
    assert images.crops._resized.cache_info().currsize == 6
    assert list(images.buffer) == order[-3:] and objects > 60


def test_a_resumed_run_of_mosaics_ends_as_an_unbroken_one(tmp_path):
    def interrupt(history):
        if len(history) == 2:
            raise KeyboardInterrupt

    data = lcbhd.data.scenes(20, size=64)
    settings = {"recipe": "paper", "device": "cpu", "epochs": 3, "close_mosaic": 1, "imgsz": 64}
    settings |= {"batch": 4, "nbs": 4}
    whole = lcbhd.train("yolov8n", data, tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        lcbhd.train("yolov8n", data, tmp_path / "parts", on_epoch=interrupt, **settings)
    parts = lcbhd.train("yolov8n", data, tmp_path / "parts", resume=True, device="cpu")
    tensors = [weights.read(run.weights)[1] for run in (whole, parts)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(30))
def test_a_quickly_resized_jpeg_keeps_its_objects_under_their_boxes(seed, tmp_path):
    """A white box on black, in an image of any size that may be stored on its side."""
    random = np.random.default_rng(seed)
    size = (2 ** random.uniform(5.5, 10.5) * random.uniform(0.6, 1, 2)).astype(int)
    box = np.concatenate([size * random.uniform(0.5, 0.6, 2), size * 0.9]).round()
    left, top, right, bottom = box.astype(int)
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    pixels[top:bottom, left:right] = 255
    exif, turned = Image.Exif(), seed % 5 == 0
    exif[274] = 6 if turned else 1
    Image.fromarray(np.rot90(pixels, int(turned))).save(tmp_path / "a.jpg", exif=exif, quality=98)
    sample = Sample("a.jpg", tmp_path / "a.jpg", *size.tolist(), box[None], np.zeros(1, int))
    sample = replace(sample, ignored=np.array([[0, 0, *size * 0.25]]))

    _, image, (found,) = CropDataset([sample] * 7, Recipe(imgsz=64), reach=2)[0]
    assert max(image.shape) == 64 and (image[:6, :6] == GREY).all()
    white = np.where(image[..., 0] > 5, image[..., 0] / 255, 0)
    white[: len(image) // 3 + 1] = 0
    rows, columns = np.indices(white.shape) + 0.5
    centre = [np.average(axis, weights=white) for axis in (columns, rows)]
    np.testing.assert_allclose(centre, (found[:2] + found[2:]) / 2, atol=0.2)
    np.testing.assert_allclose(white.sum(), np.prod(found[2:] - found[:2]), rtol=0.04)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("cached", [True, False])
def test_background_is_the_share_of_crops_at_a_random_place(share, cached, monkeypatch):
    monkeypatch.setattr(crops, "CACHE_BYTES", 2**23 if cached else 2**21)  # five images, or one
    image = np.zeros((1024, 1024, 3), np.uint8)
    image[500:510, 500:510] = 255
    sample = Sample("a", image, 1024, 1024, np.array([[500.0, 500, 510, 510]]), np.array([0]))
    drawn = CropDataset([sample] * 2, Recipe(imgsz=1024, crop=96, background=share))
    assert drawn.overflows != cached
    random.seed(0)
    empty = np.mean([not drawn[0][1].any() for _ in range(400)])
    assert empty == pytest.approx(share * (1 - (106 / 1024) ** 2), abs=0.06)
