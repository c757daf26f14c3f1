"""The R-CNNs' convolution for small maps, against torch's own."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from lcbhd.mmdet import build_model, convolution


@pytest.mark.parametrize("size", [(4, 4), (5, 3), (1, 7), (20, 20)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "groups"),
    [(3, 1, 1, 1, 1), (3, 2, 1, 1, 1), (1, 2, 0, 1, 1), (3, 1, 2, 2, 1), (3, 1, 1, 1, 2),
     (1, 1, 1, 1, 1)],
)  # fmt: skip
def test_outputs_and_gradients_are_torchs(size, kernel, stride, padding, dilation, groups):
    torch.manual_seed(0)
    stock = nn.Conv2d(6, 4, kernel, stride, padding, dilation, groups).double()
    ours = deepcopy(stock)
    convolution.speed_up(ours)
    x = torch.randn(2, 6, *size, dtype=torch.double, requires_grad=True)

    def results(conv):
        y = conv(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])

    torch.testing.assert_close(results(ours), results(stock))


def test_a_resnet_takes_the_product_only_in_training_and_on_few_cells():
    conv = build_model("faster-rcnn", 1, depth=18, width=16).backbone.layer4[1].conv1

    def is_convolution(side):
        return "Convolution" in conv(torch.zeros(2, 512, side, side)).grad_fn.name()

    assert not is_convolution(4)
    assert is_convolution(8)
    conv.eval()
    assert is_convolution(4)
