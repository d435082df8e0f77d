"""Factories for `model.kind`, as a user would write them."""

import math
import threading

from river import anomaly, compose, linear_model, naive_bayes, preprocessing, time_series


def _scaled(model):
    return compose.SelectType(float) | preprocessing.StandardScaler() | model


def regressor():
    return _scaled(linear_model.LinearRegression())


def numbers_only():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def binary():
    return _scaled(linear_model.LogisticRegression())


def multiclass():
    return _scaled(naive_bayes.GaussianNB())


class Mean:
    """Predicts the mean label, and misbehaves as the feature `act` tells it to."""

    def __init__(self):
        self.total, self.count = 0.0, 0

    def predict_one(self, x):
        act = x.get("act")
        if act == "raise_predicting":
            raise RuntimeError(f"no answer from {object()}")
        if act == "scribble":
            x["note"] = object()
        return math.nan if act == "answer_nan" else self.total / max(self.count, 1)

    def learn_one(self, x, y):
        if x.get("act") == "raise_learning":
            raise KeyError("weights")
        if x.get("act") == "lock":
            self.lock = threading.Lock()
        if x.get("act") == "nest":
            self.tree = []
            for _ in range(100_000):
                self.tree = [self.tree]
        self.total, self.count = self.total + y, self.count + 1


class Echo:
    """Shows the lags that it gets: the latest label in the units, and the third latest in the hundreds. Or a day's."""

    def predict_one(self, x):
        return x.get("lag_1", 0.0) + 100 * x.get("lag_3", 0.0) + x.get("lag_24h", 0.0)

    def learn_one(self, x, y):
        pass


class Forgetful:
    """Empties what it is given."""

    def predict_one(self, x):
        x.clear()
        return 0.0

    def learn_one(self, x, y):
        x.clear()


_MEAN = Mean()


def the_one_mean():
    return _MEAN


def holt_winters():
    return time_series.HoltWinters(alpha=0.2, beta=0.01, gamma=0.3, seasonality=12)


def snarimax():
    return compose.SelectType(float) | time_series.SNARIMAX(p=1, d=0, q=0, m=12, sd=1)


class Counter:
    """Forecasts its last label plus one for each step."""

    last = 0.0

    def learn_one(self, y, x=None):
        self.last = y

    def forecast(self, horizon, xs=None):
        return [self.last + 1 + step for step in range(horizon)]


def detector():
    return preprocessing.MinMaxScaler() | anomaly.LODA(seed=0)
