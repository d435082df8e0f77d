"""What has changed, and by how much: before and after an alert's change point, as a binary experiment."""

import numpy as np
from msgspec import structs

from streamcp.conformal.compiled import Array
from streamcp.monitors.alerts import Alert, ChangedFeature, Explanation, Movement, percent
from streamcp.monitors.explain.two_samples import rounded, total_variation


def explanation(
    before: Array,
    after: Array,
    residuals: tuple[Array, Array] | None,
    features: tuple[ChangedFeature, ...],
    ordered: bool = True,
) -> Explanation:
    from streamcp.binary import pinsker_bound

    if not (len(before) and len(after)):
        return Explanation(len(before), len(after), features=features)
    estimate, lower = total_variation(before, after, ordered)
    kl = float(pinsker_bound("kl", 2 * lower)) if lower > 0 else 0.0
    location = spread = None
    if residuals:
        location = Movement(*(rounded(float(np.median(side))) for side in residuals))
        spread = Movement(*map(_spread, residuals))
    counts = len(before), len(after)
    return Explanation(*counts, rounded(estimate), rounded(lower), rounded(kl), location, spread, features)


def _spread(values: Array) -> float:
    """The interquartile range, scaled to be a Gaussian's standard deviation."""
    low, high = np.quantile(values, [0.25, 0.75], method="median_unbiased")
    return rounded(float(high - low) / 1.349)


def explained(alert: Alert, why: Explanation, inputs_known: bool = True) -> Alert:
    """The alert, with its top cause in words."""
    if own := [feature for feature in why.features if feature.name == alert.input]:
        cause = f"{_in_words(own[0]).capitalize()[0]}{_in_words(own[0])[1:]}."
    elif why.features:
        cause = f"The input that changed most is {why.features[0].name}: {_in_words(why.features[0])}."
    elif why.location and why.spread:
        cause = (
            f"Label minus prediction was typically {why.location.before:.3g} ± {why.spread.before:.3g}, and is now "
            f"{why.location.after:.3g} ± {why.spread.after:.3g}{'; no input is seen to have changed' * inputs_known}."
        )
    else:
        return structs.replace(alert, explanation=why)
    return structs.replace(alert, message=f"{alert.message} {cause}", explanation=why)


def _in_words(feature: ChangedFeature) -> str:
    before, after = feature.before, feature.after
    if isinstance(before, dict) and isinstance(after, dict):
        text = next(iter(after))
        value = "one of its values" if text == "(value 1)" else f'"{text}"'
        return f"{value} went from {percent(before[text])} to {percent(after[text])} of events"
    if feature.change == "missing" or before is None or after is None:
        return "how often it is missing has changed"
    if before == after:
        return "its distribution has changed"
    return f"its {'spread' if feature.change == 'spread' else 'typical value'} went from {before:.4g} to {after:.4g}"
