import json
import random
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils import DEFAULT_CFG_DICT

import lcbhd
from lcbhd import UserError, recipes
from lcbhd.data import Sample
from lcbhd.models import weights
from lcbhd.runs.checkpointer import Checkpointer
from lcbhd.ssm import Mamba
from lcbhd.training.planning import make_plan
from lcbhd.yolo import build_model
from lcbhd.yolo.dataset import TrainingSet
from lcbhd.yolo.optimiser import AdamWithMuon, orthogonalise
from lcbhd.yolo.trainer import Trainer


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_records_itself(run, yolo_folder):
    test_set = lcbhd.data.load(yolo_folder).with_splits("own").split("val")
    assert run.plan["splits"]["val"] == [sample.name for sample in test_set]
    assert run.plan["recipe"]["box"] == 0.3
    assert [row["epoch"] for row in run.metrics["history"]] == [1, 2]
    assert (run.metrics["split"], run.metrics["images"], run.metrics["cap"]) == (
        "val",
        len(test_set),
        100,
    )
    card, tensors = weights.read(run.folder)
    assert card.classes == ["car", "tank", "plane"]
    assert tensors["model.22.context.0.blocks.1.mamba.A_log"].dtype == torch.float32


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", ["first epoch", "second epoch", "saving", "scoring"])
def test_a_killed_run_resumes_to_the_same_weights(
    run, yolo_folder, tiny, tmp_path, monkeypatch, moment
):
    def die(*_, **__):
        raise Killed

    def on_epoch(history):
        if (moment, len(history)) in (("first epoch", 1), ("second epoch", 2)):
            die()
        if (moment, len(history)) == ("saving", 2):
            monkeypatch.setattr("os.fsync", die)

    if moment == "scoring":
        monkeypatch.setattr("lcbhd.training.fitting.Findings", die)
    with pytest.raises(Killed):
        options = {"recipe": "laptop", "device": "cpu", "on_epoch": on_epoch}
        lcbhd.train("lcb-net-n", yolo_folder, tmp_path, **options, **tiny)
    monkeypatch.undo()
    epochs = []
    options = {"device": "cpu", "on_epoch": lambda history: epochs.append(len(history))}
    resumed = lcbhd.train("lcb-net-n", yolo_folder, tmp_path, resume=True, **options)
    assert epochs == {"first epoch": [1, 2], "scoring": []}.get(moment, [2])
    expected = weights.read(run.weights)[1]
    torch.testing.assert_close(weights.read(resumed.weights)[1], expected, rtol=0, atol=0)


def test_a_checkpoint_of_another_memory_format_resumes_alike(run, yolo_folder, tiny, tmp_path):
    """A Mac and CUDA on Windows store filters with channels first. A CPU trains them last."""

    def on_epoch(history):
        if len(history) == 2:
            raise Killed

    train = partial(lcbhd.train, "lcb-net-n", yolo_folder, tmp_path, device="cpu")
    with pytest.raises(Killed):
        train(recipe="laptop", on_epoch=on_epoch, **tiny)
    stored = torch.load(file := tmp_path / "checkpoint.pt")
    for state in stored["optimizer"]["state"].values():
        state.update({key: tensor.contiguous() for key, tensor in state.items()})
    torch.save(stored, file)
    resumed, expected = weights.read(train(resume=True).weights)[1], weights.read(run.weights)[1]
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_a_run_is_never_overwritten(run, yolo_folder, tiny, capsys):
    before = contents(run.folder)
    with pytest.raises(UserError, match="not an empty folder.*--resume"):
        lcbhd.train("lcb-net-n", yolo_folder, run.folder, **tiny)
    with pytest.raises(UserError, match="Cannot resume.*epochs"):
        lcbhd.train("lcb-net-n", yolo_folder, run.folder, resume=True, epochs=9)
    lcbhd.train("lcb-net-n", yolo_folder, run.folder, resume=True)
    assert "is finished" in capsys.readouterr().err
    assert contents(run.folder) == before


def test_default_folders_are_new_and_held_by_one_process(tmp_path, monkeypatch):
    from lcbhd.files import new_folder
    from lcbhd.runs import Run

    monkeypatch.chdir(tmp_path)
    folders = [new_folder(None, "a") for _ in range(3)]
    assert [folder.name for folder in folders] == ["a", "a-2", "a-3"]
    with Run(folders[0]).held(), pytest.raises(UserError, match="Another process"):
        Run(folders[0]).held().__enter__()


def test_the_papers_recipe_opens_no_socket_and_writes_only_its_run(yolo_folder, tmp_path):
    code = f"""
import sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(arguments)
        raise OSError("offline")
sys.addaudithook(refuse)
sys.modules["polars"] = None
from lcbhd.cli import main
options = "train lcb-net-n --recipe paper --epochs 2 --imgsz 64 --device cpu --set close_mosaic=1"
assert main([*options.split(), "--data", {ascii(str(yolo_folder))}]) == 0
assert not attempts, attempts
"""
    before = contents(yolo_folder)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert contents(yolo_folder) == before
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    plan = json.loads((tmp_path / "runs/lcb-net-n-toy/run.json").read_text())
    assert (plan["recipe_name"], plan["recipe"]["mosaic"]) == ("paper", 1)


def test_a_damaged_picture_stops_the_run_before_it_starts(yolo_folder, tmp_path):
    folder = shutil.copytree(yolo_folder, tmp_path / "toy")
    picture = folder / "images/0010.png"
    picture.write_bytes(picture.read_bytes()[:-500])
    with pytest.raises(UserError, match="0010.png"):
        lcbhd.train("yolov8n", folder, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_what_fits_and_names_the_rest(run, tiny, tmp_path, capsys):
    other_classes = lcbhd.data.scenes(10, 64)
    other_classes.classes = ["a", "b", "c"]
    options = tiny | {"init": run.weights, "lr0": 0, "layers": 3, "epochs": 1}
    tuned = lcbhd.train("lcb-net-n", other_classes, tmp_path, **options)
    assert "new ones are in model.22.context, the class layer." in capsys.readouterr().err
    before, after = weights.read(run.weights)[1], weights.read(tuned.weights)[1]
    for name, kept in (("model.0.conv.weight", True), ("model.22.cv3.0.2.weight", False)):
        assert torch.allclose(before[name], after[name]) == kept


def test_init_coco_reads_an_ultralytics_checkpoint(yolo_folder, tiny, tmp_path, monkeypatch):
    official = DetectionModel("yolov8n.yaml", nc=80, verbose=False).half()
    torch.save({"model": official, "train_args": {}}, tmp_path / "yolov8n.pt")
    monkeypatch.setattr("lcbhd.yolo.model.cache_folder", lambda: tmp_path)
    options = tiny | {"init": "coco", "lr0": 0, "epochs": 1, "seed": 5}
    run = lcbhd.train("lcb-net-n", yolo_folder, tmp_path / "run", **options)
    name = "model.22.cv2.1.0.conv.weight"
    torch.testing.assert_close(
        weights.read(run.weights)[1][name], official.state_dict()[name].float()
    )


def test_optimiser_and_threads(tmp_path):
    model, threads = build_model("lcb-net-n", 3), torch.get_num_threads()
    checkpointer = Checkpointer(recipes.Recipe(), tmp_path / "checkpoint.pt", print)
    arguments = lcbhd.data.scenes(10), checkpointer.recipe, torch.device("cpu"), checkpointer
    optimizer = Trainer(model, *arguments).build_optimizer(model, name="AdamW", decay=0.1)
    decay = {p: group["weight_decay"] for group in optimizer.param_groups for p in group["params"]}
    block = model.model[-1].context[0].blocks[0].mamba
    assert [decay[p] for p in (block.A_log, block.D, block.in_proj.weight)] == [0, 0, 0.1]
    assert len(decay) == len(list(model.parameters())) and torch.get_num_threads() == threads


@pytest.mark.parametrize("crop", [0, 96, 128])
def test_labels_stay_on_their_object_through_augmentation(crop):
    image = np.zeros((200, 512, 3), np.uint8)
    image[20:80, 400:490, 0] = 255
    sample = Sample("a", image, 512, 200, np.array([[400.0, 20, 490, 80]]), np.array([0]))
    changes = {"crop": crop, "imgsz": 256, "background": 0, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
    recipe = recipes.fitted(recipes.RECIPES["laptop"], True, changes)
    shared = {key: value for key, value in vars(recipe).items() if key in DEFAULT_CFG_DICT}
    args = get_cfg(overrides=shared | {"imgsz": crop or 256, "nbs": 16})
    dataset = TrainingSet([sample], recipe, args, {"names": {0: "a"}})
    random.seed(0)
    for _ in range(40):
        item = dataset[0]
        red = item["img"][0].int() - item["img"][2] > 127
        (top, left), (bottom, right) = red.nonzero().amin(0), red.nonzero().amax(0) + 1
        expected = torch.tensor(
            [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        )
        torch.testing.assert_close(item["bboxes"][0] * len(red), expected, atol=1.2, rtol=0)


def test_no_label_lies_on_padding():
    """Windows at an image's edge, zoomed out, still show every object that they label."""
    boxes = np.array([[x, y, x + 12, y + 12] for x in range(0, 244, 20) for y in range(0, 160, 20)])
    white = np.full((160, 256, 3), 255, np.uint8)
    sample = Sample("a", white, 256, 160, boxes.astype(np.float32), np.zeros(len(boxes), int))
    plain = {"mosaic": 0.0, "translate": 0.0, "hsv_s": 0.0, "hsv_v": 0.0, "imgsz": 96}
    recipe = recipes.fitted(recipes.RECIPES["laptop"], False, {"crop": 96, "imgsz": 256})
    dataset = TrainingSet([sample], recipe, get_cfg(overrides=plain), {"names": {0: "a"}})
    random.seed(0)
    for _ in range(40):
        item = dataset[0]
        x, y = (item["bboxes"][:, :2] * 96).long().T
        assert len(x) and item["img"][0, y, x].min() == 255


@pytest.mark.parametrize("shape", [(16, 40), (48, 20)])
def test_muon_steps_match_torchs(shape):
    start = torch.randn(shape)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimisers = (
        AdamWithMuon([{"params": [ours], "muon": True}], **options),
        torch.optim.Muon([theirs], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
    )
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # theirs rounds to bfloat16


def test_a_two_pixel_object_keeps_its_label():
    box = np.array([[30.0, 30, 32, 32]])
    sample = Sample("a", np.zeros((64, 64, 3), np.uint8), 64, 64, box, np.array([0]))
    args = get_cfg(overrides={"mosaic": 0.0, "imgsz": 64})
    dataset = TrainingSet([sample], recipes.Recipe(imgsz=64), args, {"names": {0: "a"}})
    assert [len(dataset[0]["bboxes"]) for _ in range(20)] == [1] * 20


def test_resume_refuses_other_labels_and_a_damaged_checkpoint(run, yolo_folder, tmp_path):
    shutil.copy(run.plan_file, tmp_path)
    relabelled = lcbhd.data.load(yolo_folder)
    relabelled.samples[0].boxes += 1
    with pytest.raises(UserError, match="other values for labels"):
        lcbhd.train("lcb-net-n", relabelled, tmp_path, resume=True)
    (tmp_path / "checkpoint.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match="checkpoint.pt is damaged"):
        lcbhd.train("lcb-net-n", yolo_folder, tmp_path, resume=True)


@pytest.mark.parametrize("rank", [1, 5, 128])
def test_muons_rounds_are_accurate_on_gradients_of_low_rank(rank):
    gradient = torch.randn(128, rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, 576)
    u, s, vh = torch.linalg.svd(gradient.double() / gradient.norm(), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert (orthogonalise(gradient) - u * s @ vh).norm() < 0.01 * s.norm()


def test_a_run_from_before_a_setting_existed_resumes_but_not_on_other_splits(run, yolo_folder):
    stored, dataset = run.plan, lcbhd.data.load(yolo_folder)
    del stored["recipe"]["splits"], stored["recipe"]["threads"], stored["switches"]["merge"]
    resumed = partial(make_plan, "lcb-net-n", dataset, "laptop", None, {}, torch.device("cpu"))
    assert resumed(stored=stored)[0] | {"data": str(yolo_folder), "format": None} == run.plan
    dataset.splits = dict(dataset.splits)
    dataset.splits["train"].append(dataset.splits["val"].pop())
    for plan in (stored, run.plan):
        with pytest.raises(UserError, match="other values for splits"):
            resumed(stored=plan)


def test_lcbhd_has_no_published_weights(tmp_path):
    with pytest.raises(UserError, match="no published coco weights"):
        lcbhd.train("lcbhd-n", lcbhd.data.scenes(5, 64), tmp_path, init="coco")


def test_mambas_matrices_take_smaller_steps_and_nothing_else_does(tmp_path, monkeypatch, tiny):
    rates, build = {}, Trainer.build_optimizer

    def spy(self, model, **options):
        groups = build(self, model, **options).param_groups
        rate = {p: group["lr"] / self.recipe.lr0 for group in groups for p in group["params"]}
        blocks = tuple(name for name, m in model.named_modules() if isinstance(m, Mamba))
        for name, p in model.named_parameters():
            matrix = name.startswith(blocks) and name.endswith(".weight")
            rates.setdefault(matrix, set()).add(round(rate.get(p, 1), 6))
        raise InterruptedError

    monkeypatch.setattr(Trainer, "build_optimizer", spy)
    with pytest.raises(InterruptedError):
        lcbhd.train("lcb-net-n", lcbhd.data.scenes(10, 64), tmp_path, device="cpu", **tiny)
    assert rates == {True: {0.1}, False: {1}}


def test_a_finished_run_removes_only_the_checkpoints_that_it_supersedes(
    tmp_path, monkeypatch, tiny
):
    def stop(history):
        if len(history) == 2:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    train = partial(lcbhd.train, "yolov8n", device="cpu", **tiny | {"tune_every": 0})
    data, fainter = lcbhd.data.scenes(10, 64), lcbhd.data.scenes(10, 64, contrast=0.5)
    for images, seed in [(data, 0), (data, 1), (fainter, 0)]:
        with pytest.raises(KeyboardInterrupt):
            train(images, seed=seed, on_epoch=stop)
    train(data)
    left = sorted(file.parent.name for file in tmp_path.glob("runs/*/checkpoint.pt"))
    assert left == ["yolov8n-scenes-2", "yolov8n-scenes-3"]
