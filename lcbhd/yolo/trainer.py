"""Ultralytics' trainer, given our model, our data and a checkpoint that survives a kill."""

import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import DEFAULT_CFG_DICT
from ultralytics.utils.callbacks import get_default_callbacks
from ultralytics.utils.torch_utils import init_seeds

from lcbhd import progress
from lcbhd.data import Dataset
from lcbhd.errors import UserError
from lcbhd.files import write_atomically
from lcbhd.recipes import Recipe
from lcbhd.yolo.dataset import TrainingSet
from lcbhd.yolo.model import Model
from lcbhd.yolo.optimiser import AdamWithMuon, suits_muon

History = list[dict[str, float]]


class Trainer(DetectionTrainer):
    """Trains `model`, from `checkpoint` if that file exists, and leaves the result in `ema.ema`.

    After each epoch `review(averaged model, history)` may add figures to the history's last row.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        recipe: Recipe,
        device: torch.device,
        checkpoint: Path,
        review: Callable[[Model, History], None],
    ) -> None:
        self.dataset, self.recipe = dataset, recipe
        self.checkpoint, self.review = checkpoint, review
        self.history: History = []
        arguments = {key: v for key, v in asdict(recipe).items() if key in DEFAULT_CFG_DICT}
        arguments |= {
            "model": "lcbhd",
            "imgsz": recipe.crop or recipe.imgsz,
            "nbs": recipe.nbs or recipe.batch,
            "device": str(device),
            "save_dir": str(checkpoint.parent / ".ultralytics"),
            "optimizer": "AdamW",  # `auto` would ignore lr0
            "cos_lr": True,
            "warmup_bias_lr": 0.0,
            "amp": "bf16" if recipe.bf16 and device.type == "cuda" else False,
            "patience": 0,
            "plots": False,
        }
        threads = torch.get_num_threads()
        super().__init__(overrides=arguments)
        torch.set_num_threads(threads)  # Ultralytics keeps a core back: half of a small laptop
        self.model = model.to(memory_format=torch.channels_last)
        self.callbacks = defaultdict(list, get_default_callbacks())
        self.add_callback("on_train_start", Trainer._open_bar)
        self.add_callback("on_train_epoch_start", Trainer._seed_epoch)
        self.add_callback("on_train_batch_end", lambda trainer: trainer.bar.update())

    def run_callbacks(self, event: str) -> None:
        if event != "on_pretrain_routine_start":  # where loggers such as W&B would go online
            super().run_callbacks(event)

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.dataset.classes))
        return {"train": "train", "val": "val", "names": names, "nc": len(names), "channels": 3}

    def build_dataset(self, img_path: str, mode: str = "train", batch: int = 0) -> TrainingSet:
        """Training images only. Ultralytics wants a validation loader too, but never reads it."""
        return TrainingSet(self.dataset.split("train"), self.recipe, self.args, self.data)

    def build_optimizer(self, model: Model, **options: Any) -> torch.optim.Optimizer:
        """Weight decay would pull A towards -1 and D towards 0; Mamba exempts both."""
        stock = super().build_optimizer(model, **options)
        groups = {group["param_group"]: group | {"fused": True} for group in stock.param_groups}
        exempt = {p for name, p in model.named_parameters() if name.endswith((".A_log", ".D"))}
        weights, groups["weight"]["params"] = groups["weight"]["params"], []
        groups["muon"] = groups["weight"] | {"muon": True, "params": []}
        for p in weights:
            kind = "muon" if self.recipe.muon and suits_muon(p) else "weight"
            groups["bn" if p in exempt else kind]["params"].append(p)
        return AdamWithMuon(list(groups.values()), fused=True)

    def _build_train_pipeline(self) -> None:
        if self.batch_size != self.recipe.batch:  # Ultralytics halves it and starts the epoch again
            progress.note(f"Out of memory: trying batches of {self.batch_size}.")
        super()._build_train_pipeline()

    def _open_bar(self) -> None:
        steps = len(self.train_loader)
        done, total = self.start_epoch * steps, self.epochs * steps
        self.bar = progress.bar((), "Training", initial=done, total=total, unit="step", leave=True)

    def _seed_epoch(self) -> None:
        """Each epoch has its own seed, so a resumed run draws what an unbroken one would."""
        seed = (self.recipe.seed * 1_000_003 + self.epoch) % 2**32
        init_seeds(seed, deterministic=True)
        if not self.train_loader.num_workers:  # restarting workers would cost a GPU too much
            self.train_loader.reset()
        self.train_loader.generator.manual_seed(seed)

    def validate(self) -> tuple[dict[str, float], float]:
        """Scoring is `review`'s job. No epoch is ever chosen for its score."""
        if not self.loss.isfinite():
            raise UserError(f"The loss is not finite in epoch {self.epoch + 1}. Try a lower lr0.")
        losses = {name: float(value) for name, value in self.tloss.items()}
        self.history.append({"epoch": self.epoch + 1, **losses})
        self.review(self.ema.ema, self.history)
        self.bar.set_postfix(epoch=self.epoch + 1, loss=sum(losses.values()), refresh=False)
        return {}, 0.0

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "average": self.ema.ema, "optimizer": self.optimizer}

    def save_model(self) -> bool:
        """The stock checkpoint is half precision, written in place, and runs code when opened."""
        state = {name: part.state_dict() for name, part in self._parts().items()}
        buffer = io.BytesIO()
        torch.save(state | {"updates": self.ema.updates, "history": self.history}, buffer)
        write_atomically(self.checkpoint, buffer.getbuffer())
        return True

    def resume_training(self, _: None) -> None:
        if not self.checkpoint.exists():
            return
        try:
            state = torch.load(self.checkpoint, map_location=self.device, weights_only=True)
        except (RuntimeError, EOFError, OSError, UnpicklingError):
            advice = "Copy it again, or remove it to start the run afresh."
            raise UserError(f"{self.checkpoint} is damaged. {advice}") from None
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.ema.updates, self.history = state["updates"], state["history"]
        self.start_epoch = len(self.history)
        progress.note(f"Resuming after epoch {self.start_epoch} of {self.epochs}.")
        if self.start_epoch == self.epochs:
            raise _AlreadyTrained

    def train(self) -> None:
        try:
            super().train()
        except _AlreadyTrained:
            return
        finally:
            if hasattr(self, "bar"):
                self.bar.close()

    def final_eval(self) -> None:
        """The stock one scores the best epoch on the reported split. We report the last."""


class _AlreadyTrained(Exception):
    """The run was killed after its last epoch; Ultralytics' loop would train one more."""
