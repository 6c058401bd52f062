"""Part of a cosine index: some people's vectors, and an int8 copy for a fast first pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from cloud_matcher.recognition.linear_algebra import EPSILON, compute_norms, to_float32
from model_registry.scoring import compute_median_scores
from model_registry.vision.face import Floats
from model_registry.vision.onnx_model import OnnxModel

_TEMPLATE_PEAK = 127
# Queries have 7 bits. AVX2 without VNNI adds pairs of uint8 x int8 products in a saturating int16,
# and 2 x 126 x 127 fits in one.
_QUERY_PEAK = 63
# Exceeds the float32 rounding errors in a score and in its bound.
_ROUNDING_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Entries:
    """What an index keeps of each of some people. The arrays are never modified."""

    people: NDArray[np.object_]
    templates: Floats
    """One unit vector per person."""

    photo_counts: NDArray[np.intp]
    probes: NDArray[np.int8]
    """One fixed-point unit vector per photo, in the order of `people`, for calibration."""

    def __len__(self) -> int:
        return len(self.people)

    def select_rows(self, is_selected: NDArray[np.bool_]) -> Self:
        return type(self)(
            self.people[is_selected],
            self.templates[is_selected],
            self.photo_counts[is_selected],
            self.probes[np.repeat(is_selected, self.photo_counts)],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class QuantisedQueries(NamedTuple):
    values: NDArray[np.uint8]
    scales: Floats
    errors: Floats
    """The length of each query's rounding error."""

    @classmethod
    def from_vectors(cls, vectors: Floats) -> Self:
        scales = np.abs(vectors).max(axis=1) / _QUERY_PEAK + EPSILON
        rounded = np.rint(vectors / scales[:, None])
        errors = compute_norms(vectors - rounded * scales[:, None])
        return cls((rounded + _QUERY_PEAK).astype(np.uint8), scales, errors)

    def compute_error_bounds(self, template_error: float) -> Floats:
        """Return the most by which each query's exact score can exceed its estimate."""
        return to_float32(self.errors + (1 + self.errors) * template_error + _ROUNDING_TOLERANCE)


class TemplateBlock:
    """Immutable, so that any thread may search it."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.rows: dict[str, int] = {person: row for row, person in enumerate(entries.people)}
        self.scale = float(np.abs(entries.templates).max()) / _TEMPLATE_PEAK + EPSILON
        scaled = to_float32(entries.templates / self.scale)
        rounded = np.rint(scaled)
        scaled -= rounded
        self.error = float(compute_norms(scaled).max()) * self.scale
        """The greatest length of a template's rounding error."""

        self._model = OnnxModel(_build_product_graph(rounded.astype(np.int8).T))

    def estimate_scores(self, queries: QuantisedQueries) -> np.ndarray:
        """Return integer scores as queries x people, in units of the two scales' product."""
        values: np.ndarray = queries.values
        return self._model(values)[0]

    def find_candidate_rows(self, frames: Floats, min_score: float) -> NDArray[np.intp]:
        """Return the rows that may reach `min_score`, by an int8 pass on each of `frames`."""
        queries = QuantisedQueries.from_vectors(frames)
        upper_bounds = to_float32(self.estimate_scores(queries))
        upper_bounds *= self.scale * queries.scales[:, None]
        upper_bounds += queries.compute_error_bounds(self.error)[:, None]
        return np.flatnonzero(compute_median_scores(upper_bounds) >= min_score)

    def compute_scores(self, frames: Floats, rows: NDArray[np.intp]) -> Floats:
        """Return the exact score of the unit vectors `frames` against each of `rows`."""
        # Unlike a matrix product, vecdot rounds a score identically whatever the other rows are.
        return compute_median_scores(np.vecdot(frames[:, None], self.entries.templates[rows]))


def _build_product_graph(matrix: NDArray[np.int8]) -> bytes:
    """Return a graph that multiplies queries by `matrix`: a constant, so it is packed only once."""
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["queries", "matrix", "zero_point"], ["scores"])],
        "search",
        [helper.make_tensor_value_info("queries", TensorProto.UINT8, [None, len(matrix)])],
        [helper.make_tensor_value_info("scores", TensorProto.INT32, [None, matrix.shape[1]])],
        [
            numpy_helper.from_array(matrix, "matrix"),
            numpy_helper.from_array(np.array(_QUERY_PEAK, np.uint8), "zero_point"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    content: bytes = model.SerializeToString()
    return content
