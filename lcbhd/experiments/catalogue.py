"""Every experiment. A row is a model and its switches, as `lcbhd train` takes them."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Any

from lcbhd.experiments.design import Experiment, Part, Settings, spelt
from lcbhd.models.registry import FREE_GAINS

Rows = dict[str, str]


def pairs(text: str) -> Settings:
    return dict(pair.split("=") for pair in text.split())


def part(dataset: str, settings: str, minutes: float, **options: Any) -> Part:
    return Part(dataset, pairs(settings), minutes, **options)


# The papers' datasets and recipes, for a GPU.
VISDRONE = part("visdrone", "recipe=paper splits=full", 240)
WIDERPERSON = part("widerperson", "recipe=paper splits=full", 240)
NWPU = part("nwpu-vhr-10", "recipe=paper splits=full", 30)
COCO128 = part("coco128", "recipe=paper init=coco splits=seen", 10)
COCO128_HELD_OUT = part("coco128", "recipe=paper init=coco splits=full", 10, paper="")
DUT = part("dut-anti-uav", "recipe=paper splits=test", 180)
AI_TOD = part("ai-tod", "recipe=ai-tod init=imagenet splits=trainval", 1800)
VISDRONE_RCNN = part("visdrone", "recipe=visdrone init=imagenet splits=full", 360)

# The same questions, for a CPU. One thread a run makes its figures repeat.
_SHORT = "recipe=short threads=1"
NWPU_SMALL = part("nwpu-vhr-10", _SHORT, 3)
NWPU_LONG = part("nwpu-vhr-10", "recipe=laptop threads=1", 35, seeds=(0,))
NWPU_AUTO = part("nwpu-vhr-10", "recipe=auto threads=1 steps=25", 8)
SIRST = part("sirst", f"{_SHORT} imgsz=320 batch=8 epochs=5 tune_every=0", 2)
SAMPLE = part("visdrone-sample", f"{_SHORT} imgsz=640 tune_every=0", 3)
_SMALL_RCNN = "depth=18 width=64 lr0=0.001 threads=1 tune_every=0"
SCENES = part("scenes", f"recipe=scenes {_SMALL_RCNN} epochs=3 steps=40", 1.5)
SAMPLE_RCNN = part("visdrone-sample", f"recipe=laptop {_SMALL_RCNN} imgsz=640", 15)

# For a CPU with hours to spare. An ablation's rows all go on from one trained baseline.
_MEDIUM = "recipe=medium threads=1"
HIT_UAV = part("hit-uav", _MEDIUM, 14)
_TUNING = "init=imagenet frozen=on lr0=0.0003"  # this rate replaces the one from scratch
HIT_UAV_RCNN = part("hit-uav", f"recipe=laptop {_SMALL_RCNN} {_TUNING} imgsz=640 epochs=30", 30)


def further(baseline: str, paper: str) -> Part:
    settings = f"{_MEDIUM} epochs=10 steps=50 lr0=0.003 decay=0.9 tune_every=0"
    return part("hit-uav", settings, 4, start=pairs(f"model={baseline} {_MEDIUM}"), paper=paper)


def as_given(rows: Rows, *parts: Part, only: str = "") -> list[Part]:
    chosen = {name: pairs(f"model={rows[name]}") for name in only.split() or rows}
    return [replace(each, rows=chosen) for each in parts]


def as_printed(rows: Rows) -> Rows:
    """With each block as its paper prints it, and one learning rate for all."""
    has_block = re.compile("lcb-net|hd-bsnet|(hdpm|bsmm|pmfm)=on").search
    rows = {name: f"{row} mamba_rate=1" if "lcb-net" in row else row for name, row in rows.items()}
    return {name: f"{row} rezero=off" if has_block(row) else row for name, row in rows.items()}


def on(rows: Rows, *parts: Part, only: str = "") -> list[Part]:
    return as_given(as_printed(rows), *parts, only=only)


def lcb_rows(size: str) -> Rows:
    return {
        "baseline": f"yolov8{size}",
        "mamba": f"lcb-net-{size} sdm=off cbam=off box_loss=ciou",
        "mamba-sdm": f"lcb-net-{size} cbam=off box_loss=ciou",
        "mamba-sdm-cbam": f"lcb-net-{size} box_loss=ciou",
        "lcb-net": f"lcb-net-{size}",
    }


def loss_rows(size: str) -> Rows:
    others = {loss: f"yolov8{size} box_loss={loss}" for loss in ("probiou", "bdl")}
    return {"ciou": f"yolov8{size}", **others}


def bdl_rows(size: str) -> Rows:
    net = f"lcb-net-{size}"
    return {"ciou": f"{net} box_loss=ciou", "bdl": net, "ciou-bdl": f"{net} box_loss=ciou+bdl"}


def rcnn_rows(*detectors: str) -> Rows:
    rows = {}
    for name in detectors or ("faster-rcnn", "cascade-rcnn", "detectors"):
        rows[name], rows[f"control-{name}-scale-8"] = name, f"{name} anchor_scale=8"
        rows[f"hd-bsnet-{name}"] = f"hd-bsnet-{name}"
    return rows


def block_rows(base: str) -> Rows:
    subsets = [parts for size in (1, 2) for parts in combinations(("hdpm", "bsmm", "pmfm"), size)]
    some = {"-".join(parts): " ".join([base, *(f"{p}=on" for p in parts)]) for parts in subsets}
    return {"baseline": base, **some, "hd-bsnet": f"hd-bsnet-{base.removesuffix('-p2')}"}


def focus_rows(base: str) -> Rows:
    return {"lapm": f"{base} pmfm=on focus=lapm", "pmfm": f"{base} pmfm=on"}


def uav_rows(larger: str) -> Rows:
    return {
        "baseline": "yolo11n",
        "control-p2": "yolo11n-p2",
        "control-input": f"yolo11n {larger}",
        "hd-bsnet": "hd-bsnet-yolo11n",
        "hd-bsnet-released": "hd-bsnet-yolo11n wiring=released",
    }


def best_rows(size: str, larger: str) -> Rows:
    """`larger` brings YOLOv8 to lcbhd's FLOPs. The tuned control has lcbhd's free switches too."""
    papers = (f"yolov8{size}", f"lcb-net-{size}", "hd-bsnet-yolo11n")
    controls = {
        "control-p2": f"yolov8{size}-p2",
        "control-input": f"yolov8{size} {larger}",
        "control-tuned": f"yolov8{size} {larger} {spelt(FREE_GAINS)}",
    }
    return {name: name for name in papers} | controls | {f"lcbhd-{size}": f"lcbhd-{size}"}


LCB_SETS = (VISDRONE, WIDERPERSON, NWPU)
UAV, UAV_SMALL = uav_rows("imgsz=960"), uav_rows("imgsz=480 crop=128")
LCB_CONTROLS = lcb_rows("s") | {"control-p2": "yolov8s-p2", "control-input": "yolov8s imgsz=736"}
ANCHORS = {
    "baseline-scale-8": "faster-rcnn anchor_scale=8",
    "control-scale-4": "faster-rcnn",
    "hd-bsnet-scale-8": "hd-bsnet-faster-rcnn anchor_scale=8",
    "hd-bsnet-scale-4": "hd-bsnet-faster-rcnn",
}
# A gain that starts at zero may stay near it. In this row, the detector must use the blocks.
NO_REZERO = {"lcb-net-no-rezero": "lcb-net-n rezero=off"}
BEST_SMALL = best_rows("n", "imgsz=352 crop=128")
# The controls get what `auto` gives to lcbhd-n. The epochs make the training times about equal.
_TUNED = f"backbone=resnet18.a1_in1k frozen=on merge=on {spelt(FREE_GAINS)}"
EQUAL_TIME = {
    "control-tuned": f"yolov8n {_TUNED} epochs=15",
    "control-p2": f"yolov8n-p2 {_TUNED} epochs=10",
    "lcbhd-n": "lcbhd-n epochs=12",
    "with-sl-mamba": "lcbhd-n mamba=on cbam=on epochs=10",
    "with-hd-bsnet": "lcbhd-n hdpm=on bsmm=on pmfm=on epochs=10",
}
_YOLO, _TINY = "AP AP50 P R", "AP AP50 AP75 APvt APt APs"
_SAME_ANCHORS = "Our baselines have HD-BSNet's anchors. The paper's may have had scale 8."

EXPERIMENTS = {
    "lcb-table1": Experiment(
        "LCB-Net's Table 1: against YOLOv8", "ultralytics", _YOLO,
        on(lcb_rows("s"), *LCB_SETS, only="baseline mamba-sdm-cbam lcb-net"),
        on(lcb_rows("n"), NWPU_SMALL, only="baseline mamba-sdm-cbam lcb-net"),
        "The paper's VisDrone figures for LCB-Net are those of its Table 3's row without BDL.",
        medium=as_given(lcb_rows("n"), replace(HIT_UAV, paper="visdrone"), only="baseline lcb-net"),
    ),
    "lcb-table2": Experiment(
        "LCB-Net's Table 2: size and speed", "ultralytics", "gflops params fps",
        on(lcb_rows("s"), NWPU, only="baseline lcb-net"),
        on(lcb_rows("n"), NWPU_SMALL, only="baseline lcb-net"),
        "The paper's FPS is an RTX 4090's, at 640 px. Ours includes resizing and NMS.",
    ),
    "lcb-table3": Experiment(
        "LCB-Net's Table 3: each part in turn", "ultralytics", _YOLO,
        on(lcb_rows("s"), NWPU, VISDRONE, WIDERPERSON),
        on(lcb_rows("n"), NWPU_SMALL),
        medium=as_given(lcb_rows("n") | NO_REZERO, further("yolov8n", "visdrone")),
    ),
    "lcb-table4": Experiment(
        "LCB-Net's Table 4: box losses", "ultralytics", _YOLO,
        [*on(loss_rows("s"), COCO128, COCO128_HELD_OUT), part("coco1000", "", 0)],
        on(loss_rows("n"), replace(NWPU_SMALL, paper="coco128")),
        "COCO128 is usually scored on its training images. The paper does not define COCO1000.",
        medium=as_given(loss_rows("n"), further("yolov8n", "coco128")),
    ),
    "lcb-figure5": Experiment(
        "LCB-Net's Figure 5: box losses, by class", "ultralytics", "AP AP50",
        on(loss_rows("s"), VISDRONE),
        on(loss_rows("n"), NWPU_SMALL),
        "The paper gives this as an image, with no numbers to quote.",
        by_class=True,
    ),
    "hd-table1": Experiment(
        "HD-BSNet's Table 1: R-CNNs on tiny objects", "aitod", f"{_TINY} APm",
        on(rcnn_rows(), AI_TOD),
        as_given(as_printed(rcnn_rows("faster-rcnn")) | {"hd-bsnet-rezero": "hd-bsnet-faster-rcnn"},
                 replace(SCENES, paper="ai-tod")),
        f"{_SAME_ANCHORS} Its DetectoRS baseline is from its Table 4.",
        medium=as_given(rcnn_rows("faster-rcnn"), replace(HIT_UAV_RCNN, paper="ai-tod")),
    ),
    "hd-table2": Experiment(
        "HD-BSNet's Table 2: R-CNNs on VisDrone", "coco", "AP AP50 AP75 APs APm APl",
        on(rcnn_rows(), VISDRONE_RCNN),
        on(rcnn_rows("faster-rcnn"), replace(SAMPLE_RCNN, paper="visdrone")),
        _SAME_ANCHORS,
    ),
    "hd-table3": Experiment(
        "HD-BSNet's Table 3: in YOLO11", "ultralytics", f"{_YOLO} gflops params",
        on(UAV, DUT),
        on(UAV_SMALL, replace(SIRST, paper="dut-anti-uav")),
        medium=as_given(UAV, replace(HIT_UAV, paper=""), only="control-p2 hd-bsnet"),
    ),
    "hd-table4": Experiment(
        "HD-BSNet's Table 4: each set of modules", "aitod", _TINY,
        on(block_rows("detectors") | {"control-scale-8": "detectors anchor_scale=8"}, AI_TOD),
        on(block_rows("yolo11n-p2"), replace(SIRST, paper="ai-tod")),
        "The paper's detector is DetectoRS, and its baseline may have had larger anchors.",
        medium=as_given(block_rows("yolo11n-p2"), further("yolo11n-p2", "ai-tod")),
    ),
    "hd-table5": Experiment(
        "HD-BSNet's Table 5: PMFM against LAPM", "aitod", "AP AP50 AP75 APt APs gflops",
        on(focus_rows("detectors"), AI_TOD),
        on(focus_rows("yolo11n-p2"), replace(SIRST, paper="ai-tod")),
        "The paper's GFLOPs are probably multiply-adds, which are half of ours.",
        medium=as_given(focus_rows("yolo11n-p2"), further("yolo11n-p2", "ai-tod")),
    ),
    "control-p2": Experiment(
        "Control: a stride-4 level and nothing else", "ultralytics", "AP AP50 gflops",
        on(UAV, DUT, only="baseline control-p2 hd-bsnet")
        + on(LCB_CONTROLS, VISDRONE, only="baseline control-p2 lcb-net"),
        on(UAV_SMALL, SIRST, only="baseline control-p2 hd-bsnet")
        + on(lcb_rows("n") | BEST_SMALL, NWPU_SMALL, only="baseline control-p2 lcb-net"),
    ),
    "control-anchors": Experiment(
        "Control: anchor scale 8 or 4, with and without HD-BSNet", "aitod", _TINY,
        on(ANCHORS, AI_TOD),
        on(ANCHORS, SCENES),
    ),
    "control-resolution": Experiment(
        "Control: a larger image for the same FLOPs", "ultralytics", "AP AP50 gflops",
        on(UAV, DUT, only="baseline control-input hd-bsnet")
        + on(LCB_CONTROLS, VISDRONE, only="baseline control-input lcb-net"),
        on(UAV_SMALL, SIRST, only="baseline control-input hd-bsnet"),
    ),
    "control-bdl": Experiment(
        "Control: in LCB-Net, BDL in place of CIoU or beside it", "ultralytics", "AP AP50",
        on(bdl_rows("s"), NWPU),
        on(bdl_rows("n"), NWPU_SMALL),
    ),
    "best": Experiment(
        "Beyond the papers: lcbhd against plain controls", "coco", "AP AP50 AP75 gflops",
        on(best_rows("s", "imgsz=896"), NWPU, VISDRONE),
        on(BEST_SMALL, NWPU_SMALL)
        + on(best_rows("n", "imgsz=896 crop=128"), SAMPLE,
             only="yolov8n control-p2 control-input control-tuned lcbhd-n"),
        contender="lcbhd",
    ),
    "best-long": Experiment(
        "Beyond the papers: the same with the laptop recipe", "coco", "AP AP50 AP75 gflops",
        [],
        on(best_rows("n", "imgsz=480 crop=160"), NWPU_LONG,
           only="control-input control-tuned lcbhd-n"),
        contender="lcbhd",
    ),
    "best-auto": Experiment(
        "Beyond the papers: the default model, in equal time", "coco", "AP AP50 AP75 gflops",
        [],
        as_given(EQUAL_TIME, NWPU_AUTO),
        "Every row starts from ImageNet's ResNet-18. A row with slower steps has fewer of them.",
        contender="lcbhd",
    ),
}  # fmt: skip
