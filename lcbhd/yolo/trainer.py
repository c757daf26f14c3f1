"""Ultralytics' trainer, given our model, our data and our checkpointer."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import DEFAULT_CFG_DICT
from ultralytics.utils.callbacks import get_default_callbacks
from ultralytics.utils.torch_utils import init_seeds, unwrap_model

from lcbhd.data import Dataset
from lcbhd.nn import SLMamba
from lcbhd.recipes import Recipe
from lcbhd.runs.checkpointer import Checkpointer
from lcbhd.runtime import devices, distributed
from lcbhd.ssm import Mamba
from lcbhd.yolo.dataset import TrainingSet
from lcbhd.yolo.environment import quiet
from lcbhd.yolo.model import Model
from lcbhd.yolo.optimiser import AdamWithMuon, exempt_from_decay, slowed, suits_muon


@quiet()
def fit(
    model: Model, dataset: Dataset, recipe: Recipe, device: torch.device, checkpointer: Checkpointer
) -> Model:
    """Train `model`, from its checkpoint if there is one, and return its average."""
    trainer = Trainer(model, dataset, recipe, device, checkpointer)
    with suppress(_AlreadyTrained), devices.memory_advice(recipe.batch):
        trainer.train()
    return trainer.ema.ema


class Trainer(DetectionTrainer):
    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        recipe: Recipe,
        device: torch.device,
        checkpointer: Checkpointer,
    ) -> None:
        self.dataset, self.recipe, self.checkpointer = dataset, recipe, checkpointer
        arguments = {key: v for key, v in asdict(recipe).items() if key in DEFAULT_CFG_DICT}
        arguments |= {
            "model": "lcbhd",
            "imgsz": recipe.crop or recipe.imgsz,
            "nbs": recipe.nbs or recipe.batch,
            "device": str(device),
            "save_dir": str(checkpointer.checkpoint.parent / ".ultralytics"),
            "optimizer": "AdamW",  # `auto` would ignore lr0
            "cos_lr": True,
            "warmup_bias_lr": 0.0,
            "amp": False,  # its check downloads a model, so `resume_training` turns it on
            "patience": 0,
            "plots": False,
        }
        threads = torch.get_num_threads()
        super().__init__(overrides=arguments)
        torch.set_num_threads(threads)  # Ultralytics keeps a core back: half of a small laptop
        self.model: torch.nn.Module = model
        devices.lay_out(model, device)
        model.cpu_bf16 = recipe.amp and recipe.cpu_bf16
        head, self.backbone = model.model[-1], model.backbone
        self.frozen = self.backbone.first_stage() if self.backbone and recipe.frozen else []
        for context, stride in zip(head.context, head.stride, strict=True):
            if recipe.crop and isinstance(context, SLMamba):
                context.extent = recipe.imgsz // int(stride)
        self.callbacks = defaultdict(list, get_default_callbacks())
        self.add_callback("on_train_start", lambda _: checkpointer.open_bar(len(self.train_loader)))
        self.add_callback("on_train_epoch_start", Trainer._seed_epoch)
        self.add_callback("on_train_batch_end", lambda _: checkpointer.bar.update())

    def run_callbacks(self, event: str) -> None:
        if event != "on_pretrain_routine_start":  # where loggers such as W&B would go online
            super().run_callbacks(event)

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.dataset.classes))
        return {"train": "train", "val": "val", "names": names, "nc": len(names), "channels": 3}

    def build_dataset(self, img_path: str, mode: str = "train", batch: int = 0) -> TrainingSet:
        """Ultralytics wants a validation loader too, but never reads it."""
        if mode != "train":
            return self.train_loader.dataset
        return TrainingSet(self.dataset.split("train"), self.recipe, self.args, self.data)

    def build_optimizer(self, model: Model, **options: Any) -> torch.optim.Optimizer:
        stock = exempt_from_decay(model, super().build_optimizer(model, **options))
        groups: Any = {
            group["param_group"]: group | {"fused": True} for group in stock.param_groups
        }
        weights, groups["weight"]["params"] = groups["weight"]["params"], []
        groups["muon"] = groups["weight"] | {"muon": True, "params": []}
        for p in weights:
            groups["muon" if self.recipe.muon and suits_muon(p) else "weight"]["params"].append(p)
        listed = list(groups.values())
        if self.backbone:
            listed += slowed(groups.values(), self.backbone.parameters(), self.recipe.backbone_rate)
        if self.recipe.mamba_rate < 1:
            mamba = (p for m in model.modules() if isinstance(m, Mamba) for p in m.parameters())
            matrices = groups["weight"], groups["muon"]
            listed += slowed(matrices, mamba, self.recipe.mamba_rate)
        return AdamWithMuon(listed, fused=True)

    def _setup_scheduler(self) -> None:
        if not self.recipe.decay:
            return super()._setup_scheduler()
        self.lf = lambda epoch: self.checkpointer.recipe.rate(epoch)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.lf)

    def _model_train(self) -> None:
        super()._model_train()
        for layer in self.frozen:
            layer.eval()

    def _build_train_pipeline(self) -> None:
        if self.optimizer is not None:
            # Ultralytics has halved the batch and wants to start again. This run would then differ
            # from its record, and from the runs that it is compared with.
            raise torch.OutOfMemoryError("out of memory")
        for layer in self.frozen:
            layer.requires_grad_(False)
        if distributed.count() > 1:
            # Ultralytics does this itself only for several GPUs of one machine, and then spends
            # every step on a search for unused parameters.
            self.world_size = distributed.count()
            self.model = DistributedDataParallel(self.model)
        super()._build_train_pipeline()

    def _seed_epoch(self) -> None:
        init_seeds(self.checkpointer.seed, deterministic=True)
        if not self.train_loader.num_workers:  # restarting workers would cost a GPU too much
            self.train_loader.reset()
            self.train_loader.dataset.latest.clear()  # as a resumed run finds it
            self.train_loader.dataset.crops.waiting.clear()
        self.train_loader.generator.manual_seed(self.checkpointer.seed)

    def validate(self) -> tuple[dict[str, float], float]:
        """Scoring is the checkpointer's job. No epoch is ever chosen for its score."""
        losses = {name: float(x) for name, x in self.tloss.items()}
        self.checkpointer.record(self.ema.ema, losses, float(self.optimizer.param_groups[0]["lr"]))
        self.epochs = self.checkpointer.recipe.epochs
        self.stop |= self.epoch + 1 == self.epochs
        return {}, 0.0

    def _parts(self) -> dict[str, Any]:
        model = unwrap_model(self.model)
        return {"model": model, "average": self.ema.ema, "optimizer": self.optimizer}

    def save_model(self) -> bool:
        self.checkpointer.save(
            self._parts(), updates=self.ema.updates, scaler=self.scaler.state_dict()
        )
        return True

    def resume_training(self, _: None) -> None:
        """The last step of Ultralytics' set-up, whether or not there is a checkpoint."""
        dtype = devices.precision(self.device, self.recipe.amp, self.recipe.bf16)
        self.amp = dtype != torch.float32 and dtype
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        state = self.checkpointer.resume(self._parts())
        if state.get("scaler"):  # only a run in float16 has one, and the GPU may have changed
            self.scaler.load_state_dict(state["scaler"])
        self.ema.updates = state.get("updates", 0)
        self.start_epoch = len(self.checkpointer.history)
        if self.start_epoch == self.epochs:
            raise _AlreadyTrained

    def final_eval(self) -> None:
        """The stock one scores the best epoch on the test set. We report the last."""


class _AlreadyTrained(Exception):
    """The run was killed after its last epoch; Ultralytics' loop would train one more."""
