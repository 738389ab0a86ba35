"""The order of the training images. Any position in it can be reached directly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from obj2seq.tasks.errors import UserError


class Stream:
    """An endless order of (table, image). An epoch has about as many samples as there are images.

    An image of a table with twice the weight comes twice as often, and within a table no image
    comes again before all the others have.
    """

    def __init__(self, sizes: Sequence[int], weights: Sequence[float], seed: int) -> None:
        if not all(0 < weight < np.inf for weight in weights):
            raise UserError(f"--data: weights must be positive numbers, not {list(weights)}.")
        self._sizes, self._seed = sizes, seed % 2**64
        shares = np.multiply(sizes, np.divide(weights, max(weights)))
        counts = np.maximum(np.round(shares / shares.sum() * sum(sizes)), np.minimum(sizes, 1))
        self._starts = np.concatenate([[0], counts.cumsum()]).astype(np.int64)
        self._orders: dict[tuple[int, int], NDArray[np.int64]] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _order(self, of: int, lap: int, length: int) -> NDArray[np.int64]:
        if (of, lap) not in self._orders:
            # An epoch's shuffle jumps among the laps that it spans, so keep as many as two epochs need.
            if sum(map(len, self._orders.values())) > 8 * len(self):
                self._orders.clear()
            self._orders[of, lap] = np.random.default_rng([self._seed, of, lap]).permutation(length)
        return self._orders[of, lap]

    def __getitem__(self, index: int) -> tuple[int, int]:
        epoch, position = divmod(index, len(self))
        slot = self._order(len(self._sizes), epoch, len(self))[position]
        table = int(self._starts.searchsorted(slot, "right")) - 1
        start, end = self._starts[table : table + 2].tolist()
        lap, position = divmod(epoch * (end - start) + int(slot) - start, self._sizes[table])
        return table, int(self._order(table, lap, self._sizes[table])[position])
