"""The Mamba block as a drop-in for mamba-ssm's."""

import copy

import pytest
import torch
from test_scan import assert_agree

from lcbhd import UserError, selective_scan
from lcbhd.ssm import Mamba


def test_a_stand_in_scan_is_called_also_by_a_copy():
    def doubled(u, delta, A, B, C, D, z, delta_bias, *, delta_softplus):
        return 2 * selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)

    stock, block, tokens = Mamba(8), Mamba(8, scan=doubled), torch.randn(2, 9, 8)
    block.load_state_dict(stock.state_dict())
    assert_agree({"y": copy.deepcopy(block)(tokens)}, {"y": 2 * stock(tokens)})


def test_mamba_ssms_function_fits_as_the_scan(mamba_ssm):
    stock, block, tokens = Mamba(8), Mamba(8, scan=mamba_ssm.scan), torch.randn(2, 9, 8)
    block.load_state_dict(stock.state_dict())
    assert_agree({"y": block(tokens)}, {"y": stock(tokens)})


@pytest.mark.parametrize("options", [{"scan": "cpu"}, {"scan": selective_scan, "backend": "cpu"}])
def test_a_scan_is_a_function_without_a_backend(options):
    with pytest.raises(UserError, match="scan must be a function"):
        Mamba(8, **options)
