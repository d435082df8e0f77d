"""f-divergences: how far apart two distributions are, each defined by one convex function."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from . import _numeric as num
from ._numeric import Array, Function


class Divergence:
    """The divergence sum(q * f(p / q)) of a convex f with f(1) = 0.

    Parameters
    ----------
    f
        The convex function, of the likelihood ratio t. Nothing else is needed.
    at_zero, slope_at_infinity
        The limits f(0) and lim f(t) / t. Found numerically unless given.
    derivative, curvature
        The functions f' and f''. Found numerically unless given.
    masses
        The weight's point masses, {pi: mass}. A kink of f is one, which no numerical derivative sees.
    name
        What it is called when printed.

    Examples
    --------
    >>> chi_squared = Divergence(lambda t: (t - 1) ** 2)
    >>> round(chi_squared([0.75, 0.25], [0.5, 0.5]), 2)
    0.25
    """

    def __init__(
        self,
        f: Function,
        at_zero: float | None = None,
        slope_at_infinity: float | None = None,
        *,
        derivative: Function | None = None,
        curvature: Function | None = None,
        masses: Mapping[float, float] | None = None,
        name: str = "custom",
    ) -> None:
        if not abs(num.apply(f, 1.0)) <= 1e-9:
            raise ValueError(f"f(1) must be 0, not {num.apply(f, 1.0):g}")
        grid = np.geomspace(1 / 64, 64, 49)
        if not num.is_convex(grid, num.apply(f, grid)):
            raise ValueError("f must be finite and convex for t > 0")
        if at_zero is None:
            at_zero = num.limit(f, num.VALUE_PROBES)
        if slope_at_infinity is None:
            slope_at_infinity = num.limit(lambda t: f(t) / t, 1 / num.VALUE_PROBES)
        self.name = name
        self.at_zero = float(at_zero)
        self.slope_at_infinity = float(slope_at_infinity)
        self.masses = dict(masses or {})
        self._f = f
        self._derivative = derivative or (lambda t: num.differentiate(f, t, t, 1))
        self._curvature = curvature or (lambda t: num.differentiate(f, t, t, 2))

    def __repr__(self) -> str:
        return f"<Divergence {self.name}>"

    def __call__(self, p: ArrayLike, q: ArrayLike) -> float:
        """The divergence of p from q, two distributions over the same cells."""
        p, q = num.distributions(p, q)
        shared = q > 0
        inside = np.sum(q[shared] * self.f(p[shared] / q[shared]))
        outside = num.times(p[~shared].sum(), self.slope_at_infinity)
        return max(float(inside + outside), 0.0)  # rounding can dip below zero

    def f(self, t: ArrayLike) -> Array:
        """The defining function, at likelihood ratios t >= 0."""
        t = num.within(t, "t", high=math.inf)
        return num.result(num.with_ends(self._f, t, {0: lambda: self.at_zero}))

    def derivative(self, t: ArrayLike) -> Array:
        """f'(t), with its limits at 0 and infinity; at a kink, a slope between those on either side."""
        ends = {
            0: lambda: num.limit(self._derivative, num.SLOPE_PROBES, -math.inf),
            math.inf: lambda: self.slope_at_infinity,
        }
        return num.result(num.with_ends(self._derivative, num.within(t, "t", high=math.inf), ends))

    def weight(self, pi: ArrayLike) -> Array:
        """γ(pi): how much the 0-1 information at prior pi counts, apart from the point `masses`."""
        pi = num.within(pi, "pi", ends=False)
        return num.result(num.apply(self._curvature, (1 - pi) / pi) / pi**3)

    def conjugate(self, s: ArrayLike) -> Array:
        """f*(s), the supremum of s * t - f(t) over t >= 0; the search covers t up to 1e100."""
        s = num.within(s, "s", -math.inf, math.inf)
        slopes = np.where(np.isfinite(s), s, 0.0)[..., None]
        centre, reach = np.zeros(slopes.shape), 230.0
        # The gain has one peak, so zoom in on the best of a grid of log t. Values, unlike numerical
        # slopes, stay reliable at kinks and at extreme t.
        for _ in range(14):
            grid = np.clip(centre + reach * np.linspace(-1, 1, 17), -230, 230)
            t = np.exp(grid)
            gain = slopes * t - self.f(t)
            rounding = 1e-15 * abs(slopes * t)  # or noise at a huge t could pass for the peak
            best = np.argmax(np.where(np.isnan(gain), -np.inf, gain - rounding), axis=-1, keepdims=True)
            centre, reach = np.take_along_axis(grid, best, axis=-1), reach / 8
        peak = np.take_along_axis(gain, best, axis=-1)[..., 0]
        unbounded = (s > self.slope_at_infinity) | (s == math.inf)
        if math.isfinite(self.slope_at_infinity) and (s == self.slope_at_infinity).any():
            edge = num.limit(lambda t: self.slope_at_infinity * t - self.f(t), 1 / num.SLOPE_PROBES)
            unbounded |= (s == self.slope_at_infinity) & (edge == math.inf)
        return num.result(np.select([unbounded, s == -math.inf], [math.inf, -self.at_zero], peak))


_STANDARD = (
    Divergence(
        lambda t: abs(t - 1),
        1,
        1,
        derivative=lambda t: np.sign(t - 1),
        curvature=lambda t: 0,
        masses={0.5: 4},
        name="variational",
    ),
    Divergence(
        lambda t: t * np.log(t),
        0,
        math.inf,
        derivative=lambda t: np.log(t) + 1,
        curvature=lambda t: 1 / t,
        name="kl",
    ),
    Divergence(
        lambda t: (t - 1) * ((t - 1) / (t + 1)),
        1,
        1,
        derivative=lambda t: 1 - 4 / (t + 1) ** 2,
        curvature=lambda t: 8 / (t + 1) ** 3,
        name="triangular",
    ),
    Divergence(
        lambda t: (t * np.log(2 * t / (t + 1)) + np.log(2 / (t + 1))) / 2,
        math.log(2) / 2,
        math.log(2) / 2,
        derivative=lambda t: np.log(2 * t / (t + 1)) / 2,
        curvature=lambda t: 1 / (2 * t * (t + 1)),
        name="jensen_shannon",
    ),
    Divergence(
        lambda t: (t + 1) / 2 * np.log((t + 1) / (2 * np.sqrt(t))),
        math.inf,
        math.inf,
        derivative=lambda t: np.log((t + 1) / (2 * np.sqrt(t))) / 2 + (t - 1) / (4 * t),
        curvature=lambda t: (1 + 1 / t**2) / (4 * (t + 1)),
        name="ag_mean",
    ),
    Divergence(
        lambda t: (t - 1) * np.log(t),
        math.inf,
        math.inf,
        derivative=lambda t: np.log(t) + 1 - 1 / t,
        curvature=lambda t: 1 / t + 1 / t**2,
        name="jeffreys",
    ),
    Divergence(
        lambda t: (np.sqrt(t) - 1) ** 2,
        1,
        1,
        derivative=lambda t: 1 - 1 / np.sqrt(t),
        curvature=lambda t: t**-1.5 / 2,
        name="hellinger",
    ),
    Divergence(
        lambda t: (t - 1) ** 2,
        1,
        math.inf,
        derivative=lambda t: 2 * (t - 1),
        curvature=lambda t: 2,
        name="chi2",
    ),
    Divergence(
        lambda t: (t - 1) ** 2 * (1 + 1 / t),
        math.inf,
        math.inf,
        derivative=lambda t: 2 * t - 1 - 1 / t**2,
        curvature=lambda t: 2 + 2 / t**3,
        name="symmetric_chi2",
    ),
)
DIVERGENCES: dict[str, Divergence] = {divergence.name: divergence for divergence in _STANDARD}


def divergence_of(divergence: str | Divergence) -> Divergence:
    """The divergence of that name, or the object itself."""
    if isinstance(divergence, Divergence):
        return divergence
    if isinstance(divergence, str) and divergence in DIVERGENCES:
        return DIVERGENCES[divergence]
    raise ValueError(
        f"unknown divergence {divergence!r}; give a Divergence or one of {', '.join(DIVERGENCES)}"
    )
