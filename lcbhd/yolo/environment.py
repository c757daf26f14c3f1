"""What Ultralytics reads once, at its first import, and its logger.

Our commands send nothing, install nothing and print no log of Ultralytics'. A user's own calls of
Ultralytics in the same process keep their log, and after `register()` their settings too.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from lcbhd.files import cache_folder

_LOGGER = logging.getLogger("ultralytics")
_settings_at_import: dict[str, Any] = {}  # empty unless our import was the first


def import_privately() -> None:
    """Offline, and with a settings file of our own: the import may rewrite the one it finds."""
    if "ultralytics" in sys.modules:
        return
    variables = {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(cache_folder()),
        "OMP_NUM_THREADS": str(torch.get_num_threads()),  # or it holds child processes to one
    }
    disabled, _LOGGER.disabled = _LOGGER.disabled, True  # it announces a new settings file
    try:
        with _environment(variables):
            _settings_at_import.update(import_module("ultralytics").SETTINGS)
    finally:
        _LOGGER.disabled = disabled


def hand_back() -> None:
    """Give Ultralytics what it would have read, had the user imported it first."""
    if not _settings_at_import:
        return
    utils = import_module("ultralytics.utils")
    settings, folder = utils.SETTINGS, utils.get_user_config_dir()
    changes = dict(settings.items() - _settings_at_import.items())  # the user's, since the import
    _settings_at_import.clear()
    dict.clear(settings)  # its own `clear` would empty the file as well
    settings.__init__(folder / "settings.json")
    if changes:
        settings.update(changes)
    constants = {
        "USER_CONFIG_DIR": folder,
        "SETTINGS_FILE": settings.file,
        "ONLINE": utils.is_online(),
        "AUTOINSTALL": utils.env_bool("YOLO_AUTOINSTALL", True),
    } | {key.upper(): Path(settings[key]) for key in ("datasets_dir", "runs_dir", "weights_dir")}
    for name, module in list(sys.modules.items()):  # each holds its own copy of what it imported
        if name.startswith("ultralytics."):
            vars(module).update({key: constants[key] for key in constants.keys() & vars(module)})


@contextmanager
def quiet() -> Iterator[None]:
    """For a while, Ultralytics logs only errors, draws no progress bar and runs no pip."""
    level = _LOGGER.level
    _LOGGER.setLevel(logging.ERROR)
    try:
        with _environment({"ULTRALYTICS_SKIP_REQUIREMENTS_CHECKS": "1"}):
            yield
    finally:
        _LOGGER.setLevel(level)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in variables if key in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for key in variables:
            os.environ.pop(key, None)
        os.environ.update(before)
