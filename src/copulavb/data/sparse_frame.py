"""A sparse matrix with named columns. pandas' own is slow, since it holds each column apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass
class SparseFrame:
    """Stands for a frame of floats that is never whole. `iloc` gives a part as a real frame."""

    matrix: sparse.csr_array
    columns: pd.Index

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtypes(self) -> pd.Series:
        return pd.Series(np.dtype(float), self.columns)

    @property
    def iloc(self) -> "SparseFrame":
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Take some rows, or with a pair, some rows of one column."""
        if isinstance(key, tuple):
            rows, j = key
            return SparseFrame(self.matrix[:, [j]], self.columns[[j]])[rows].iloc[:, 0]
        index = pd.RangeIndex(len(self))[key]
        return pd.DataFrame(self.matrix[key].toarray(), index, self.columns, dtype=float)
