"""mmengine's runner, given our model, our data and our checkpointer."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from mmdet.datasets.transforms import PackDetInputs, RandomFlip
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.dataset import Compose, DefaultSampler, pseudo_collate
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.runner import Runner, set_random_seed
from torch.utils.data import DataLoader

from lcbhd.data import Dataset
from lcbhd.data.crops import CropDataset
from lcbhd.mmdet.model import Model
from lcbhd.recipes import RCNNRecipe
from lcbhd.runs.checkpointer import Checkpointer
from lcbhd.runtime import devices, distributed


class TrainingSet(torch.utils.data.Dataset):
    def __init__(self, crops: CropDataset) -> None:
        self.crops = crops
        chances = {"horizontal": crops.recipe.fliplr, "vertical": crops.recipe.flipud}
        flips = [RandomFlip(chance, direction) for direction, chance in chances.items()]
        self.pipeline = Compose([*flips, PackDetInputs(meta_keys=["img_shape"])])

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample, image, boxes = self.crops[index]
        whole, cut = HorizontalBoxes(boxes), HorizontalBoxes(boxes)
        cut.clip_(image.shape[:2])
        return self.pipeline(
            {
                "img": image.copy(),
                "img_shape": image.shape[:2],
                "gt_bboxes": cut,
                "gt_bboxes_labels": sample.labels.astype(np.int64),
                "gt_ignore_flags": (cut.areas <= whole.areas / 4).numpy(),  # mostly out of view
            }
        )


class _Runner(Runner):
    def wrap_model(self, _: None, model: Model) -> Any:
        """The stock one moves the model to a device of its own choice."""
        if distributed.count() == 1:
            return model
        return MMDistributedDataParallel(module=model)

    def setup_env(self, _: object) -> None:
        """The stock one changes how the whole program starts processes."""
        self._rank, self._world_size, self._timestamp = (
            distributed.rank(),
            distributed.count(),
            "log",
        )

    def _init_model_weights(self) -> None:
        """The model comes initialised."""

    def _log_env(self, _: object) -> None:
        """The stock one looks for compilers."""

    def build_visualizer(self, _: object) -> None:
        """The stock one opens a matplotlib figure."""

    def dump_config(self) -> None:
        """run.json is the record."""


class _Precision(AmpOptimWrapper):
    """Steps in any precision. The stock one needs CUDA, and scales gradients in bfloat16 too."""

    def __init__(self, device_type: str, dtype: torch.dtype, **options: Any) -> None:
        OptimWrapper.__init__(self, **options)
        self.device_type, self.cast_dtype, self._scale_update_param = device_type, dtype, None
        self.loss_scaler = torch.amp.GradScaler(device_type, enabled=dtype == torch.float16)

    @contextmanager
    def optim_context(self, _: Model) -> Iterator[None]:
        with torch.autocast(self.device_type, self.cast_dtype, self.cast_dtype != torch.float32):
            yield

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only a run in float16 has a scaler's state, and the GPU may have changed."""
        super().load_state_dict({k: v for k, v in state.items() if k != "loss_scaler" or v})


class _CheckpointerHook(Hook):
    priority = "LOWEST"

    def __init__(self, model: Model, checkpointer: Checkpointer) -> None:
        self.model, self.checkpointer = model, checkpointer

    def _parts(self, runner: Any) -> dict[str, Any]:
        schedules = {f"schedule {i}": part for i, part in enumerate(runner.param_schedulers)}
        return {"model": self.model, "optimizer": runner.optim_wrapper, **schedules}

    def before_run(self, runner: Any) -> None:
        self.checkpointer.resume(self._parts(runner))
        done, steps = len(self.checkpointer.history), len(runner.train_dataloader)
        runner.train_loop._epoch, runner.train_loop._iter = done, done * steps
        self.checkpointer.open_bar(steps)

    def before_train_epoch(self, runner: Any) -> None:
        set_random_seed(self.checkpointer.seed)
        runner.train_dataloader.sampler.set_epoch(runner.epoch)
        runner.train_dataloader.dataset.crops.waiting.clear()  # as a resumed run finds it
        self.sums: Any = Counter()
        if (recipe := self.checkpointer.recipe).decay and runner.epoch:  # the first warms up
            for group in runner.optim_wrapper.param_groups:
                group["lr"] = recipe.lr0 * recipe.rate(runner.epoch)

    def before_train_iter(self, runner: Any, **_: object) -> None:
        self.rate = float(runner.optim_wrapper.param_groups[0]["lr"])

    def after_train_iter(self, runner: Any, outputs: dict[str, Any], **_: object) -> None:
        self.sums.update({key: loss.detach() for key, loss in outputs.items() if "loss_" in key})
        self.checkpointer.bar.update()

    def after_train_epoch(self, runner: Any) -> None:
        steps = len(runner.train_dataloader)
        losses = {key: float(total) / steps for key, total in self.sums.items()}
        self.checkpointer.record(self.model.eval(), losses, self.rate)
        runner.train_loop._max_epochs = self.checkpointer.recipe.epochs
        self.checkpointer.save(self._parts(runner))


def fit(
    model: Model,
    dataset: Dataset,
    recipe: RCNNRecipe,
    device: torch.device,
    checkpointer: Checkpointer,
) -> Model:
    """Train `model`, from its checkpoint if there is one, and return it in eval mode."""
    images = TrainingSet(CropDataset(dataset.split("train"), recipe))
    loader = DataLoader(
        images,
        recipe.batch // distributed.count(),
        sampler=DefaultSampler(images, seed=recipe.seed),
        num_workers=recipe.workers if device.type == "cuda" else 0,
        collate_fn=pseudo_collate,
    )
    unwanted = ("runtime_info", "timer", "sampler_seed", "logger", "checkpoint")
    runner = _Runner(
        model.to(device).train(),
        str(checkpointer.checkpoint.parent / ".mmengine"),
        train_dataloader=loader,
        train_cfg={"by_epoch": True, "max_epochs": recipe.epochs},
        optim_wrapper=_optimiser(recipe, device),
        param_scheduler=_schedule(recipe, recipe.epochs * len(loader)),
        default_hooks=dict.fromkeys(unwanted),
        custom_hooks=[_CheckpointerHook(model, checkpointer)],
        default_scope=None,
        log_level="ERROR",
        randomness={"seed": recipe.seed},
        experiment_name=uuid4().hex,  # mmengine keeps a logger and more under each name
    )
    with devices.memory_advice(recipe.batch):
        runner.train()
    return model.eval()


def _optimiser(recipe: RCNNRecipe, device: torch.device) -> dict[str, Any]:
    rates = {"lr": recipe.lr0, "weight_decay": recipe.weight_decay}
    wrapper: dict[str, Any] = {"optimizer": {"type": "SGD", "momentum": recipe.momentum, **rates}}
    if recipe.adamw:
        adamw = {"type": "AdamW", "betas": (recipe.momentum, 0.999), "fused": True, **rates}
        wrapper = {"optimizer": adamw, "clip_grad": {"max_norm": 10}}
    dtype = devices.precision(device, recipe.amp, recipe.bf16, recipe.cpu_bf16)
    return wrapper | {"type": _Precision, "device_type": device.type, "dtype": dtype}


def _schedule(recipe: RCNNRecipe, steps: int) -> list[dict[str, Any]]:
    drops = [max(steps * 2 // 3, 1), max(steps * 11 // 12, 1)]
    schedule = [{"type": "MultiStepLR", "milestones": drops, "by_epoch": False}]
    longest = steps // 4
    if recipe.decay:  # the hook sets each later epoch's rate, since their number may change
        schedule, longest = [], steps // recipe.epochs
    if (warmup := min(recipe.warmup_steps, longest)) > 1:
        schedule.append(
            {"type": "LinearLR", "start_factor": 0.001, "end": warmup, "by_epoch": False}
        )
    return schedule
