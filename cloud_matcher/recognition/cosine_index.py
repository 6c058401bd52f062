"""Exact cosine search over people who are added and removed one at a time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cloud_matcher.recognition.calibration import MatchThreshold, TrainingSet
from cloud_matcher.recognition.impostor_sums import PROBE_SCALE, ImpostorSums
from cloud_matcher.recognition.linear_algebra import (
    compute_mean_directions,
    compute_norms,
    normalise_vectors,
)
from cloud_matcher.recognition.template_block import Entries, QuantisedQueries, TemplateBlock
from model_registry.vision.face import Floats

BLOCK_SIZE = 8192
"""The most people in a block. A change rebuilds one block, and a search has a cost for each."""

# Scoring this many rows exactly costs about as much as an int8 pass over a block for each frame.
_MAX_EXACT_ROWS = BLOCK_SIZE // 8


class Shortlist(NamedTuple):
    people: Sequence[str]
    scores: Floats


@dataclass(frozen=True, eq=False)
class CosineIndex:
    """Copy-on-write: a change returns an index that shares every unchanged block with this one."""

    blocks: Sequence[TemplateBlock] = ()
    impostor_sums: ImpostorSums = ImpostorSums()  # noqa: RUF009  (it is immutable)

    def list_people(self) -> list[str]:
        people: list[str] = []
        for block in self.blocks:
            people += block.rows
        return people

    def get_template(self, person: str) -> Floats:
        for block in self.blocks:
            if (row := block.rows.get(person)) is not None:
                template: Floats = block.entries.templates[row]
                return template
        raise KeyError(person)

    def remove_people(self, people: Collection[str]) -> Self:
        """Return the index without `people`, who need not be in it."""
        blocks, sums, person_ids = [], self.impostor_sums, set(people)
        for block in self.blocks:
            if not (rows := [block.rows[person] for person in block.rows.keys() & person_ids]):
                blocks.append(block)
                continue
            is_removed = np.isin(np.arange(len(block.entries)), rows)
            sums = sums.add_entries(block.entries.select_rows(is_removed), sign=-1)
            if not is_removed.all():
                blocks.append(TemplateBlock(block.entries.select_rows(~is_removed)))
        return type(self)(blocks, sums)

    def add_people(self, people: Sequence[str], training_set: TrainingSet) -> Self:
        """Return the index with `people`, who are not in it, and whom `training_set` labels."""
        entries = _build_entries(people, training_set)
        sums = self.impostor_sums.add_entries(entries)
        blocks = sorted(self.blocks, key=lambda block: -len(block.entries))
        # The smallest block is filled first, so that removals do not fragment the index.
        while len(entries):
            has_capacity = blocks and len(blocks[-1].entries) < BLOCK_SIZE
            existing = [blocks.pop().entries] if has_capacity else []
            fits = np.arange(len(entries)) < BLOCK_SIZE - sum(map(len, existing))
            merged = Entries.concatenate([*existing, entries.select_rows(fits)])
            blocks.insert(0, TemplateBlock(merged))
            entries = entries.select_rows(~fits)
        return type(self)(blocks, sums)

    def compute_similarity(self, vectors: Floats) -> Floats:
        """Return every score, as faces x people in the order of `list_people`."""
        directions = normalise_vectors(vectors)
        return np.hstack([directions @ block.entries.templates.T for block in self.blocks])

    def find_shortlists(self, attempts: Floats, calibration: MatchThreshold) -> Iterator[Shortlist]:
        """Yield the people who can decide each of `attempts`, with their exact scores.

        Those are the best match and, if it meets the threshold, everyone within the margin of it.
        A first pass in int8 on each attempt's mean frame bounds the scores of all the others. That
        bound is loose if the frames differ widely, so a second pass on each frame may follow.
        """
        frames = normalise_vectors(attempts)
        means = frames.mean(axis=1)
        queries = QuantisedQueries.from_vectors(means)
        error_bounds = self._compute_error_bounds(frames - means[:, None], queries)
        estimates, maxima = [], []
        for block in self.blocks:
            estimates.append(block.estimate_scores(queries))
            maxima.append(estimates[-1].max(axis=1))
        units = np.outer(queries.scales, [block.scale for block in self.blocks])
        block_maxima = np.transpose(maxima) * units
        for attempt, best_block in enumerate(block_maxima.argmax(axis=1)):
            best_row = estimates[best_block][attempt].argmax(keepdims=True)
            # A lower bound on the best score.
            score = self.blocks[best_block].compute_scores(frames[attempt], best_row).item()
            min_score = min(score, max(score, calibration.threshold) - calibration.margin)
            cutoff = min_score - error_bounds[attempt]
            people, scores = [], []
            for index in np.flatnonzero(block_maxima[attempt] >= cutoff).tolist():
                min_estimate = int(cutoff // units[attempt, index])
                rows = np.flatnonzero(estimates[index][attempt] >= min_estimate)
                block = self.blocks[index]
                if len(rows) > _MAX_EXACT_ROWS:
                    rows = block.find_candidate_rows(frames[attempt], min_score)
                people += block.entries.people[rows].tolist()
                scores.append(block.compute_scores(frames[attempt], rows))
            yield Shortlist(people, np.concatenate(scores))

    def _compute_error_bounds(self, deviations: Floats, queries: QuantisedQueries) -> np.ndarray:
        """Return, for each attempt, the most by which an exact score can exceed its estimate.

        Each term follows from the Cauchy-Schwarz inequality, since no vector is longer than 1.
        """
        # A frame's score is within its deviation of the mean frame's. A median of three is at most
        # the average of the top two, which exceeds the mean by half the third's deviation.
        spread = compute_norms(deviations).max(axis=1) / (2 if deviations.shape[1] == 3 else 1)
        template_error = max(block.error for block in self.blocks)
        return np.asarray(spread + queries.compute_error_bounds(template_error))


def _build_entries(people: Sequence[str], training_set: TrainingSet) -> Entries:
    vectors, labels = training_set.vectors, training_set.labels
    if not np.isfinite(vectors).all():
        raise ValueError("a template contains NaN or infinity")
    probes = normalise_vectors(vectors[training_set.is_original])
    return Entries(
        np.array(people, dtype=object),
        compute_mean_directions(vectors, labels),
        np.bincount(labels[training_set.is_original]),
        np.rint(probes * PROBE_SCALE).astype(np.int8),
    )
