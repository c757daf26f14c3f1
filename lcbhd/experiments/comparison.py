"""`lcbhd.compare`: a user's own rows as an experiment, trained over seeds."""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import combinations
from numbers import Integral
from pathlib import Path
from typing import Any

from lcbhd.experiments import running, store
from lcbhd.experiments.changes import as_text, code_checksums, resolved
from lcbhd.experiments.design import Experiment, Part, Settings, spelt
from lcbhd.experiments.planning import runs_of
from lcbhd.experiments.tables import Table
from lcbhd.files import RUNS
from lcbhd.recipes import RECIPES
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

NAME = "compare"


def compare(
    rows: Mapping[str, Mapping[str, object]],
    data: Any,
    seeds: int | Iterable[int] = 3,
    *,
    model: str = "lcbhd-n",
    out: str | Path = RUNS / NAME,
    device: str | None = None,
    trust_pickle: bool = False,
    **shared: object,
) -> Table:
    """Train each row with each seed, and compare every row with the first.

    rows: by name, the settings of `train` that are the row's own, with `model` if it has one.
    seeds: how many, or which.
    shared: settings for every row that does not have its own value, such as `recipe="short"`.

    A second call trains only what is missing. A run is reused only if its settings, its data and
    the code of its registered parts are the same. The table and its figure go to `out`/tables.
    """
    from lcbhd.data import load

    dataset, out = load(data), Path(out).expanduser()
    if not (
        isinstance(rows, Mapping) and rows and all(isinstance(r, Mapping) for r in rows.values())
    ):
        raise UserError('Give rows such as {"baseline": {}, "mine": {"box_loss": "giou"}}.')
    own = {str(row): as_text(settings) for row, settings in rows.items()}
    common = _common(as_text({"model": model} | shared), own, dataset, device)
    _check(own, common)
    content = _checksum(dataset)
    inputs = {row: content + _inputs(common | settings) for row, settings in own.items()}
    part = Part(dataset.name, common, 0, own, _seeds(seeds), inputs=inputs)
    note = " ".join(f"{row}: {spelt(each)}." for row, each in own.items() if each)
    design = Experiment(
        "Comparison", dataset.protocol, "AP AP50 AP75 gflops params", [], [part], note
    )
    wanted, records = list(runs_of(NAME, design, "")), store.read(out / "results")
    for count, each in enumerate(wanted, 1):
        if each.job.id not in records:
            progress.note(f"[{count}/{len(wanted)}] {each}")
            running.train(each.job, dataset, out, device, trust_pickle=trust_pickle)
            each.collect(out)
    records = store.read(out / "results")
    table = Table.of(NAME, "", design, {each.job.id: records[each.job.id] for each in wanted}, out)
    table.save(out / "tables")
    return table


def _common(
    shared: Settings, own: dict[str, Settings], dataset: Any, device: str | None
) -> Settings:
    """`auto` chooses once, for all rows, and they train for equal steps and not for equal times."""
    from lcbhd.runtime import devices
    from lcbhd.training import defaults

    where = devices.choose(device)
    common = {"recipe": defaults.recipe(dataset, where)} | shared
    if any((common | each)["recipe"] != "auto" for each in own.values()):
        return common
    given = {key: v for key, v in common.items() if key not in ("model", "recipe", "init")}
    init = common.get("init")
    if any((common | each)["model"] != common["model"] for each in own.values()):
        init = common["init"] = init or defaults.SCRATCH  # or only our model would be pretrained
    split = dataset.with_splits(given.get("splits", "own"))
    chosen, _ = defaults.settings(common["model"], split, where, None, init, given)
    if init in defaults.NOT_FILES:  # a row may be another model, or add a block to any level
        chosen.pop("strides", None)
    for each in own.values():
        each |= {"zoom": "0"} if "imgsz" in each and "zoom" not in each else {}
    return as_text(chosen | {"epochs": RECIPES["auto"].epochs}) | common


def _check(own: dict[str, Settings], common: Settings) -> None:
    """Every mistake is found now, and not when its row's turn comes."""
    runs = {row: resolved(common | settings) for row, settings in own.items()}
    for a, b in combinations(runs, 2):
        if runs[a] == runs[b]:
            raise UserError(f"The rows {a} and {b} are the same run. Give one another setting.")
    if len({run["splits"] for run in runs.values()}) > 1:
        raise UserError("Rows are compared on the same images, so give `splits` to all of them.")


def _seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    chosen = (
        tuple(seeds)
        if isinstance(seeds, Iterable)
        else tuple(range(seeds))
        if isinstance(seeds, Integral)
        else ()
    )
    if not chosen or not all(isinstance(seed, Integral) for seed in chosen):
        raise UserError(f"seeds must be a count, such as 3, or a list of seeds; got {seeds!r}.")
    return tuple(map(int, chosen))


def _checksum(dataset: Any) -> str:
    """Of the pixels too: two sets of generated scenes can share their names and labels."""
    digest = hashlib.sha256(repr([dataset.classes, dataset.protocol, dataset.overhead]).encode())
    for split, samples in dataset.splits.items():
        for s in samples:
            pixels = s.source.read_bytes() if isinstance(s.source, Path) else s.source.tobytes()
            labels = (s.boxes, s.labels, s.ignored, s.crowds, s.crowd_labels)
            digest.update(b"".join([split.encode(), pixels, *(each.tobytes() for each in labels)]))
    return digest.hexdigest()


def _inputs(settings: Settings) -> str:
    """Checksums of the code and of the starting weights that these settings name."""
    from lcbhd.models.weights import locate
    from lcbhd.training.defaults import NOT_FILES

    if settings.get("init") in NOT_FILES:
        return code_checksums(settings)
    if not (file := locate(settings["init"])).is_file():
        raise UserError(f"The starting weights {file} do not exist.")
    return code_checksums(settings) + hashlib.sha256(file.read_bytes()).hexdigest()
