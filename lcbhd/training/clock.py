"""`--minutes`: a run's number of epochs, set from the time that its first epochs take."""

import statistics
from dataclasses import replace

from lcbhd.recipes import TrainingConfig


def epochs_within(minutes: float, recipe: TrainingConfig, seconds: list[float]) -> int:
    """The length of a run whose epochs have taken these times so far.

    The length may change only while every epoch so far has had the full rate, under the old length
    and under the new one. The run is then exactly one that had its final length from the start.
    """
    done = len(seconds)
    if recipe.rate(done - 1) < 1:
        return recipe.epochs
    each = statistics.mean(seconds[1:][-10:] or seconds)  # the first also reads the images
    epochs = max(done + round((60 * minutes - sum(seconds)) / max(each, 0.01)), done, 2)
    while replace(recipe, epochs=epochs).rate(done - 1) < 1:
        epochs += 1
    return epochs
