"""Samples as files in a YOLO folder."""

from PIL import Image

from lcbhd.detections import centre_form


def save(root, name, sample, image=None, split=""):
    """`image`, if given, is a Pillow image that replaces the sample's own."""
    files = root / "images" / split / name, (root / "labels" / split / name).with_suffix(".txt")
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(sample.image())).save(files[0])
    rows = zip(sample.labels, centre_form(sample.boxes) / sample.width, strict=True)
    files[1].write_text("".join(f"{label} {' '.join(map(str, box))}\n" for label, box in rows))


def as_yolo(dataset, root):
    for sample in dataset.samples:
        save(root, sample.name, sample)
    (root / "classes.txt").write_text("\n".join(dataset.classes))
    return root
