"""What every estimator shares, whatever it models: tags, names, a safe fit, and saving."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from copulavb.compiling import announce_compiling
from copulavb.components.kernels import sweep
from copulavb.data.threads import serial_blas
from copulavb.progress import verbosity, warn, working


class Conventions(BaseEstimator):
    model_: Any
    max_iter: int
    verbose: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _names(self) -> list[Any] | None:
        """scikit-learn keeps the columns' names only if they are text."""
        names = getattr(self, "feature_names_in_", getattr(self, "_columns", None))
        return None if names is None else list(names)

    def _check_parameters(self) -> None:
        raise NotImplementedError

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the parameters, and leave an earlier fit whole if this one fails."""
        self._check_parameters()
        announce_compiling(sweep)
        before = dict(self.__dict__)
        try:
            with serial_blas(), verbosity(self.verbose):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _working(self, message: str) -> Iterator[None]:
        """For any use of the fitted model that may take long."""
        with serial_blas(), working(message, self.verbose):
            yield

    def _warn_of_max_iter(self) -> None:
        message = f"The fit was still improving after max_iter={self.max_iter} passes. Raise it."
        warn(message, ConvergenceWarning)

    def save(self, path: str | PathLike[str], metadata: Mapping[str, Any] | None = None) -> None:
        """Write the model as JSON for `copulavb.load`, which returns `metadata` as `metadata_`.

        `metadata` should hold plain JSON values. Results for the training rows, such as
        `labels_`, are not part of the model.
        """
        from copulavb.model.saving import write

        check_is_fitted(self)
        names = self._names if hasattr(self, "feature_names_in_") else None
        metadata = getattr(self, "metadata_", {}) if metadata is None else metadata
        with self._working("Saving the model"):
            write(path, type(self).__name__, self.get_params(), names, self.model_, metadata)
