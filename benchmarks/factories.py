"""river's models, as a user would hand them to `model.kind`."""

from river import anomaly, forest, linear_model, preprocessing, time_series


def mondrian_forest():
    return preprocessing.StandardScaler() | forest.AMFClassifier(n_estimators=5, seed=0)


def linear():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def half_space_trees():
    return preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)


def loda():
    return preprocessing.MinMaxScaler() | anomaly.LODA(seed=0)


def holt_winters():
    return time_series.HoltWinters(alpha=0.3, beta=0.01, gamma=0.3, seasonality=24)
