"""The fitted state of several classifiers, as arrays named `INDEX/ATTRIBUTE`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cloud_matcher.recognition.classifiers.base import Classifier


def export_classifiers(classifiers: Sequence[Classifier]) -> dict[str, np.ndarray]:
    return {
        f"{index}/{name}": array
        for index, classifier in enumerate(classifiers)
        for name, array in classifier.export_arrays().items()
    }


def load_classifiers(classifiers: Sequence[Classifier], arrays: Mapping[str, np.ndarray]) -> None:
    for index, classifier in enumerate(classifiers):
        prefix = f"{index}/"
        classifier.load_arrays(
            {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        )
