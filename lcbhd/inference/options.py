"""What a user may change when predicting, without changing the weights."""

from dataclasses import dataclass
from numbers import Integral, Real

from lcbhd.runtime.errors import UserError


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the weights."""

    conf: float | None = None  # the lowest score that is kept
    iou: float | None = None  # NMS drops a box that overlaps a better one of its class by more
    imgsz: int | None = None  # the long side that every image, or slice, is resized to
    classes: list[int] | None = None  # those that are kept

    def __post_init__(self) -> None:
        for name, value in {"conf": self.conf, "iou": self.iou}.items():
            if value is not None and not (isinstance(value, Real) and 0 <= value <= 1):
                raise UserError(f"{name} must be from 0 to 1; got {value!r}.")
        size = self.imgsz
        if size is not None and not (isinstance(size, Integral) and 64 <= size <= 4096):
            raise UserError(f"imgsz must be a whole number from 64 to 4096; got {size!r}.")
