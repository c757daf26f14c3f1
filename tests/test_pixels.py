"""Images of every depth and band count."""

import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from lcbhd import UserError
from lcbhd.data import load, pixels, to_rgb
from lcbhd.data.images import image_size, read_image


def scene(seed=0, bands=3):
    """An 11-bit scene with texture, and a different tint in each band."""
    rng = np.random.default_rng(seed)
    return (rng.integers(300, 1800, (48, 64, bands)) + 60 * np.arange(bands)).astype(np.uint16)


def linear(array):
    low, high = float(array.min()), float(array.max())
    return np.broadcast_to(np.round(255 * ((array - low) / (high - low))), (*array.shape[:2], 3))


def save_png(path, array):
    """Written by the PNG standard alone, since no library here writes 16-bit grey with alpha."""
    height, width, bands = array.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][bands - 1], 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_16_bit_png(tmp_path, bands):
    save_png(tmp_path / "é.png", array := scene(bands=bands))
    assert np.array_equal(
        read_image(tmp_path / "é.png"), linear(array[..., : 3 if bands > 2 else 1])
    )


@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_ppm(tmp_path, top):
    (tmp_path / "a.ppm").write_bytes(b"P6 64 48 %d\n" % top + scene().astype(">u2").tobytes())
    assert np.array_equal(read_image(tmp_path / "a.ppm"), linear(scene()))


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("bands", [1, 2, 3, 4, 8])
@pytest.mark.parametrize("layout", ["contig", "separate", "by rows"])
def test_tiff_of_any_depth_and_bands(tmp_path, dtype, bands, layout):
    array = scene(bands=bands)
    stored = np.moveaxis(array, 2, 0) if layout == "separate" else array
    options = {"planarconfig": layout} if bands > 1 and layout != "by rows" else {}
    stored = stored.squeeze().astype(dtype)
    tifffile.imwrite(file := tmp_path / "a.tif", stored, photometric="minisblack", **options)
    used = array[..., : 3 if bands > 2 else 1].astype(dtype).astype(float)
    assert image_size(file) == (64, 48) and np.array_equal(read_image(file), linear(used))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_compressed_colour_tiff_from_another_writer(tmp_path, dtype):
    lzw = [cv2.IMWRITE_TIFF_COMPRESSION, 5]
    cv2.imwrite(str(tmp_path / "a.tif"), scene()[..., ::-1].astype(dtype), lzw)
    assert np.array_equal(read_image(tmp_path / "a.tif"), linear(scene()))


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_deep_images_are_turned_upright(tmp_path, tag, suffix):
    grey, file = scene()[..., :1], tmp_path / f"a.{suffix}"
    (expected := Image.fromarray(linear(grey).astype(np.uint8))).getexif()[0x0112] = tag
    Image.fromarray(grey[..., 0]).save(file, exif=expected.getexif())
    expected = ImageOps.exif_transpose(expected)
    assert image_size(file) == expected.size and np.array_equal(read_image(file), expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_8_bit_tiffs_keep_their_values(tmp_path, mode, compression):
    image = Image.fromarray((scene() // 16).astype(np.uint8)).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    assert np.array_equal(read_image(tmp_path / "a.tif"), image.convert("RGB"))


@pytest.mark.parametrize("form", ["bands", "pages"])
def test_bands_that_are_not_read_are_reported_once(tmp_path, form):
    array = (scene(bands=6) // 16).astype(np.uint8)
    for name in "ab":
        stored = array if form == "bands" else np.moveaxis(array, 2, 0)
        options = {"planarconfig": "contig"} if form == "bands" else {}
        tifffile.imwrite(tmp_path / f"{name}.tif", stored, photometric="minisblack", **options)
        (tmp_path / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")
    dataset = load(tmp_path)
    (suspect,) = dataset.suspects
    assert f"last {3 if form == 'bands' else 5} bands" in suspect.reason
    assert (dataset.samples[0].image() == array[..., : 3 if form == "bands" else 1]).all()


def test_what_cannot_be_read_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((9, 9), np.complex64))
    tifffile.imwrite(tmp_path / "b.tif", scene(bands=4), photometric="separated")
    save_png(tmp_path / "c.png", scene())
    (tmp_path / "c.png").write_bytes((tmp_path / "c.png").read_bytes()[:900])
    for name, message in {"a.tif": "complex64", "b.tif": "16-bit SEP", "c.png": "trunc"}.items():
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            read_image(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "dtype, mark",
    [("u2", 0), ("u2", 65535), ("i2", -9999), ("i2", -32768), ("f4", -9999), ("f4", -3.4e38)]
    + [("f4", np.nan), ("f4", np.inf), ("f8", -1.79e308), ("f4", 9.97e36)],
)
@pytest.mark.parametrize("rows", [1, 30])
def test_no_data_changes_no_other_pixel(monkeypatch, dtype, mark, rows):
    monkeypatch.setattr(pixels, "STRIP", 500)
    array = (scene() + 7000).astype(dtype)
    array[:rows] = mark
    assert np.array_equal(to_rgb(array)[rows:], linear(array[rows:].astype(float)))


def test_a_geotiff_names_its_own_no_data_value(tmp_path):
    (array := scene().astype(np.float32))[:20] = -1234.5
    tags = [(42113, "s", 0, "-1234.5", True)]
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="rgb", extratags=tags)
    image = read_image(tmp_path / "a.tif")
    assert np.array_equal(image[20:], linear(array[20:].astype(float))) and not image[:20].any()


@pytest.mark.parametrize("seed", range(10))
def test_hot_and_dead_pixels_cost_an_eighth_of_the_contrast_each(seed):
    rng, clean = np.random.default_rng(seed), scene(seed).astype(np.float32)
    spoilt, (rows, columns) = clean.copy(), 2 * rng.integers(24, size=(2, 10))
    spoilt[rows, columns] = 10 ** rng.uniform(4, 20, (10, 1)) * rng.choice(
        [1, (-1) ** seed], (10, 1)
    )
    rest = to_rgb(spoilt)[spoilt == clean]
    assert np.ptp(rest) >= (0.77 if seed % 2 else 0.87) * 255
    assert np.corrcoef(rest, clean[spoilt == clean])[0, 1] > 0.999


@pytest.mark.parametrize("noise", [0, 3, 30])
@pytest.mark.parametrize(
    "side, target, gap", [(1, 4700, 30), (2, 4700, 100), (3, 65535, 100), (40, 4700, 100)]
)
@pytest.mark.parametrize("flaw", [None, 65535, 0, 60000])
def test_a_bright_target_stays_brighter_than_all_the_ground(noise, side, target, gap, flaw):
    array = np.random.default_rng(0).normal(3000, noise, (512, 640)).astype(np.uint16)
    array[40 : 40 + side, 50 : 50 + side] = target
    array[0, 0] = 3000 if flaw is None else flaw
    grey = to_rgb(array)[..., 0].astype(int)
    assert grey[40, 50] - grey[100:].max() >= gap


@pytest.mark.parametrize("ground, target", [(300, 2047), (0, 2047), (0, 65535), (300, 65535)])
@pytest.mark.parametrize("side", [1, 40])
def test_two_levels_become_black_and_white(ground, target, side):
    array = np.full((64, 64), ground, np.uint16)
    array[:side, :side] = target
    assert np.array_equal(to_rgb(array)[..., 1], 255 * (array == target))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_the_stretch_never_swaps_two_values(seed):
    rng = np.random.default_rng(seed)
    array = rng.standard_cauchy(rng.integers(1, 30, 2)) * 10 ** rng.uniform(-6, 6)
    array.flat[rng.integers(array.size, size=5)] = rng.choice(pixels.NO_DATA, 5)
    array = array.astype(rng.choice(["f4", "f8", "i8"]))
    order = array.argsort(axis=None)
    assert (np.diff(to_rgb(array)[..., 0].ravel()[order].astype(int)) >= 0).all()


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_deep_file_is_read_or_named(tmp_path, suffix):
    cv2.imwrite(str(file := tmp_path / f"a.{suffix}"), scene()[:6, :8])
    content, rng, named = np.fromfile(file, np.uint8), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = content.copy()
        damaged[rng.integers(4, len(content), size=2)] = rng.integers(256, size=2)
        damaged.tofile(file)
        try:
            assert read_image(file).shape == (*image_size(file)[::-1], 3)
        except UserError:
            named += 1
    assert named
