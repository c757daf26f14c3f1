"""HD-BSNet's block: HDPM, then BSMM, then PMFM, on the finest map of any feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn

from lcbhd.nn.bsmm import BSMM
from lcbhd.nn.focus import LAPM, PMFM
from lcbhd.nn.hdpm import HDPM, WIRINGS
from lcbhd.runtime.errors import require_choice

FOCUSES = {"pmfm": PMFM, "lapm": LAPM}


class HDBSNet(nn.Module):
    """(the network's input image, the pyramid from fine to coarse) -> it, with a new P2.

    `hdpm`, `bsmm` and `pmfm` give the rows of the paper's Table 4, and `focus` those of Table 5.
    A part that is switched off is not built.
    """

    def __init__(
        self,
        channels: int,
        top_channels: int,
        hdpm: bool = True,
        bsmm: bool = True,
        pmfm: bool = True,
        wiring: str = "paper",
        focus: str = "pmfm",
    ) -> None:
        super().__init__()
        require_choice("wiring", wiring, WIRINGS)
        require_choice("focus", focus, FOCUSES)
        self.hdpm = HDPM(channels, wiring) if hdpm else None
        self.bsmm = BSMM(channels, top_channels, wiring) if bsmm else None
        self.focus = FOCUSES[focus](channels) if pmfm else nn.Identity()
        self.residual = wiring == "released" and (hdpm or bsmm)

    def maps(self, image: Tensor, pyramid: Sequence[Tensor]) -> dict[str, Tensor]:
        """Every stage by name; `focused` is the new P2."""
        x = pyramid[0]
        maps: dict[str, Tensor] = {}
        if self.hdpm is not None:
            maps |= self.hdpm.maps(image, x)
            x = maps["enhanced"]
        if self.bsmm is not None:
            maps |= self.bsmm.maps(x, pyramid[-1])
            x = maps["separated"]
        return maps | {"focused": self.focus(x + pyramid[0] if self.residual else x)}

    def forward(self, image: Tensor, pyramid: Sequence[Tensor]) -> list[Tensor]:
        return [self.maps(image, pyramid)["focused"], *pyramid[1:]]
