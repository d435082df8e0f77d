"""Regions from river's rolling quantiles, and alerts from ADWIN, as events with streamcp's fields.

The intervals are river's own recipe, from `RegressionJackknife`: two quantiles of the signed residuals.
"""

from river import drift, linear_model, preprocessing, stats

EPSILON, WINDOW = 0.1, 1000
WARM = round(1 / EPSILON) - 1


def linear():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def softmax():
    return preprocessing.StandardScaler() | linear_model.SoftmaxRegression()


class Watched:
    def __init__(self):
        self.detector = drift.ADWIN()
        self.seq = self.settled = 0

    def outcome(self, prediction, y, score, held):
        self.settled += 1
        self.detector.update(score)
        key, seq = prediction["key"], prediction["seq"]
        outcome = {
            "id": prediction["id"],
            "key": key,
            "seq": seq,
            "y": y,
            "score": score,
            "p_value": None,
            "missed": [] if held else [EPSILON],
        }
        return outcome, {"key": key, "kind": "drift", "seq": seq} if self.detector.drift_detected else None


class Intervals(Watched):
    def __init__(self):
        super().__init__()
        self.lower = stats.RollingQuantile(EPSILON / 2, WINDOW)
        self.upper = stats.RollingQuantile(1 - EPSILON / 2, WINDOW)

    def issue(self, name, key, time, point):
        cold = self.settled < WARM
        ends = [None, None] if cold else [point + self.lower.get(), point + self.upper.get()]
        self.seq += 1
        return {
            "id": name,
            "key": key,
            "seq": self.seq - 1,
            "time": time,
            "prediction": point,
            "warming_up": cold,
            "regions": [{"epsilon": EPSILON, "intervals": [ends], "unbounded": cold}],
        }

    def settle(self, prediction, y):
        """Return the outcome, and an alert or None."""
        residual, (lower, upper) = y - prediction["prediction"], prediction["regions"][0]["intervals"][0]
        self.lower.update(residual)
        self.upper.update(residual)
        return self.outcome(prediction, y, abs(residual), prediction["warming_up"] or lower <= y <= upper)


class Sets(Watched):
    """Each class whose probability is at least a rolling quantile of the true classes' probabilities."""

    def __init__(self):
        super().__init__()
        self.cut = stats.RollingQuantile(EPSILON, WINDOW)

    def issue(self, name, key, time, chances):
        cold = self.settled < WARM
        cut = 0.0 if cold else self.cut.get()
        labels = [label for label, chance in chances.items() if chance >= cut]
        self.seq += 1
        return {
            "id": name,
            "key": key,
            "seq": self.seq - 1,
            "time": time,
            "prediction": max(chances, key=chances.get, default=None),
            "warming_up": cold,
            "probabilities": chances,
            "regions": [{"epsilon": EPSILON, "labels": labels, "unbounded": cold}],
        }

    def settle(self, prediction, y):
        chance = prediction["probabilities"].get(y, 0.0)
        self.cut.update(chance)
        held = prediction["warming_up"] or y in prediction["regions"][0]["labels"]
        return self.outcome(prediction, y, 1 - chance, held)
