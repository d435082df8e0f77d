"""Shafer and Vovk's backward betting game, as an audit of a finished sequence of errors."""

from collections.abc import Iterable

from msgspec import Struct

from streamcp.conformal import checks


class Audit(Struct, frozen=True):
    """What `audit_errors` found: how much a bet against the promised error rate won.

    Examples
    --------
    >>> audit_errors([False] * 100, epsilon=0.1).p_value
    1.0
    """

    capital: tuple[float, ...]
    """From 1, before the last event is bet on, to the end of play after the first."""
    guaranteed: float
    """What the error rate alone forces the final capital to reach: N·(rate − ε)², if the rate is above ε."""
    binomial_p_value: float
    """The chance of this many errors or more, if they are independent with probability ε."""

    @property
    def p_value(self) -> float:
        """A valid predictor ends with this much capital with at most this probability."""
        return 1 / max(self.capital[-1], 1.0)


def audit_errors(errors: Iterable[bool], epsilon: float) -> Audit:
    """Bet against a promised error rate, from the last event back to the first.

    The number of events must have been fixed before they were seen. The game needs only that each error
    has probability at most ε given the later ones, as an exact predictor's has. It is a weak test.

    >>> audit = audit_errors([True, False, True, True, False] * 20, epsilon=0.1)
    >>> round(audit.guaranteed), audit.p_value < 0.05
    (25, True)
    """
    from scipy.stats import binom

    if not 0 < checks.number("epsilon", epsilon) < 0.5:
        raise ValueError(f"the game needs an epsilon between 0 and 0.5; got {epsilon!r}")
    flags = [bool(error) for error in errors]
    capital, excess = [1.0], 0.0
    for error in reversed(flags):
        # The margin keeps rounding from turning down a stake that is exactly on the line.
        stake = 2 * excess / len(flags) if excess >= epsilon * (1 - 1e-9) else 0.0
        capital.append(capital[-1] + stake * (error - epsilon))
        excess += error - epsilon
    guaranteed = max(excess, 0.0) ** 2 / max(len(flags), 1)
    return Audit(tuple(capital), guaranteed, float(binom.sf(sum(flags) - 1, len(flags), epsilon)))
