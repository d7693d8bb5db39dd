"""`CopulaMixture`'s methods for new rows, which may come with positions, links or groups."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from copulavb.arrays import Array
from copulavb.data.census import take_census
from copulavb.data.column_types import with_plain_columns
from copulavb.data.frames import with_levels
from copulavb.data.layout import as_layout
from copulavb.data.rows import Batch, Rows
from copulavb.data.shards import Shards
from copulavb.estimators import neighbours as near
from copulavb.estimators.covariates import CovariateEstimator
from copulavb.estimators.inputs import is_dask
from copulavb.estimators.mistakes import notice_other_units, notice_raw_rows, notice_unadjusted
from copulavb.estimators.results import BayesianEstimator
from copulavb.estimators.validation import check_number, generator
from copulavb.inference.found import Placing
from copulavb.labels.groups import GroupsState
from copulavb.labels.potts import PottsState
from copulavb.model import imputing, neighbours, series


class Placed(NamedTuple):
    raw: Rows
    rows: Rows  # without what the fit removed
    shards: Shards
    offsets: Array | None  # of each group


class PlacedEstimator(BayesianEstimator, CovariateEstimator):
    neighbors: str
    dependence: float | str
    # Under metadata routing, `groups` is a splitter's unless the user requests it here too.
    __metadata_request__fit: ClassVar = {"groups": False}
    __metadata_request__score: ClassVar = {"groups": False}

    def predict(
        self,
        X: Any,
        *,
        coords: Any = None,
        graph: Any = None,
        groups: Any = None,
        causal: bool = False,
        covariates: Any = None,
        errors: Any = None,
        subjects: Any = None,
    ) -> Array:
        """The most probable cluster of each row, (N,). See `predict_proba` for the keywords."""
        r = self._among_neighbours(X, coords, graph, groups, causal, (covariates, errors, subjects))
        return super().predict(X) if r is None else r.argmax(1)

    def predict_proba(
        self,
        X: Any,
        *,
        coords: Any = None,
        graph: Any = None,
        groups: Any = None,
        causal: bool = False,
        covariates: Any = None,
        errors: Any = None,
        subjects: Any = None,
    ) -> Array:
        """The probability of each cluster for each row, (N, K).

        After a fit with `coords` or `graph`, give those of the new rows too, or else the rows are
        treated as independent. After one with `groups`, give those too: a fitted group keeps its
        offset, and a new group's is estimated from its rows. In a series, later rows inform
        earlier ones. With `causal` they do not, as on live data they cannot. After a fit
        with `covariates`, the overall shares stand in for them if they are not given. Without
        `errors` cells are exact, and without `subjects` each row is one of its own.
        """
        r = self._among_neighbours(X, coords, graph, groups, causal, (covariates, errors, subjects))
        return super().predict_proba(X) if r is None else r

    def is_outlier(
        self,
        X: Any,
        *,
        share: float | None = None,
        coords: Any = None,
        groups: Any = None,
        errors: Any = None,
    ) -> Array:
        """Whether each row has an impossible value, or is likelier to be stray clutter, (N,).

        With `share`, whether its density is lower than that of all but this share of ordinary new
        rows. The threshold comes from the fit, so each row's answer is its own.

        With `coords` and `groups`, the rows first lose any trend and offsets that the fit removed.
        """
        rows = self._judged(X, errors, counted=coords is not None or groups is not None)
        placed = self._placed_if_given(rows, coords, groups)
        return self._flags(placed.rows if placed else rows, share)

    def score_samples(
        self, X: Any, *, coords: Any = None, groups: Any = None, errors: Any = None
    ) -> Array:
        """The log predictive density of each row's observed cells, (N,).

        `coords` and `groups` are as for `is_outlier`. In a series, each row's density is then that
        given the rows before it, so that their sum is the log-likelihood of the sequence.
        """
        rows = self._judged(X, errors, counted=coords is not None or groups is not None)
        return self._placed_scores(rows, coords, groups)

    def _placed_scores(self, rows: Rows, coords: Any, groups: Any) -> Array:
        if not (placed := self._placed_if_given(rows, coords, groups)):
            return self._scores(rows)
        scores, shards = self._scores(placed.rows), placed.shards
        if coords is None or not self.model_.in_time or not self.model_.label_state.dependence:
            return scores
        gains = partial(series.gains, series.transitions_of(self.model_), self._density())
        with self._working("Going through the rows"):
            each = shards.each(gains, shards.rows(placed.rows), shards.layouts())
            return scores + shards.joined(each, 1)[:, 0]

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        coords: Any = None,
        groups: Any = None,
        errors: Any = None,
    ) -> float:
        """The mean of `score_samples`, weighted if `sample_weight` is given."""
        placed = coords is not None or groups is not None
        rows = self._rows(X, sample_weight, judged=True, counted=placed or errors is not None)
        rows = rows if errors is None else self._as_units(rows, errors)[0]
        return self._mean(self._placed_scores(replace(rows, weights=None), coords, groups), rows)

    def impute(
        self,
        X: Any,
        return_std: bool = False,
        *,
        as_frame: bool = False,
        coords: Any = None,
        groups: Any = None,
    ) -> Any:
        """X with each missing cell replaced by its conditional mean, (N, D).

        That is moved to the nearest possible value, and a category gets its most probable level.
        With `return_std`, also each cell's conditional standard deviation, 0 where observed. The
        results are arrays, of objects if there is text, or frames with `as_frame`. With `coords`
        and `groups`, neighbours inform each row's cluster, and a filled cell has its own group's
        offset and its own position's trend.
        """
        rows = self._rows(X, counted=coords is not None or groups is not None)
        if not (placed := self._placed_if_given(rows, coords, groups)):
            return super().impute(X, return_std, as_frame=as_frame)
        model, layout = self.model_, placed.shards.layout
        notice_other_units(model, placed.rows, self._names)
        fill = partial(imputing.placed_imputations, model.support, self._density())
        fill = partial(fill, self._fitted.adjustment, placed.offsets)

        def visit(batch: Batch) -> Array:
            return fill(batch.X, **batch.sides)

        with self._working("Going through the rows"):
            r = neighbours.memberships(model, placed.rows, placed.shards, self.dependence != "auto")
            sides = {"clusters": r, **layout.sides}
            both = replace(placed.raw, sides=sides).collect(visit, model.density.value.cost)
        return self._filled(both, X, return_std, as_frame)

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Any = None,
        as_frame: bool = False,
        coords: Any = None,
        groups: Any = None,
    ) -> tuple[Any, Array]:
        """New rows, (n_samples, D), and the cluster of each, drawn with `random_state`.

        `given` maps columns, by name or number, to the values that the rows are to have. The rows
        are an array, of objects if there is text, or a frame with `as_frame`. After a fit to a
        series, `coords` gives the rows' times, and their clusters then follow `transitions_`, with
        a sequence for each of any `groups`. The rows have the trend and the fitted groups' offsets.
        """
        if coords is None and groups is None:
            return super().sample(n_samples, given=given, as_frame=as_frame)
        placing, rng = self._usable(coords, None, groups), generator(self.random_state)
        check_number("n_samples", n_samples, 1, whole=True)
        layout = as_layout(n_samples, coords, None, groups)
        self._refuse_other_than_series("sample can take coords and groups", layout.positions)
        if given:
            raise ValueError("given cannot go with coords in sample. Leave out one of them.")
        neighbours.check_positions(placing, layout)
        states = series.drawn_states(series.transitions_of(self.model_), layout, rng)
        X = self._drawn(n_samples, {}, rng, states)[0]
        if adjustment := placing.adjustment:
            offsets = neighbours.fitted_offsets(placing, layout)[0]
            X = adjustment.restored(offsets, X, layout.groups, layout.positions)
        X = with_levels(X, self.model_.vocabulary)
        return self._frame(X) if as_frame else X, states

    def adjusted(self, X: Any, *, coords: Any = None, groups: Any = None) -> Any:
        """X without the offsets and trend that the fit removed, as a frame if X is one."""
        check_is_fitted(self)
        if self._fitted.adjustment is None:
            self._rows(X)  # which checks the columns
            return X
        notice_unadjusted(self._fitted, coords, groups)
        rows = self._placed(self._rows(X, counted=True), coords, None, groups).rows
        if is_dask(X):
            return self._lazily(rows.X, hasattr(X, "columns"))
        values = np.asarray(rows.X[:], dtype=float)
        if not isinstance(X, pd.DataFrame):
            return with_levels(values, self.model_.vocabulary)
        frame = with_plain_columns(X).copy(deep=False)
        for d in set(range(frame.shape[1])) - set(self.model_.vocabulary):
            frame.isetitem(d, values[:, d])
        return frame

    @property
    def _fitted(self) -> Placing:
        return self.model_.placing or Placing()

    def _usable(self, coords: Any, graph: Any, groups: Any) -> Placing:
        """Refuse what the model can make no use of."""
        check_is_fitted(self)
        linked = coords is not None or graph is not None
        if self.model_.placing is None and (linked or groups is not None):
            raise ValueError(
                "This model was fitted without neighbours or groups, so it cannot use coords, "
                "graph or groups. Leave them out, or give them to fit too."
            )
        if isinstance(self.model_.label_state, GroupsState) and linked:
            raise ValueError(
                "This model was fitted with groups alone, so it cannot use coords or graph. Leave "
                "them out, or give them to fit too."
            )
        return self._fitted

    def _refuse_other_than_series(self, what: str, coords: Any) -> None:
        if not self.model_.in_time:
            raise ValueError(
                f"{what} only after a fit to a series: with one column of coords, and with "
                "copula='graph'."
            )
        if coords is None:
            raise ValueError(f"{what} only with each row's time. Give coords.")

    def _among_neighbours(
        self, X: Any, coords: Any, graph: Any, groups: Any, causal: bool, given: tuple
    ) -> Array | None:
        """None if the rows are to be treated as independent."""
        placing, model = self._usable(coords, graph, groups), self.model_
        if causal:
            self._refuse_other_than_series("causal=True can hold", coords)
        if (r := self._given(X, *given)) is not None:
            return r
        notice_unadjusted(placing, coords, groups)
        if coords is None and graph is None and groups is None and not placing.in_features:
            return None
        with self._working("Going through the rows"):
            rows = self._rows(X, counted=True)
            _, rows, shards, _ = self._placed(rows, coords, graph, groups, causal)
            notice_other_units(model, rows, self._names)
            if not (causal and isinstance(state := model.label_state, PottsState)):
                return neighbours.memberships(model, rows, shards, self.dependence != "auto")
            table = series.transitions_of(model)
            run = partial(series.causal, table, state.tau, model.labelling)
            each = shards.each(run, shards.rows(rows), shards.layouts())
            return shards.joined(each, self.n_components_)

    def _placed_if_given(self, rows: Rows, coords: Any, groups: Any) -> Placed | None:
        """The rows may have been adjusted already, so only those that look raw are warned of."""
        placing, placed = self._usable(coords, None, groups), None
        with self._working("Going through the rows"):
            if coords is not None or groups is not None:
                placed = self._placed(rows, coords, None, groups)
            if placing.adjustment:
                notice_raw_rows(self.model_, placed.rows if placed else rows, coords, groups)
        return placed

    def _placed(
        self, rows: Rows, coords: Any, graph: Any, groups: Any, causal: bool = False
    ) -> Placed:
        features = self._fitted.in_features or self.neighbors == "features"
        divided = near.divisible(rows.X, graph, in_features=features)
        shards = near.shards_of(rows, coords, graph, groups, features, divided)
        near.refuse_oversized_group(rows, shards, self.n_components_)
        rows = replace(rows, complete=take_census(rows, self._names).missing == 0)
        levelled, offsets = neighbours.levelled(self._fitted, rows, shards, causal)
        return Placed(rows, levelled, shards, offsets)
