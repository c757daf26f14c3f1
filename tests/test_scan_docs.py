"""The examples in docs/scan.md, run as they are printed."""

import re
from pathlib import Path
from unittest import mock

import pytest
import torch
from test_scan import assert_agree

import lcbhd

PAGE = (Path(__file__).parents[1] / "docs" / "scan.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_pieces_and_decoding_give_what_the_page_says():
    names = {}
    exec("\n".join(code for code in EXAMPLES if "transformers" not in code), names)
    assert_agree({"y": torch.cat(names["pieces"], -1)}, {"y": names["y"]})
    whole = names["block"](torch.cat([names["prompt"], names["token"]], 1))
    assert_agree({"y": names["out"]}, {"y": whole[:, -1:]})


def test_the_scan_goes_under_hugging_faces_mamba(monkeypatch):
    source = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
    config = source.MambaConfig(**sizes, tie_word_embeddings=False, eos_token_id=None)
    model, tokens = source.MambaForCausalLM(config), torch.randint(1, 50, (2, 40))

    def outcome():
        output = model.train()(tokens, labels=tokens, use_cache=False)
        grads = torch.autograd.grad(output.loss, list(model.parameters()))
        generated = model.eval().generate(
            tokens, max_new_tokens=8, return_dict_in_generate=True, output_logits=True
        )
        return generated.sequences, dict(enumerate([output.logits, *grads, *generated.logits]))

    stock_tokens, stock = outcome()
    monkeypatch.setattr(source, "mamba_selective_scan", source.mamba_selective_scan)  # to undo it
    monkeypatch.setattr(lcbhd, "selective_scan", spy := mock.Mock(wraps=lcbhd.selective_scan))
    (example,) = (code for code in EXAMPLES if "transformers" in code)
    exec(example, {})
    our_tokens, ours = outcome()
    assert spy.call_count == 4  # each of two layers, in training and on the prompt
    assert_agree(ours, stock)
    assert torch.equal(our_tokens, stock_tokens) and len(our_tokens[:, 40:].unique()) > 2
