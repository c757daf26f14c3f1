"""Everything that imports mmdet, mmengine or mmcv.

Importing it also registers `WithHDBSNet`, and lets mmdet's R-CNNs run with no compiled mmcv.
"""

from lcbhd.runtime.errors import UserError

try:
    from lcbhd.mmdet import operators

    operators.supply()
    import mmdet.models  # noqa: F401
except (ImportError, AssertionError) as error:  # mmdet asserts which versions it accepts
    raise UserError(
        f"The R-CNNs need mmdet, which did not load ({error}). In the project's folder, run  "
        'pip install ".[mmdet]"  for mmdet 3.3.0, mmcv-lite 2.1.0 and mmengine 0.10.7. '
        "If you have a compiled mmcv that fails, uninstall it first."
    ) from None

from lcbhd.mmdet.inference import detect, first_stage
from lcbhd.mmdet.model import build_model, pretrained, read_checkpoint
from lcbhd.mmdet.trainer import fit

__all__ = ["build_model", "detect", "first_stage", "fit", "pretrained", "read_checkpoint"]
