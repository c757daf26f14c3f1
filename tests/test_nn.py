import math

import pytest
import torch

from lcbhd.nn import CBAM, SLMamba, position_encoding, saliency


def test_saliency_by_hand():
    features = torch.tensor([[[[3.0, 0, 5]], [[4.0, 1, 12]]]])  # norms 5, 1, 13
    assert saliency(features).flatten().tolist() == pytest.approx([1 / 3, 0, 1], abs=1e-6)


@pytest.mark.parametrize("value", [0.0, 2.0])
def test_flat_maps_have_finite_gradients(value):
    features = torch.full((1, 8, 3, 4), value, requires_grad=True)
    SLMamba(8)(features).sum().backward()
    assert saliency(features).eq(0).all() and features.grad.isfinite().all()


def test_position_encoding_by_hand():
    code = position_encoding(3, 5)[2 * 5 + 4]  # row 2, column 4
    slower = 10_000 ** (-1 / 16)
    expected = [math.sin(2), math.sin(2 * slower), math.cos(2), math.sin(4), math.cos(4)]
    assert code[[0, 1, 16, 32, 48]].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("shape", [(2, 16, 5, 7), (1, 3, 1, 1), (2, 20, 1, 9)])
@pytest.mark.parametrize("module", [SLMamba, CBAM])
def test_shape_is_kept_and_images_do_not_mix(module, shape):
    block, x = module(shape[1]), torch.randn(shape)
    assert block(x).shape == shape
    torch.testing.assert_close(block(torch.cat([x, 100 * x]))[: len(x)], block(x))


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_scan_is_causal_in_raster_order(bidirectional):
    block = SLMamba(8, sdm=False, cbam=False, bidirectional=bidirectional)
    x = torch.randn(1, 8, 4, 5, requires_grad=True)
    block(x)[0, :, 2, 1].square().sum().backward()
    seen = x.grad.abs().sum(1).flatten() > 0
    assert seen.tolist() == [bidirectional or token <= 11 for token in range(20)]


def test_sl_mamba_equals_its_equations():
    block, P = SLMamba(16), torch.randn(1, 16, 3, 4)
    M = P.square().sum(1).sqrt()
    F = P * (M - M.min()) / (M.max() - M.min())
    f = torch.stack([F[0, :, row, column] for row in range(3) for column in range(4)])
    W, b = block.position.weight, block.position.bias
    u = (torch.cat([f, position_encoding(3, 4)], 1) @ W.T + b + f)[None]
    for layer in block.blocks:
        u = u + layer.mamba(layer.norm(u))
    torch.testing.assert_close(block(P), block.cbam(P + u[0].T.reshape(16, 3, 4)))


def test_cbam_equals_woo_et_al():
    block, x = CBAM(32), torch.randn(2, 32, 6, 5)
    pools = torch.nn.AdaptiveAvgPool2d(1), torch.nn.AdaptiveMaxPool2d(1)
    y = x * sum(block.mlp(pool(x).flatten(1)) for pool in pools).sigmoid().view(2, 32, 1, 1)
    maps = torch.cat([y.mean(1, keepdim=True), y.max(1, keepdim=True).values], 1)
    torch.testing.assert_close(block(x), y * block.conv(maps).sigmoid())
    assert sum(p.numel() for c in (128, 256, 512) for p in CBAM(c).parameters()) == 43_302


def test_windows_train_the_whole_pictures_position_code():
    block, seen = SLMamba(8), []
    block.extent = 5
    block.position.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][..., 8:]))
    block.embed(torch.zeros(300, 8, 2, 3)), block.eval().embed(torch.zeros(1, 8, 2, 3))
    whole = position_encoding(5, 5).view(5, 5, 64)
    windows = [whole[y : y + 2, x : x + 3].flatten(0, 1) for y in range(4) for x in range(3)]
    assert torch.equal(seen[0].unique(dim=0), torch.stack(windows).unique(dim=0))
    assert torch.equal(seen[1][0], windows[0])


def test_stored_position_codes_cannot_be_spoilt():
    block, x = SLMamba(8), torch.randn(1, 8, 13, 1)
    with torch.inference_mode():
        before = block(x)
        position_encoding(13, 1, x.device).zero_()
    (after := block(x)).sum().backward()
    torch.testing.assert_close(after, before)
