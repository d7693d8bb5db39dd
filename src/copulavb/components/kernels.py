"""The compiled pass: rows in, moments or logits out.

Rows go through in blocks that stay in cache, transposed so that every loop runs along the rows:
Z is (D, block) and logits are (K + 1, block), the last being the background's. Only the first
`n` columns of a buffer are in use. A matrix per component is (D, D), or (D, 1) if diagonal.

Distances and moments have two forms. The expanded form turns a block into its monomials
[1, z, z z'], so that each is one matrix product. The centred form works about each mean; it
serves tight components, where monomials cancel, and many columns.
"""

import math

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.holes import (
    add_hole_sums,
    add_holes,
    condition,
    find_holes,
    precisions_by_lane,
)
from copulavb.components.lanes import (
    add_products,
    aligned,
    buffer,
    exp,
    four_rows,
    log,
    multiply,
    softmax,
    transposed,
)
from copulavb.components.monomials import (
    coefficients_of,
    count_monomials,
    expand,
    loses_digits,
    recentre,
)
from copulavb.native import (
    LANES,
    fma,
    if_less,
    larger,
    load,
    minus,
    over,
    plus,
    prefetch,
    repeated,
    store,
    sum_of,
    times,
)

FARTHEST = 1e100  # scaled cells are clipped here, so that their squares stay finite
NEGLIGIBLE = 1e-12  # the centred form skips rows with less responsibility than this
TRIANGLE_CELLS = 1 << 17  # what the missing cells of a block may take up, so that it stays in cache
BOX_TAIL = 0.05  # a background box's tail on each side, as a share of its width


@kernel
def load_cells(
    X: Array, start: int, n: int, columns: Array, centre: Array, scale: Array, Z: Array, seen: Array
) -> bool:
    """Scale a block into Z and count each row's observed cells. True if any is missing."""
    D = len(columns)
    block = X[start : start + n]
    holes = 0
    for d in range(D):
        column, middle, shrink = np.uint64(columns[d]), centre[d], 1 / scale[d]
        for cell in range(d * n, (d + 1) * n, 8):  # the next block, a part with each column
            prefetch(block, n, cell)
        for i in range(n):
            Z[d, i] = block[i, column]
        for i in range(n):
            z = (Z[d, i] - middle) * shrink
            z = FARTHEST if z > FARTHEST else z
            Z[d, i] = -FARTHEST if z < -FARTHEST else z
            holes += z != z
    for i in range(n):
        seen[i] = D
    for d in range(D if holes else 0):
        for i in range(n):
            seen[i] -= Z[d, i] != Z[d, i]
    return holes > 0


@kernel
def whitened_squares(Z: Array, n: int, W: Array, shift: Array, out: Array, row: int) -> None:
    """out[row] = |W z + shift|^2, for a lower triangular or diagonal W. `shift` is padded."""
    D, width = W.shape
    for j in range(0, n, LANES):
        total = repeated(0.0)
        for d in range(0, D, 4 if width > 1 else 1):
            if width == 1:
                y = fma(W[d, 0], load(Z, d, j), shift[d])
                total = fma(y, y, total)
                continue
            c = (
                repeated(shift[d]),
                repeated(shift[d + 1]),
                repeated(shift[d + 2]),
                repeated(shift[d + 3]),
            )
            c = four_rows(W, d, Z, j, min(d + 4, D), c)
            for e in range(4):
                if d + e < D:
                    total = fma(c[e], c[e], total)
        store(out, row, j, total)


@kernel
def _add_moments(
    Y: Array, n: int, ru: Array, diagonal: bool, first: Array, second: Array, T: Array
) -> float:
    """Add the r u-weighted moments of a centred block, and return the sum of r u."""
    mass = 0.0
    for i in range(n):
        mass += ru[i]
        ru[i] = math.sqrt(ru[i])
    for d in range(len(Y)):
        linear, square = 0.0, 0.0
        for i in range(n):
            Y[d, i] *= ru[i]
            linear += ru[i] * Y[d, i]
            square += Y[d, i] * Y[d, i]
        first[d] += linear
        if diagonal:
            second[d, 0] += square
    if not diagonal:
        for i in range(n):  # rows are few and columns many, so the lanes run along the columns
            for d in range(len(Y)):
                T[i, d] = Y[d, i]
        multiply(Y, T, second, n, len(Y), True, True)
    return mass


@kernel
def student_constant(df: float, cells: int) -> float:
    """What a Student-t's normalising constant has more than a Gaussian's."""
    return math.lgamma((df + cells) / 2) - math.lgamma(df / 2) - cells / 2 * math.log(df / 2)


@kernel
def student_logits(
    U: Array, R: Array, k: int, n: int, spread: float, df: float, seen: Array
) -> None:
    """Complete a Student-t's logits in R, and turn its distances in U into the weights E u."""
    for j in range(0, n, LANES):
        stretch, power = fma(load(U, k, j), 1 / df, 1 + spread / df), plus(load(seen, 0, j), df)
        store(R, k, j, fma(times(power, -0.5), log(stretch), load(R, k, j)))
        store(U, k, j, over(power, times(stretch, df)))


@kernel
def background_logits(Z: Array, n: int, boxes: Array, R: Array) -> None:
    """Set R's last row to the log density of an even mixture of boxes.

    Each is flat inside, and falls as distance^-2 outside.
    """
    last, (J, _, D), work = len(R) - 1, boxes.shape, np.zeros((2, len(Z)))
    for j in range(J):
        for d in range(D):
            tail = BOX_TAIL * (boxes[j, 1, d] - boxes[j, 0, d])
            work[0, d], work[1, d] = 1 / tail, math.sqrt(boxes[j, 1, d] - boxes[j, 0, d] + 2 * tail)
        for i in range(0, n, LANES):
            own, root = repeated(0.0), repeated(1.0)  # of 1 / density
            for d in range(D):
                z = load(Z, d, i)
                beyond = larger(larger(minus(z, boxes[j, 1, d]), minus(boxes[j, 0, d], z)), 0.0)
                grown = times(root, times(fma(beyond, work[0, d], 1.0), work[1, d]))
                root = if_less(z, np.inf, if_less(grown, 1e300, grown, 1e300), root)
                if d % 16 == 15 or d == D - 1:  # before narrow boxes make the product vanish
                    own, root = fma(log(root), -2.0, own), repeated(1.0)
            if j:
                before = load(R, last, i)
                top = larger(own, before)
                own = plus(top, log(plus(exp(minus(own, top)), exp(minus(before, top)))))
            store(R, last, i, own)
    for i in range(0, n, LANES):
        store(R, last, i, minus(load(R, last, i), math.log(J)))


@kernel
def background_density(cells: Array, boxes: Array) -> Array:
    """(n,): the same for scaled rows, apart from a pass."""
    n = len(cells)
    Z, R = transposed(cells), buffer(1, n + LANES)
    background_logits(Z, n, boxes, R)
    return R[0, :n]


@kernel
def load_levels(
    X: Array, start: int, n: int, first: int, none: int, levels: Array, seen: Array
) -> None:
    """Take the level numbers from column `first` on, `none` if missing. Count the cells seen."""
    for i in range(n):
        for c in range(first + levels.shape[1], X.shape[1]):
            seen[i] += X[start + i, c] == X[start + i, c]
        for c in range(levels.shape[1]):
            level = X[start + i, first + c]
            levels[i, c] = np.uint64(level if level == level else none)
            seen[i] += level == level


@kernel
def _add_levels(levels: Array, n: int, log_levels: Array, R: Array, T: Array) -> None:
    """Add E log p(level | component) to the logits. `log_levels` is (L + 1, padded K + 1)."""
    for i in range(n):
        for j in range(0, len(R), LANES):
            total = repeated(0.0)
            for c in range(levels.shape[1]):
                total = plus(load(log_levels, np.intp(levels[i, c]), j), total)
            store(T, i, j, total)
    for k in range(len(R)):
        for i in range(n):
            R[k, i] += T[i, k]


@kernel
def _tally_levels(levels: Array, n: int, R: Array, tallies: Array, T: Array) -> None:
    """Add each row's responsibilities to the counts of its levels, (L + 1, padded K + 1)."""
    for k in range(len(R)):
        for i in range(n):
            T[i, k] = R[k, i]
    for i in range(n):
        for j in range(0, len(R), LANES):
            r = load(T, i, j)
            for c in range(levels.shape[1]):
                level = np.intp(levels[i, c])
                store(tallies, level, j, plus(r, load(tallies, level, j)))


@kernel
def sweep(
    X: Array,  # (N, any)
    weights: Array,  # (N,), or empty for ones
    log_prior: Array,  # (N, K) or with the background's too, added to the logits; or empty
    columns: Array,  # (D,) each: which columns of X are used, and their scaling
    centre: Array,
    scale: Array,
    encoded: bool,  # whether X is D cells, their D variances of (7), level numbers, and any others
    C: int,  # the columns of level numbers
    constant: Array,  # (K + 1,): the part of each logit that no row changes
    means: Array,  # (K, D)
    whitener: Array,  # lower triangular W, with W'W = E Lambda
    precision: Array,  # E Lambda
    spread: Array,  # (K,): what uncertainty and rounding add to a squared distance
    df: Array,  # (K,), all finite or all infinite
    boxes: Array,  # (J, 2, D), with J = 0 for no background
    log_levels: Array,  # (L + 1, padded K + 1); the last row, of zeros, serves missing cells
    tightest: float,  # the limit on tightness for the expanded form
    count: Array,  # out, (K + 1,): sum r
    mass: Array,  # out, (K,): sum r u
    first: Array,  # out, (K, D): sum r u (z - m)
    second: Array,  # out: sum r u (z - m)(z - m)' in the lower triangle, in padded rows
    tallies: Array,  # out, like `log_levels`: sum r by level
    logits: Array,  # out, (N, K + 1), in place of the five above; or empty
    r_out: Array,  # out, (N, K + 1): the weighted responsibilities; or empty
) -> float:
    """Run (2) over the rows. Returns the weighted sum over rows of logsumexp(logits)."""
    K, D, width = precision.shape
    expanded = not loses_digits(means, precision, tightest)
    F = count_monomials(D, width) if expanded else 0
    # Not a power of two, whose strides would collide in cache.
    block = min(112 if F > 160 else 240, len(X) - len(X) % 32 + 48)
    student = df[0] < np.inf
    Z, Y, P = buffer(D, block), buffer(D, block), aligned(np.empty(F * block + 8), F, block)
    R, U, counts = buffer(K + 1, block), buffer(K, block), buffer(K + 1, LANES)
    padded = tallies.shape[1]
    coefficients, raw = np.zeros((0, 0)), np.zeros((F + 2, K + 1))
    RT, YT = buffer(block, padded), buffer(block, second.shape[2])
    work, vectors = buffer(2, block), buffer(3, block)
    seen, weight, picked_ru = vectors[0], vectors[1], vectors[2]
    picked = np.empty(block, np.uint64)
    Dv = D if encoded else 0
    V, E, levels = buffer(Dv, block), buffer(K, block), np.empty((block, C), np.uint64)
    by_cells = np.zeros((K, D + 1))
    diagonals, widths = np.zeros((K, Dv)), np.zeros((Dv + 2, K + 1))
    for k in range(K):
        for d in range(Dv):
            diagonals[k, d] = precision[k, d, min(d, width - 1)]
    if expanded:  # for Gaussians, the product gives the logits themselves
        coefficients = coefficients_of(means, precision, 1.0 if student else -0.5, F)
        for k in range(0 if student else K):
            coefficients[k, 0] += constant[k] - spread[k] / 2
    shifts = np.zeros((K, D + 3))  # -W m
    for k in range(0 if expanded else K):
        for d in range(D):
            for e in range(width):
                shifts[k, d] -= whitener[k, d, e] * means[k, d if width == 1 else e]

    # For missing cells; the large ones are made when first needed.
    holes, gaps, gapped = np.zeros(block * D + 1, np.int64), np.zeros((block + 1, 4), np.int64), 0
    room = max(TRIANGLE_CELLS // padded, (D + 1) * (D + 2) // 2) if width > 1 else 0
    every = np.zeros(D, np.int64)
    for d in range(D):
        every[d] = d
    by_lane = triangles = hole_sums = lost = log_det = np.zeros((0, 0))

    evidence, start, n = 0.0, 0, 0
    while start + n < len(X):
        start += n
        n = min(block, len(X) - start)
        missing = load_cells(X, start, n, columns, centre, scale, Z, seen)
        if len(boxes):
            background_logits(Z, n, boxes, R)
            for i in range(n):
                R[K, i] += constant[K] + (log_prior[start + i, K] if log_prior.shape[1] > K else 0)
        if missing:
            if not len(by_lane):
                by_lane = precisions_by_lane(means, precision, every)
                triangles = aligned(np.empty(room * by_lane.shape[1] + 8), room, by_lane.shape[1])
                hole_sums = buffer(D * width + D, by_lane.shape[1])
                lost, log_det = buffer(block, padded), buffer(block, padded)
            n, gapped = find_holes(Z, n, seen, room, holes, gaps)
            condition(Z, holes, gaps[:gapped], by_lane, triangles, lost, log_det)
        for d in range(Dv):
            for i in range(n):
                V[d, i] = X[start + i, D + d]
        if expanded:
            expand(Z, V, n, width, P)
            multiply(coefficients, P, U if student else R, F, n, False, False)
        elif Dv:  # (7): E is what the cells' own variances add to each distance
            multiply(diagonals, V, E, Dv, n, False, False)

        for k in range(K):
            logit, distance, widened = R[k], U[k], E[k]
            if not expanded:
                whitened_squares(Z, n, whitener[k], shifts[k], U, k)
            level, extra = constant[k], spread[k]
            for i in range(n if Dv and not expanded else 0):
                distance[i] += widened[i]
            for line in range(gapped if missing and (student or not expanded) else 0):
                row = np.uint64(gaps[line, 0])
                distance[row] = max(distance[row] + lost[line, k], 0.0)
            if student:
                for cells in range(0 if missing else D, D + 1):
                    if by_cells[k, cells] == 0:
                        by_cells[k, cells] = level + student_constant(df[k], cells)
                for i in range(n):
                    logit[i] = by_cells[k, D]
                for line in range(gapped if missing else 0):
                    logit[np.uint64(gaps[line, 0])] = by_cells[k, np.uint64(D - gaps[line, 2])]
                student_logits(U, R, k, n, extra, df[k], vectors)
            elif not expanded:
                for i in range(n):
                    logit[i] = level - 0.5 * (distance[i] + extra)
            for line in range(gapped if missing else 0):
                change = lost[line, k] if expanded and not student else 0.0
                logit[np.uint64(gaps[line, 0])] -= 0.5 * (change + log_det[line, k])
            if len(log_prior):
                for i in range(n):
                    logit[i] += log_prior[start + i, k]
        used = R[: K + min(len(boxes), 1)]
        if encoded:
            load_levels(X, start, n, 2 * D, len(log_levels) - 1, levels, seen)
        if C:
            _add_levels(levels, n, log_levels, used, RT)

        if len(logits):
            out = logits[start : start + n]
            for i in range(n):
                for k in range(K):
                    out[i, k] = R[k, i]
                out[i, K] = R[K, i] if len(boxes) else -np.inf
            continue

        # A wholly empty row integrates to 1 under every component, so it takes no part.
        for i in range(n):
            weight[i] = seen[i] > 0
        if len(weights):
            for i in range(n):
                weight[i] *= weights[start + i]
        evidence += softmax(used, n, vectors[1:2], counts, work)
        for i in range(n if len(r_out) else 0):
            for k in range(len(used)):
                r_out[start + i, k] = used[k, i]
        if C:
            _tally_levels(levels, n, used, tallies, RT)
        if student:
            for k in range(K):
                r, u = R[k], U[k]
                for i in range(n):
                    u[i] *= r[i]
        RU = U if student else R[:K]
        if Dv and not expanded:
            add_products(V, RU, widths, n, False)
        if missing:
            add_holes(Z, holes, gaps[:gapped], triangles, R, RU, expanded, hole_sums)
        if expanded:
            add_products(P, RU, raw, n, False)
            continue
        for k in range(K):
            r, m = R[k], 0
            for i in range(n):  # without a branch, which would be mispredicted
                picked[np.uint64(m)] = i
                m += r[i] > NEGLIGIBLE * weight[i]
            for i in range(m):
                picked_ru[i] = RU[k, picked[i]]
            for d in range(D):
                mean = means[k, d]
                for i in range(m):
                    Y[d, i] = Z[d, picked[i]] - mean
            line = 0
            for i in range(m if missing else 0):
                while line < gapped and gaps[line, 0] < np.int64(picked[i]):
                    line += 1
                size = (
                    gaps[line, 2] if line < gapped and gaps[line, 0] == np.int64(picked[i]) else 0
                )
                for a in range(size):
                    own, at = holes[gaps[line, 1] + a], gaps[line, 3] + size * (size + 1) // 2 + a
                    Y[own, i] = Y[own, i] - triangles[at, k] if width > 1 else 0.0
            mass[k] += _add_moments(Y, m, picked_ru, width == 1, first[k], second[k], YT)

    for k in range(K + 1):
        count[k] += sum_of(load(counts, k, 0))
    if expanded:
        recentre(raw, means, width, mass, first, second)
    if len(hole_sums):
        add_hole_sums(hole_sums, every, means, precision, first, second)
    for k in range(K):
        for d in range(Dv):
            second[k, d, min(d, width - 1)] += widths[d, k]
    return evidence


@kernel
def centre_moments(
    count: Array,
    mass: Array,
    first: Array,
    second: Array,
    constant: Array,
    spread: Array,
    precision: Array,
    floor: Array,
    mean: Array,
    scatter: Array,
) -> float:
    """From the sums of `sweep` to a summary's `mean`, which begins as m, and `scatter`, as 0.

    Returns the sum of r times the Gaussian part of the logits.
    """
    (K, D), (G, _, width) = mean.shape, precision.shape
    constants, distances, shift = count[K] * constant[K], 0.0, np.zeros(D)
    for g in range(G):
        for d in range(D):
            last = min(d, width - 1)
            for e in range(last):
                distances += 2 * precision[g, d, e] * second[g, d, e]
                scatter[g, d, e] = second[g, d, e]
            distances += precision[g, d, last] * second[g, d, last]
            # The factor outweighs rounding errors, so that the scatter stays definite.
            scatter[g, d, last] = second[g, d, last] * (1 + 1e-13)
    for k in range(K):
        constants += count[k] * constant[k]
        distances += mass[k] * spread[k]
        g = k % G
        for d in range(D):
            shift[d] = first[k, d] / max(mass[k], 1e-300)
            mean[k, d] += shift[d]
            last, moved = min(d, width - 1), mass[k] * shift[d]
            for e in range(last):
                scatter[g, d, e] -= moved * shift[e]
            scatter[g, d, last] += mass[k] * floor[d] - moved * shift[d]
    for g in range(G):
        for d in range(width):
            for e in range(d):
                scatter[g, e, d] = scatter[g, d, e]
    return constants - distances / 2
