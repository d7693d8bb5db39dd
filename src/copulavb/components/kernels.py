"""The compiled pass: rows in, moments or logits out.

Rows go through in blocks that stay in cache, transposed so that every loop runs along the rows:
Z is (D, block) and logits are (K + 1, block), the last being the background's. Only the first
`n` columns of a buffer are in use. A matrix per component is (D, D), or (D, 1) if diagonal.

Distances and moments have two forms. The expanded form turns a block into its monomials
[1, z, z z'], so that each is one matrix product. The centred form subtracts each mean first; it
serves tight components, where monomials cancel, many columns, and rows with missing cells.

The kernels share a file because Numba's cache does not notice edits to a callee elsewhere.
"""

import math

import numpy as np

from copulavb.arrays import Array
from copulavb.compiling import kernel
from copulavb.components.native import dgemm, dsyrk, dtrmm, from_bits, to_bits

LOG_2 = math.log(2)
LOG_2PI = math.log(2 * math.pi)
FARTHEST = 1e100  # scaled cells are clipped here, so that their squares stay finite
NEGLIGIBLE = 1e-14  # the centred form skips rows with less responsibility than this
BOX_TAIL = 0.05  # a background box's tail on each side, as a share of its width
_EXP_SERIES = tuple(1 / math.factorial(i) for i in range(11, -1, -1))
_LOG_SERIES = tuple(2 / i for i in range(19, 0, -2))
_N, _T, _L, _U, _R = (ord(flag) for flag in "NTLUR")


@kernel
def _exp(x: float) -> float:
    """exp(x) for x <= 0, to 1e-13. Unlike the C library's, it vectorises."""
    y = x if x > -600.0 else -600.0
    power = np.int32(y * (1 / LOG_2) - 0.5)
    rest = y - power * LOG_2
    value = 0.0
    for coefficient in _EXP_SERIES:
        value = value * rest + coefficient
    value *= from_bits((np.int64(power) + 1023) << 52)
    return value if x > -600.0 else 0.0


@kernel
def _log(x: float) -> float:
    """log(x) for finite x > 0, by the series of atanh on a mantissa near 1."""
    power = np.int32((to_bits(x * math.sqrt(2)) >> 52) - 1023)
    mantissa = from_bits(to_bits(x) - (np.int64(power) << 52))
    s = (mantissa - 1) / (mantissa + 1)
    value = 0.0
    for coefficient in _LOG_SERIES:
        value = value * (s * s) + coefficient
    return value * s + power * LOG_2


@kernel
def _load(
    X: Array, start: int, n: int, columns: Array, centre: Array, scale: Array, Z: Array, seen: Array
) -> bool:
    """Scale a block into Z and count each row's observed cells. True if any is missing."""
    D = len(columns)
    block = X[start : start + n]
    for i in range(n):
        seen[i] = 0.0
    for d in range(D):
        column, middle, shrink = np.uint64(columns[d]), centre[d], 1 / scale[d]
        for i in range(n):
            Z[d, i] = block[i, column]
        for i in range(n):
            z = (Z[d, i] - middle) * shrink
            z = FARTHEST if z > FARTHEST else z
            Z[d, i] = -FARTHEST if z < -FARTHEST else z
            seen[i] += z == z
    cells = 0.0
    for i in range(n):
        cells += seen[i]
    return cells < n * D


@kernel
def _expand(Z: Array, n: int, diagonal: bool, P: Array) -> None:
    """Monomials: 1, then for each column d, z_d and its products with the columns up to d."""
    for i in range(n):
        P[0, i] = 1.0
    f = 1
    for d in range(len(Z)):
        linear, z = P[f], Z[d]
        for i in range(n):
            linear[i] = z[i]
        f += 1
        for e in range(d if diagonal else 0, d + 1):
            product, other = P[f], Z[e]
            for i in range(n):
                product[i] = z[i] * other[i]
            f += 1


@kernel
def _coefficients(means: Array, precision: Array, out: Array) -> None:
    """(z - m)' Lambda (z - m) as a linear function of the monomials, (K, F)."""
    K, D, width = precision.shape
    for k in range(K):
        out[k, 0] = 0.0
        f = 1
        for d in range(D):
            pull = 0.0
            for e in range(width):
                pull += precision[k, d, e] * means[k, d if width == 1 else e]
            out[k, 0] += means[k, d] * pull
            out[k, f] = -2 * pull
            last = min(d, width - 1)
            for e in range(last + 1):
                out[k, f + 1 + e] = precision[k, d, e] * (1 if e == last else 2)
            f += last + 2


@kernel
def _recentre(raw: Array, means: Array, mass: Array, first: Array, second: Array) -> None:
    """Add sums of monomials, (K, F), to the moments about each component's mean."""
    K, D, width = second.shape
    sums = np.empty(D)
    for k in range(K):
        mass[k] += raw[k, 0]
        f = 1
        for d in range(D):
            sums[d] = raw[k, f]
            shifted = sums[d] - raw[k, 0] * means[k, d]
            first[k, d] += shifted
            last = min(d, width - 1)
            for e in range(last + 1):
                other = d if width == 1 else e
                second[k, d, e] += (
                    raw[k, f + 1 + e] - means[k, d] * sums[other] - shifted * means[k, other]
                )
            f += last + 2


@kernel
def _invert(A: Array, size: int) -> float:
    """Invert the positive definite A[:size, :size] in place, and return its log determinant."""
    log_det = 0.0
    for p in range(size):
        pivot = A[p, p]
        log_det += math.log(pivot)
        A[p, p] = 1.0
        for b in range(size):
            A[p, b] /= pivot
        for a in range(size):
            if a != p:
                factor = A[a, p]
                A[a, p] = 0.0
                for b in range(size):
                    A[a, b] -= factor * A[p, b]
    return log_det


@kernel
def _complete(Y: Array, n: int, precision: Array, r: Array, second: Array, log_det: Array) -> None:
    """Put conditional means in the missing cells of Y = z - m, and add r A^-1 to `second`.

    A is the missing cells' block of the precision, and `log_det` gets log|A|. It is inverted
    again only when the pattern changes, so rows should come sorted by pattern.
    """
    D, width = precision.shape
    holes = np.empty(D, np.uint64)
    A = np.empty((width, width))
    pull = np.empty(D)
    size, log_det_A = 0, 0.0
    for i in range(n):
        found, same = 0, True
        for d in range(D):
            if Y[d, i] != Y[d, i]:
                Y[d, i] = 0.0
                same = same and found < size and holes[found] == d
                holes[found] = d
                found += 1
        if not same or found != size:
            size, log_det_A = found, 0.0
            for a in range(size):
                if width == 1:
                    log_det_A += math.log(precision[holes[a], 0])
                else:
                    for b in range(size):
                        A[a, b] = precision[holes[a], holes[b]]
            if width > 1:
                log_det_A = _invert(A, size)
        log_det[i] = log_det_A
        if width == 1:
            for a in range(size):
                second[holes[a], 0] += r[i] / precision[holes[a], 0]
            continue
        for a in range(size):
            total = 0.0
            for d in range(D):
                total += precision[holes[a], d] * Y[d, i]
            pull[a] = total
        for a in range(size):
            for b in range(size):
                Y[holes[a], i] -= A[a, b] * pull[b]
                second[holes[a], holes[b]] += r[i] * A[a, b]


@kernel
def _distances(Y: Array, n: int, whitener: Array, out: Array, call: Array) -> None:
    """|W y|^2 for each row of a centred block, which is overwritten."""
    D, width = whitener.shape
    if width > 1:
        call[0], call[1], call[2], call[3], call[4], call[5] = _R, _U, _N, n, D, Y.shape[1]
        p = call.ctypes.data
        W, y = whitener.ctypes.data, Y.ctypes.data
        dtrmm(p, p + 4, p + 8, p + 8, p + 12, p + 16, p + 40, W, p + 16, y, p + 20)
    for i in range(n):
        out[i] = 0.0
    for d in range(D):
        factor = whitener[d, 0] ** 2 if width == 1 else 1.0
        for i in range(n):
            out[i] += factor * Y[d, i] * Y[d, i]


@kernel
def _add_moments(Y: Array, n: int, ru: Array, first: Array, second: Array, call: Array) -> float:
    """Add the r u-weighted moments of a centred block, and return the sum of r u."""
    D, width = second.shape
    mass = 0.0
    for i in range(n):
        mass += ru[i]
        ru[i] = math.sqrt(ru[i])
    for d in range(D):
        linear, square = 0.0, 0.0
        for i in range(n):
            Y[d, i] *= ru[i]
            linear += ru[i] * Y[d, i]
            square += Y[d, i] * Y[d, i]
        first[d] += linear
        if width == 1:
            second[d, 0] += square
    if width > 1:
        call[0], call[1], call[2], call[3], call[4] = _U, _T, D, n, Y.shape[1]
        p = call.ctypes.data
        y, S = Y.ctypes.data, second.ctypes.data
        dsyrk(p, p + 4, p + 8, p + 12, p + 40, y, p + 16, p + 40, S, p + 8)
    return mass


@kernel
def _product(A: Array, B: Array, C: Array, n: int, summing: bool, call: Array) -> None:
    """C[:, :n] = A @ B[:, :n], or if `summing`, C += A[:, :n] @ B[:, :n].T."""
    F, block = B.shape
    call[0], call[1], call[2] = _T if summing else _N, _N, F if summing else n
    call[3], call[4] = len(A), n if summing else F
    call[5], call[6], call[7] = block, A.shape[1], C.shape[1]
    p = call.ctypes.data
    a, b, c, keep = A.ctypes.data, B.ctypes.data, C.ctypes.data, p + (40 if summing else 48)
    dgemm(p, p + 4, p + 8, p + 12, p + 16, p + 40, b, p + 20, a, p + 24, keep, c, p + 28)


@kernel
def _student(
    distance: Array, n: int, spread: float, df: float, seen: Array, logit: Array, u: Array
) -> None:
    """What replaces -distance/2 in (2) for a Student-t component, and the weights E u."""
    cells, constant = -1.0, 0.0
    for i in range(n):
        if seen[i] != cells:
            cells = seen[i]
            constant = math.lgamma((df + cells) / 2) - math.lgamma(df / 2)
            constant -= cells / 2 * math.log(df / 2)
        logit[i] = constant
    for i in range(n):
        stretch = 1 + (distance[i] + spread) / df
        logit[i] -= (df + seen[i]) / 2 * _log(stretch)
        u[i] = (df + seen[i]) / (df * stretch)


@kernel
def _background(Z: Array, n: int, boxes: Array, out: Array, work: Array) -> None:
    """Log density of an even mixture of boxes: flat inside, falling as distance^-2 outside."""
    fall, level = work[0], work[1]
    for j in range(len(boxes)):
        for i in range(n):
            fall[i], level[i] = 1.0, -math.log(len(boxes))
        for d in range(len(Z)):
            low, high = boxes[j, 0, d], boxes[j, 1, d]
            tail = BOX_TAIL * (high - low)
            log_width = math.log(high - low + 2 * tail)
            for i in range(n):
                z = Z[d, i]
                beyond = z - high if z > high else (low - z if z < low else 0.0)
                grown = fall[i] * (1 + beyond / tail)
                fall[i] = grown if grown < 1e300 else 1e300
                level[i] -= log_width if z == z else 0.0
        for i in range(n):
            level[i] -= 2 * _log(fall[i])
        for i in range(n):
            if j == 0:
                out[i] = level[i]
            else:
                out[i] = max(out[i], level[i]) + _log(1 + _exp(-abs(out[i] - level[i])))


@kernel
def _softmax(R: Array, n: int, weight: Array, count: Array, work: Array) -> float:
    """Turn logits into weighted responsibilities; return the weighted sum of their logsumexp."""
    top, total = work[0], work[1]
    for i in range(n):
        top[i], total[i] = R[0, i], 0.0
    for k in range(1, len(R)):
        r = R[k]
        for i in range(n):
            top[i] = r[i] if r[i] > top[i] else top[i]
    for k in range(len(R)):
        r = R[k]
        for i in range(n):
            r[i] = _exp(r[i] - top[i])
            total[i] += r[i]
    evidence = 0.0
    for i in range(n):
        evidence += weight[i] * (top[i] + _log(total[i]))
        total[i] = weight[i] / total[i]
    for k in range(len(R)):
        r, added = R[k], 0.0
        for i in range(n):
            r[i] *= total[i]
            added += r[i]
        count[k] += added
    return evidence


@kernel
def sweep(
    X: Array,  # (N, any), in the user's units
    weights: Array,  # (N,), or empty for ones
    log_prior: Array,  # (N, K), added to the logits, or empty
    columns: Array,  # (D,) each: which columns of X are used, and their scaling
    centre: Array,
    scale: Array,
    offset: Array,  # (K + 1,): the part of each logit that no row changes
    means: Array,  # (K, D)
    whitener: Array,  # lower triangular W, with W'W = E Lambda
    precision: Array,  # E Lambda
    spread: Array,  # (K,): what uncertainty and rounding add to a squared distance
    df: Array,  # (K,), all finite or all infinite
    boxes: Array,  # (J, 2, D), with J = 0 for no background
    expanded: bool,
    count: Array,  # out, (K + 1,): sum r
    mass: Array,  # out, (K,): sum r u
    first: Array,  # out, (K, D): sum r u (z - m)
    second: Array,  # out: sum r u (z - m)(z - m)', right in the lower triangle
    logits: Array,  # out, (N, K + 1), in place of the four above; or empty
) -> float:
    """Run (2) over the rows. Returns the weighted sum over rows of logsumexp(logits)."""
    K, D, width = precision.shape
    F = 1 + 2 * D if width == 1 else 1 + D + D * (D + 1) // 2
    F = F if expanded else 0
    block = 248 if F <= 128 else 120  # not a power of two, whose strides would collide in cache
    student = df[0] < np.inf
    Z, Y, P = np.empty((D, block)), np.empty((D, block)), np.empty((F, block))
    R, U = np.empty((K + 1, block)), np.empty((K, block))
    coefficients, raw = np.empty((K, F)), np.zeros((K, F))
    work, vectors = np.empty((2, block)), np.zeros((6, block))
    seen, weight, log_det, nothing = vectors[0], vectors[1], vectors[2], vectors[3]
    picked_r, picked_ru = vectors[4], vectors[5]
    picked = np.empty(block, np.uint64)
    # Fortran takes scalars by address: integers go here, followed by the doubles 1 and 0.
    call = np.zeros(14, np.int32)
    call.view(np.float64)[5] = 1.0
    if expanded:
        _coefficients(means, precision, coefficients)

    evidence = 0.0
    for start in range(0, len(X), block):
        n = min(block, len(X) - start)
        missing = _load(X, start, n, columns, centre, scale, Z, seen)
        centred = missing or not expanded
        if not centred:
            _expand(Z, n, width == 1, P)
            _product(coefficients, P, U, n, centred, call)

        for k in range(K):
            logit, distance = R[k], U[k]
            if centred:
                for d in range(D):
                    mean = means[k, d]
                    for i in range(n):
                        Y[d, i] = Z[d, i] - mean
                if missing:
                    _complete(Y, n, precision[k], nothing, second[k], log_det)
                _distances(Y, n, whitener[k], distance, call)
            level, extra = offset[k], spread[k]
            if student:
                _student(distance, n, extra, df[k], seen, logit, distance)
                for i in range(n):
                    logit[i] += level
            else:
                for i in range(n):
                    logit[i] = level - 0.5 * (distance[i] + extra)
            if missing:
                for i in range(n):
                    logit[i] += 0.5 * ((D - seen[i]) * LOG_2PI - log_det[i])
            if len(log_prior):
                for i in range(n):
                    logit[i] += log_prior[start + i, k]
        if len(boxes):
            _background(Z, n, boxes, R[K], work)
            for i in range(n):
                R[K, i] += offset[K]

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
        evidence += _softmax(R[: K + min(len(boxes), 1)], n, weight, count, work)
        if student:
            for k in range(K):
                r, u = R[k], U[k]
                for i in range(n):
                    u[i] *= r[i]
        RU = U if student else R[:K]
        if not centred:
            _product(RU, P, raw, n, expanded, call)
            continue
        for k in range(K):
            m = 0
            for i in range(n):
                if R[k, i] > NEGLIGIBLE * weight[i]:
                    picked[m], picked_r[m], picked_ru[m] = i, R[k, i], RU[k, i]
                    m += 1
            for d in range(D):
                mean = means[k, d]
                for i in range(m):
                    Y[d, i] = Z[d, picked[i]] - mean
            if missing:
                _complete(Y, m, precision[k], picked_r, second[k], log_det)
            mass[k] += _add_moments(Y, m, picked_ru, first[k], second[k], call)

    if expanded:
        _recentre(raw, means, mass, first, second)
    return evidence
