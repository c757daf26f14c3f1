"""Declarations, stored runs and tables. Nothing here trains."""

import csv
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from lcbhd import UserError, experiments, models
from lcbhd.cli import main
from lcbhd.experiments import EXPERIMENTS, difference, formats, paired_difference, store
from lcbhd.files import shipped
from lcbhd.inference.cost import size

TABLES = experiments.tables_of()
OVERHEAD = ("nwpu-vhr-10", "scenes", "ai-tod")
CHOSEN_BY_AUTO = ("zoom", "imgsz", "crop", "strides", "backbone", "frozen", "cpu_bf16")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    return lambda line: (main(["reproduce", *shlex.split(line)]), *capsys.readouterr())


def jobs(seed=0):
    for name, scale in TABLES:
        for part in EXPERIMENTS[name].parts(scale):
            yield from (part.jobs(row, [seed])[0] for row in part.rows)


def resolved(model, dataset, settings):
    settings = dict(settings)
    recipe, init = settings.pop("recipe"), settings.pop("init", None)
    both = models.configure(model, recipe, settings, init, overhead=dataset in OVERHEAD)
    return [asdict(each) for each in both]


def mine(folder, row="baseline", seed=0, ap=None, **changes):
    """A user's run of a row of Table 3, made from one of ours."""
    (section,) = experiments.table("lcb-table3", out=None).sections
    record = section.runs[row][0] | {"seed": seed, "id": section.part.jobs(row, [seed])[0].id}
    record["protocols"]["ultralytics"] |= {} if ap is None else {"AP": ap}
    (folder / "results").mkdir(parents=True, exist_ok=True)
    (file := folder / f"results/{record['id']}.json").write_text(json.dumps(record | changes))
    return file


def test_rows_that_are_the_same_run_are_declared_alike():
    ids = defaultdict(set)
    for job in jobs():
        base = models.MODELS[job.model].base
        plan = resolved(job.model, job.dataset, job.settings)
        start = job.start.id if job.start else job.settings.get("init")
        ids[json.dumps([base, job.dataset, start, plan])].add(job.id)
    assert len(ids) > 80 and all(len(same) == 1 for same in ids.values())


def test_our_runs_are_those_that_the_declarations_mean_today():
    ours, seeds = store.ours(), defaultdict(set)
    declared = {  # each run's id -> that of its row's seed 0
        job.id: first.id
        for seed in {record["seed"] for record in ours.values()}
        for job, first in zip(jobs(seed), jobs(), strict=True)
    }
    for key, record in ours.items():
        assert key in declared and (shipped("data") / f"results/{key}.json").stat().st_size < 2e4
        switches, recipe = resolved(record["model"], record["dataset"], record["settings"])
        if record["settings"]["recipe"] == "auto":
            stored = record["switches"] | record["recipe"]
            chosen = {key: stored[key] for key in CHOSEN_BY_AUTO if key not in record["settings"]}
            switches, recipe = switches | chosen, recipe | chosen
        assert record["switches"].items() <= switches.items()
        unused = {"bf16": record["recipe"]["bf16"]} if record["device"] == "cpu" else {}
        assert record["recipe"].items() <= (recipe | unused | {"seed": record["seed"]}).items()
        assert re.fullmatch("[0-9a-f]+", record["commit"]), "made from uncommitted code"
        seeds[declared[key]].add(record["seed"])
    assert sum(len(each) >= 3 for each in seeds.values()) >= 20


def test_the_papers_figures_reach_their_rows():
    def paper(name, part=0):
        return experiments.table(name, "full").sections[part].paper

    assert paper("lcb-table3")["lcb-net"] == {"AP": 62.7, "AP50": 92.4, "P": 94.1, "R": 84.6}
    assert paper("lcb-table1")["lcb-net"] == paper("lcb-table3", 1)["mamba-sdm-cbam"]
    assert paper("hd-table4")["hdpm-pmfm"]["AP"] == 27.3 and not paper("lcb-table4", 1)
    assert paper("hd-table4")["hd-bsnet"].items() < paper("hd-table1")["hd-bsnet-detectors"].items()
    shown = [s.paper for name, scale in TABLES if scale == "full"
             for s in experiments.table(name, scale).sections]  # fmt: skip
    assert (
        sum(map(len, shown)) == len((shipped("data") / "papers.csv").read_text().splitlines()) - 1
    )


@pytest.mark.parametrize("seed", range(5))
def test_difference_is_welchs(seed):
    rng = np.random.default_rng(seed)
    these, those = (rng.normal(at, rng.uniform(0.2, 3), rng.integers(2, 7)) for at in (23, 20))
    test, gap = stats.ttest_ind(these, those, equal_var=False), difference(these, those)
    np.testing.assert_allclose(
        gap.mean + np.array([-1, 1]) * gap.margin, test.confidence_interval()
    )
    assert gap.seen == (test.pvalue < 0.05) == difference(those, these).seen


def test_without_luck_of_images_a_paired_difference_is_students():
    these, those = [21.0, 23.5, 22.0, 26.0], [20.0, 23.0, 20.5, 25.5]
    gap = paired_difference(np.subtract(these, those), [0.9] * 20)
    expected = stats.ttest_rel(these, those).confidence_interval()
    np.testing.assert_allclose([gap.mean - gap.margin, gap.mean + gap.margin], expected)
    assert paired_difference([1.0], [0, 2]).margin is None


@pytest.mark.parametrize(("seeds", "images"), [(1, 0.1), (0.1, 3), (1, 3)])
def test_a_paired_interval_holds_the_truth_19_times_in_20(seeds, images):
    """A score is here a mean over 20 groups of images, and the true difference is zero."""
    rng, held = np.random.default_rng(0), []
    for _ in range(600):
        gaps = rng.normal(0, seeds, (3, 1)) + rng.normal(0, images, 20)
        left_out = (gaps.sum(1, keepdims=True) - gaps).mean(0) / 19
        held.append(not paired_difference(gaps.mean(1), left_out).seen)
    assert 0.91 < np.mean(held) < 0.98


def test_rows_with_a_jackknife_are_paired_by_seed(tmp_path):
    for row, scores in {"baseline": (10, 20, 30, 99), "lcb-net": (12, 22, 32)}.items():
        for seed, ap in enumerate(scores):
            left_out = [ap + 0.1 * sign * (row == "lcb-net") for sign in (-1, 1) * 10]
            mine(tmp_path, row, seed, ap, jackknife={"AP": left_out})
    table = experiments.table("lcb-table3", out=tmp_path, fresh=True)
    gap = table.sections[0].difference("lcb-net", "baseline")
    assert str(gap) == "+2.0 ± 0.9" and "paired by seed" in str(table)  # 2.093 √(19 × 0.01)
    assert experiments.verdict(gap) == "supported"
    assert (
        experiments.verdict(table.sections[0].difference("baseline", "lcb-net")) == "contradicted"
    )


def test_the_page_of_claims_has_todays_verdicts(cli):
    page = (Path(__file__).parents[1] / "docs/claims.md").read_text(encoding="utf-8")
    assert (table := cli("claims")[1]) in page and table.count("\n") == len(experiments.CLAIMS) + 2


def test_one_seed_shows_nothing():
    assert str(gap := difference([30.0], [10.0, 11.0])) == "+19.5" and not gap.seen
    assert experiments.verdict(gap) == "not measured"
    assert str(difference([2.0, 2.0], [1.0, 1.0])) == "+1.0 ± 0.0"


def test_a_difference_that_rounds_to_zero_has_no_minus_sign():
    assert str(difference([1.0], [1.04])) == "+0.0"


def test_a_table_by_hand(tmp_path):
    for row, scores in {"baseline": (10, 11, 12), "lcb-net": (14, 15, 16), "mamba": (9,)}.items():
        for seed, ap in enumerate(scores):
            mine(tmp_path, row, seed, ap)
    table = experiments.table("lcb-table3", out=tmp_path, fresh=True)
    lines = [[cell.strip() for cell in line.split("|")[1:5]] for line in str(table).splitlines()]
    assert ["lcb-net", "measured, 3 seeds", "15.0 ± 1.0", "+4.0 ± 2.3"] in lines  # 2.776 √(2/3)
    assert ["mamba", "measured, 1 seed", "9.0", "-2.0"] in lines
    assert ["mamba-sdm", "not measured", "–", ""] in lines
    assert ["lcb-net", "the paper's", "62.7", "+0.9"] in lines
    assert "Protocol ultralytics, at most 300 detections an image, on 130 val" in str(table)
    assert r"lcb-net & measured, 3 seeds & 15.0 $\pm$ 1.0" in formats.latex(table)
    rows = csv.DictReader(formats.as_csv(table).splitlines())
    cells = [[r[k] for k in ("row", "source", "figure", "value", "sd", "seeds")] for r in rows]
    assert ["lcb-net", "measured", "AP", "15.0", "1.0", "3"] in cells
    assert ["mamba-sdm", "not measured", "AP", "", "", "0"] in cells
    dots = [line.get_xdata() for line in table.figure().axes[0].lines if line.get_marker() == "o"]
    assert [list(each) for each in dots] == [[10, 11, 12], [9], [14, 15, 16]]


def test_a_users_runs_join_ours_unless_their_data_differ(tmp_path):
    ours = experiments.table("lcb-table3").sections[0].values("baseline")
    mine(tmp_path, seed=0, ap=1), mine(tmp_path, seed=7, ap=2), mine(tmp_path, seed=8, checksum=5)
    table = experiments.table("lcb-table3", out=tmp_path)
    assert [s.values("baseline") for s in table.sections] == [[1, *ours[1:], 2], ours[:1]]
    assert "copies differ" in str(table) and table.figure().axes
    assert experiments.table("lcb-table4", out=tmp_path).sections[0].values("ciou")[-1] == 2


@pytest.mark.parametrize("lcbhd_ap, verdict", [(90, "lcbhd-n is ahead, beyond"), (1, "control is")])
def test_the_table_says_who_wins(tmp_path, lcbhd_ap, verdict):
    (tmp_path / "results").mkdir()
    section = experiments.table("best").sections[0]
    for record in section.runs["lcbhd-n"]:
        record["protocols"]["coco"]["AP"] = lcbhd_ap + record["seed"]
        (tmp_path / f"results/{record['id']}.json").write_text(json.dumps(record))
    controls = ("control-p2", "control-input", "control-tuned")
    best = max(controls, key=lambda row: np.mean(section.values(row)))
    assert re.search(f"control, {best}: .*{verdict}", str(experiments.table("best", out=tmp_path)))


def test_lcbhd_costs_what_its_control_does_and_at_most_twice_the_baseline():
    for section in experiments.table("best").sections:
        cost = {}
        for row in ("yolov8n", "control-input", "lcbhd-n"):  # as they are built today
            (job,), record = section.part.jobs(row, [0]), section.runs[row][0]
            imgsz = resolved(job.model, job.dataset, job.settings)[1]["imgsz"]
            model = models.framework(job.model).build_model(job.model, 10).eval()
            cost[row] = size(model, partial(model, torch.zeros(1, 3, imgsz, imgsz)))[1]
            assert cost[row] == pytest.approx(record["cost"]["gflops"], rel=0.01)
        assert cost["lcbhd-n"] <= 2 * cost["yolov8n"]
        assert cost["control-input"] == pytest.approx(cost["lcbhd-n"], rel=0.05)


def test_a_table_prints_through_a_windows_pipe(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    line = [sys.executable, "-m", "lcbhd", "reproduce", "lcb-table3"]
    text = subprocess.run(line, capture_output=True, check=True).stdout.decode("cp1252")
    assert "measured, 3 seeds" in text and " ± " in text


def test_users_text_stays_text(tmp_path):
    file = mine(tmp_path, hardware="<b>|\\input{x}\x1b")
    record = json.loads(file.read_text())
    record["protocols"]["ultralytics"]["classes"] = {"=1+$_{\n": {"AP": 1, "AP50": None}}
    file.write_text(json.dumps(record))
    table = experiments.reproduce("lcb-figure5", out=tmp_path, fresh=True, draw=True)
    assert r"\<b\>\|\\input" in str(table) and "\x1b" not in str(table)
    assert r"\textbackslash{}input\{x\}" in formats.latex(table)
    assert ",\"'=1+" in formats.as_csv(table)


def test_stored_files_as_windows_saves_them_and_damaged(tmp_path):
    file = mine(tmp_path, ap=3)
    clean, text = store.read(file.parent), json.dumps(json.loads(file.read_text()), indent=1)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\7\xff")
    assert store.read(file.parent) == clean
    for content, message in [
        (text[:99], "not JSON"),
        ("[]", "no stored run"),
        (text.replace('"steps": 3', '"stops": 3'), "steps is missing"),
        (text.replace('"format": 1', '"format": 2'), "Upgrade"),
    ]:
        file.write_text(content)
        with pytest.raises(UserError, match=f"{file.name}.*{message}"):
            experiments.table("best", out=tmp_path)


def test_every_table_is_redrawn_with_no_dataset_and_no_torch(tmp_path):
    code = (
        "import sys; from lcbhd.cli import main; assert not main() and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", code, "reproduce", "--draw"], check=True)
    starts = {"md": b"###", "csv": b"experiment,", "tex": b"%", "png": b"\x89PNG", "pdf": b"%PDF"}
    for name, scale in TABLES:
        for suffix, start in starts.items():
            file = tmp_path / f"runs/reproduce/tables/{name}-{scale}.{suffix}"
            assert file.read_bytes().startswith(start)


def test_listing(cli, tmp_path):
    assert re.search(r"lcb-table3 +15/15 +18/18 +\d+/45", cli("")[1])
    mine(tmp_path, id="older", experiment="gone")
    runs = json.loads(cli(f"--json --out {tmp_path}")[1])
    keys = "id experiment row model dataset scale seed metrics gflops commit hardware"
    assert all({*keys.split()} <= run.keys() for run in runs)
    assert {run["id"] for run in runs} == {*store.ours(), "older"}
    table = experiments.table("lcb-table4").sections[0]
    listed = json.loads(cli("LCB-Table4 --scale small --json")[1])
    assert [run["metrics"]["AP"] for run in listed if run["row"] == "bdl"] == table.values("bdl")
    assert {run["experiment"] for run in listed} == {"lcb-table4"}


def test_dry_run_prints_only_what_is_missing(cli, tmp_path):
    assert cli("lcb-table3 --dry-run")[:2] == (0, "")
    text = cli("lcb-table3 --dry-run --rows Baseline,lcb-net --seeds 2, 9 9 --data-root 'a b;'")[1]
    words = [shlex.split(line) for line in text.splitlines()]
    assert [line[:7] for line in words] == [
        ["lcbhd", "train", model, "--data", "a b;/nwpu-vhr-10", "--seed", "9"]
        for model in ("yolov8n", "lcb-net-n")
    ]
    assert len(cli("lcb-table3 --dry-run --fresh")[1].splitlines()) == 15
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "line, message",
    [
        ("table3", "Choose from: lcb-table1"),
        ("best --rows yolo", "Choose from: yolov8n"),
        ("best --seeds one", "whole numbers"),
        ("best --seeds 99999999999", "Seeds must be"),
        ("best --jobs 0", "--jobs must be"),
        ("best --set seed=1", "has an option"),
        ("best --set epoks=1", "Unknown setting 'epoks'"),
        ("best-long --scale full", "no full scale"),
        ("--dry-run", "Name an experiment"),
        ("--seeds 4", "Name an experiment"),
        ("lcb-table3 --fresh", "lcbhd data get nwpu-vhr-10"),
        ("control-anchors --fresh --device cuda:99", "Unknown device"),
    ],
)
def test_mistakes_name_their_fix(cli, tmp_path, line, message):
    status, _, error = cli(line)
    assert status == 1 and message in error and not (tmp_path / "runs/reproduce/runs").exists()
