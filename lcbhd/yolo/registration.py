"""`register()`: the one place that patches Ultralytics."""

from functools import cache, partial, wraps
from typing import Any

from ultralytics.engine.trainer import BaseTrainer
from ultralytics.nn import tasks
from ultralytics.utils.callbacks import default_callbacks

from lcbhd.yolo import environment, layers
from lcbhd.yolo.optimiser import exempt_from_decay


@cache
def register() -> None:
    """Let a stock Ultralytics YAML name `SLMamba`, `CBAM` and `HDBSNet`, in this process.

        - [15, 1, SLMamba, [{layers: 1, bidirectional: true}]]
        - [-1, 1, CBAM, []]
        - [[18, 27], 1, HDBSNet, [{wiring: released}]]  # a new P2, from P2 and the top level

    A row gives no width, and names each option. Other YAMLs build and train as before.
    """
    environment.hand_back()
    vars(tasks).update({layers.PREFIX + name: layer for name, layer in layers.LAYERS.items()})
    tasks.parse_model = partial(layers.parse_model, tasks.parse_model)
    stock_optimizer = BaseTrainer.build_optimizer

    @wraps(stock_optimizer)
    def build_optimizer(trainer: Any, model: Any, *arguments: Any, **options: Any) -> Any:
        return exempt_from_decay(model, stock_optimizer(trainer, model, *arguments, **options))

    BaseTrainer.build_optimizer = build_optimizer
    default_callbacks["lcbhd"] = [_Registration()]


class _Registration:
    """Registers in the process that unpickles it.

    Ultralytics starts a fresh process for each GPU, and pickles its callbacks for them. This
    travels as the callback of an event that never happens.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _registered, ()


def _registered() -> _Registration:
    register()
    return _Registration()
