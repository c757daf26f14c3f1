"""The weights file: safetensors, with what is needed to rebuild the model in its metadata."""

import json
from dataclasses import asdict, field
from pathlib import Path
from typing import Annotated, Any, NotRequired

import torch
from pydantic import AfterValidator, PositiveFloat
from pydantic.dataclasses import dataclass
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from typing_extensions import TypedDict

from lcbhd.data.training_record import validated
from lcbhd.files import shipped, write_atomically
from lcbhd.models.scale import Scale
from lcbhd.runtime.errors import UserError
from lcbhd.runtime.settings import within

FORMAT = "1"
FILE_NAME = "weights.safetensors"
SHIPPED = ("lcb-net-n", "hd-bsnet-yolo11n")  # trained on HIT-UAV: see docs/models.md


class PickleError(UserError):
    """The file is a pickle, and was not opened."""


class Extension(TypedDict):
    """One of the user's registered parts, as `extensions.describe` records it."""

    name: str
    source: str
    checksum: str
    covariance: NotRequired[bool]


@dataclass(frozen=True)
class Card:
    """Each field is one metadata entry, as JSON."""

    model: str
    switches: dict[str, Any]
    classes: list[str]
    class_ids: list[int]
    imgsz: Annotated[int, within(64, 4096)]
    # The factors on a raw covariance that make its 90% and its 50% region right. None means raw.
    covariance_scale: PositiveFloat | None = None
    covariance_scale_50: PositiveFloat | None = None  # files of version 0.1 lack it
    extensions: dict[str, Extension] = field(default_factory=dict)  # by switch
    # The images that it has been trained on: see `data.training_record`. Before 0.4, unknown.
    trained_on: Annotated[str, AfterValidator(validated)] | None = field(default=None, repr=False)
    scale: Scale | None = None  # before 0.4, unknown: every image is then resized to `imgsz`
    # If it was trained on some of a dataset's classes, or on merged ones: our name for each.
    class_map: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self.classes) == len(self.class_ids) > 0:
            raise ValueError("inconsistent model card")

    @property
    def calibration(self) -> tuple[float, float] | None:
        """The factors for the 50% and the 90% region."""
        most = self.covariance_scale
        return (self.covariance_scale_50 or most, most) if most else None

    def long_side(self, own: int) -> int:
        """What training would have resized an image's long side to."""
        scale = self.scale
        return max(round(own * scale.zoom), 1) if scale and scale.one_factor else self.imgsz


def file_at(path: str | Path) -> Path:
    """The path itself, or the usual file if it is a folder."""
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def is_shipped(path: str | Path) -> bool:
    """A file or a folder of the same name comes first."""
    return path in SHIPPED and not Path(path).exists()


def locate(path: str | Path) -> Path:
    """The file to read, for a path or for the name of a shipped model."""
    return shipped("data") / f"weights/{path}.safetensors" if is_shipped(path) else file_at(path)


def write(path: Path, card: Card, tensors: dict[str, Tensor], half: bool = False) -> None:
    if half:
        tensors = _cast(tensors, torch.float32, torch.float16)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UserError("The model has values too large for half precision. Leave it out.")
    metadata = {key: json.dumps(value) for key, value in asdict(card).items()}
    # Cloned, because safetensors refuses tensors that share memory, as tied weights do.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, save(plain, metadata | {"lcbhd_format": FORMAT}))


def read(path: str | Path) -> tuple[Card, dict[str, Tensor]]:
    """From a file, a run's folder, or a shipped model's name. Never runs code from the file."""
    path = locate(path)
    if not path.is_file():
        raise UserError(f"{path} does not exist. `lcbhd train` leaves {FILE_NAME} in its folder.")
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError:
        with path.open("rb") as raw:
            start = raw.read(9)  # safetensors has a length of eight bytes, then JSON
        if start.startswith((b"PK", b"\x80")) and not start.endswith(b"{"):
            raise PickleError(
                f"{path} is a pickle, which can run code when opened. Give a run's {FILE_NAME}."
            ) from None
        raise UserError(f"{path} is cut short or is not safetensors. Copy it again.") from None
    if (version := metadata.get("lcbhd_format")) is None:
        raise UserError(f"{path} was not written by `lcbhd train`: it names no model.")
    if version != FORMAT:
        raise UserError(f"{path} has format {version}; this lcbhd reads {FORMAT}. Upgrade lcbhd.")
    try:
        entries = {key: json.loads(metadata[key]) for key in Card.__annotations__ & metadata.keys()}
        card = Card(**entries)
    except (TypeError, ValueError):
        raise UserError(f"{path} has damaged metadata. Copy it again.") from None
    if not any(name.endswith(".rezero") for name in tensors):  # before 0.4, no block had that gain
        card.switches.setdefault("rezero", False)
    return card, _cast(tensors, torch.float16, torch.float32)


def _cast(tensors: dict[str, Tensor], old: torch.dtype, new: torch.dtype) -> dict[str, Tensor]:
    return {name: t.to(new) if t.dtype == old else t for name, t in tensors.items()}
