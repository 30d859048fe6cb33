"""Components with independent categorical columns: latent classes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fastem.families.base import FLOAT64, ROW_OVERHEAD, Plan, Sums
from fastem.families.discrete import SMALLEST, DiscreteFamily, Means, Tallies, tallies
from fastem.families.survey import has_missing, refuse_cells
from fastem.kernels import categorical as kernels
from fastem.kernels import transfer
from fastem.kernels.stage import ComponentAxis
from fastem.kernels.sweep import sweep
from fastem.sources import Batch, Random

_READ = (transfer.load, kernels.find_slots)
_CELL_OVERHEAD = 8
_FEATURES_PER_COLUMN = 32  # its commonest levels


class Levels:
    """The numbers that stand for each column's levels in X, ascending, and their kernel slots."""

    def __init__(self, values: Sequence[np.ndarray]) -> None:
        self.values = [np.asarray(column, np.float64) for column in values]
        self.sizes = np.array([len(column) for column in values])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.columns = np.repeat(np.arange(len(values)), self.sizes)  # of each level
        self.slots = np.arange(len(self.columns)) + kernels.SPARE_SLOTS * self.columns
        self.blank_slots = self.slots[self.starts] + self.sizes
        self.n_slots = int(self.blank_slots[-1]) + kernels.SPARE_SLOTS
        flat = np.concatenate(self.values)
        ranks = np.arange(len(flat)) - self.starts[self.columns]
        in_step = flat == np.floor(flat[self.starts])[self.columns] + ranks
        by_slot = np.zeros(self.n_slots)
        by_slot[self.slots] = flat
        layout = self.slots[self.starts], self.sizes, np.logical_and.reduceat(in_step, self.starts)
        self.operands = {"x": len(values), "places": len(values), "levels": by_slot}
        self.operands["layout"] = np.column_stack(layout).astype(np.float64)

    def split(self, joined: np.ndarray) -> list[np.ndarray]:
        """One array for each column, from one with all levels along its last axis."""
        return np.split(joined, self.starts[1:], axis=-1)

    def totals(self, joined: np.ndarray) -> np.ndarray:
        """For each level, the sum over the levels of its column."""
        return np.add.reduceat(joined, self.starts, axis=-1).take(self.columns, axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CategoricalFamily(DiscreteFamily):
    """The components' means are the probabilities of all columns' levels, side by side."""

    parameter: ClassVar[str] = "probs"
    bounded: ClassVar[bool] = True

    levels: Levels

    @property
    def n_columns(self) -> int:
        return len(self.levels.sizes)

    @property
    def n_free_means(self) -> int:
        return len(self.levels.slots) - self.n_columns

    @property
    def even_means(self) -> np.ndarray:
        return np.asarray(1 / self.levels.sizes[self.levels.columns])

    def plan(
        self, components: Means, log_weights: np.ndarray, dtype: np.dtype, missing: bool
    ) -> Plan:
        k, levels = len(log_weights), self.levels
        table = np.full((levels.n_slots, kernels.slot_width(k)), np.nan)
        table[levels.slots, :k] = np.log(np.maximum(components.values.T, SMALLEST))
        if missing:
            table[levels.blank_slots] = 0
        operands = {"log_probs": table, "tallies": table.shape, "offsets": log_weights}
        density, tally = kernels.stages(k)
        work = k * ROW_OVERHEAD + self.n_columns * (2 * table.shape[1] + _CELL_OVERHEAD)
        axes = dict.fromkeys(("log_probs", "tallies"), ComponentAxis(1, kernels.slot_step(k)))
        axes["offsets"] = ComponentAxis()
        operands |= levels.operands
        return Plan(_READ, (density,), (tally,), operands, FLOAT64, work, axes=axes)

    def averages(self, components: Means, plan: Plan, counts: np.ndarray, sums: Sums) -> Tallies:
        totals = sums["tallies"].take(self.levels.slots, axis=0).T[: len(counts)]
        return tallies(totals, self.levels.totals(totals), counts, components)

    def update(self, counts: np.ndarray, averages: Tallies, previous: Means) -> Means:
        if self.parameter in self.fixed:
            return previous
        means = super().update(counts, averages, previous).values
        return Means(means / self.levels.totals(means))

    def expected_log_density(
        self, components: Means, counts: np.ndarray, averages: Tallies
    ) -> float:
        logs = np.log(np.maximum(components.values, SMALLEST))
        return float(counts @ (averages.exposures * averages.means * logs).sum(axis=1))

    def named(self, components: Means) -> dict[str, Any]:
        return {"probs": self.levels.split(components.values)}

    def frequencies(self, batch: Batch) -> np.ndarray:
        """The weight of each slot."""
        width = kernels.slot_width(1)
        weights = transfer.load_weights("sample_weight" in batch.columns)
        stages = (*_READ, *weights, kernels.stages(1)[1].using(scores="weights"))
        operands = {"weights": 1, "log_probs": np.empty((1, width))}
        operands |= {"tallies": (self.levels.n_slots, width), **self.levels.operands}
        work = 2 * _CELL_OVERHEAD * self.n_columns
        return sweep(stages, batch.columns | operands, len(batch.X), FLOAT64, work)["tallies"][:, 0]

    def is_unknown(self, batch: Batch) -> np.ndarray:
        """For each column, whether it holds a value that is none of its levels."""
        return self.frequencies(Batch({"X": batch.X}))[self.levels.blank_slots + 1] > 0

    def check(self, batch: Batch) -> bool:
        if (unknown := self.is_unknown(batch)).any():
            is_bad = functools.partial(self._unknown_cells, int(unknown.argmax()))
            refuse_cells(batch, is_bad, "an unknown level, which is not in categories_")
        return has_missing(batch)

    def _unknown_cells(self, j: int, piece: Batch) -> np.ndarray:
        bad = np.zeros(piece.X.shape, bool)
        bad[:, j] = ~(np.isin(piece.X[:, j], self.levels.values[j]) | np.isnan(piece.X[:, j]))
        return bad

    def features(self, batch: Batch) -> np.ndarray:
        assert self.overall is not None
        blocks = []
        for j, shares in enumerate(self.levels.split(self.overall)):
            commonest = np.argsort(-shares, kind="stable")[:_FEATURES_PER_COLUMN]
            values = self.levels.values[j][commonest[: 1 if len(shares) == 2 else None]]
            blocks.append(
                np.where(np.isnan(batch.X[:, j]), np.nan, batch.X[:, j] == values[:, None])
            )
        return np.concatenate(blocks).T

    def sample(self, components: Means, labels: np.ndarray, rng: Random) -> np.ndarray:
        rows = np.empty((len(labels), self.n_columns))
        for j, probs in enumerate(self.levels.split(components.values)):
            # Component c's distribution function is laid out from c to c + 1.
            edges = np.cumsum(probs, axis=1)
            edges = edges / edges[:, -1:] + np.arange(len(probs))[:, None]
            marks = np.minimum(labels + rng.random(len(labels)), np.nextafter(labels + 1.0, 0))
            drawn = np.searchsorted(edges.ravel(), marks, side="right")
            rows[:, j] = self.levels.values[j][drawn % probs.shape[1]]
        return rows
