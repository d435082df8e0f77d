"""The tracker that holds an error rate at ε, with steps that shrink as labels come later.

Each level keeps one number, θ. A miss raises it by step·(1 − ε) and a hit lowers it by step·ε, so it holds
still on average only when a share ε of the regions miss. A larger θ makes the next region larger: an
interval's half-width is multiplied by exp(θ), and a set is chosen at the level ε·exp(−θ).

Below its ceiling, θ is never less than the sum of step·(miss − ε). Suppose that regions stop missing once θ
is large enough, and that every label arrives, with a bounded number in flight. Then θ is bounded while the
sum of the steps is not, so the long-run share of misses, weighted by the steps, is at most ε. That needs no
exchangeability. It is one-sided, and says nothing of one event or of a short stretch.

A correction shows only in regions issued after it, so with late labels a full step would overshoot.
`track_delay` estimates how many labels settle between a prediction and its own label, and the step shrinks
with that delay.
"""

from streamcp.conformal.compiled import kernel

STEP, STEP_DELAY = 0.5, 10.0  # a step of 1/(20 + 2·delay): larger recovers sooner, but makes regions jitter
THETA_FLOOR = -1.0  # a long run of hits must not store up credit for a long run of misses
THETA_CEILING = 300.0  # exp(θ) times any allowed value must stay finite

DELAY_RATE = 0.01  # the delay is a mean over about 100 labels, so no single one sets it
STRAGGLER_FACTOR, STRAGGLER_MARGIN = 2.0, 100.0  # a label counts as at most 2·delay + 100 late
FALL_PER_BATCH = 0.1  # it falls by about a tenth at most in `delay` labels, so batches do not swing it
PROMPT_FACTOR = 4  # a label this many times sooner than the delay hints that an outage is over


@kernel
def track_delay(delay: float, prompt_run: int, late: int, settled: int) -> tuple[float, int]:
    """Follow how late labels come. One straggler barely moves it, and batches do not swing it.

    Also returns how many labels in a row have come far sooner than that.
    """
    prompt_run = prompt_run + 1 if late < delay / PROMPT_FACTOR else 0
    target = min(float(late), STRAGGLER_FACTOR * delay + STRAGGLER_MARGIN)
    rise, fall = max(DELAY_RATE, 1.0 / settled), min(DELAY_RATE, FALL_PER_BATCH / (1.0 + delay))
    rate = rise if target > delay else fall
    if prompt_run > delay:
        rate = DELAY_RATE  # a run longer than any batch would give: the outage is over
    return delay + rate * (target - delay), prompt_run


@kernel
def track_error_rate(theta: float, missed: bool, epsilon: float, delay: float, share: float) -> float:
    """`share` is how much of a whole label this one counts for."""
    step = share * STEP / (STEP_DELAY + delay)
    return min(max(theta + step * (missed - epsilon), THETA_FLOOR), THETA_CEILING)


@kernel
def allowed_misses(epsilon: float, count: int) -> int:
    """floor(ε·count), with ε read as the decimal that it spells: 0.29·100 is 29."""
    rank = int(epsilon * count)
    if (rank + 1) / count <= epsilon:
        return rank + 1
    return rank - 1 if rank / count > epsilon else rank
