"""Classification by the distance to each label's average."""

import numpy as np

from streamcp.conformal.compiled import Array, grown
from streamcp.conformal.exact.classifier import ExactClassifier, Rank


class LabelAverageClassifier(ExactClassifier):
    """An example is strange if it is far from the average of its label (Shafer and Vovk 2008, 4.3).

    The average includes the example, so a label never seen always conforms: list the labels in `classes`.
    If the examples are exchangeable, each set then misses with probability at most ε, and exactly ε with
    smoothing. Averages are taken afresh, in O(n·d) an event, so they cannot drift.

    Parameters
    ----------
    mondrian
        With "label", the error rate holds within each label.
    classes
        Labels that are candidates before they are seen.
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> classifier = LabelAverageClassifier(epsilon=0.2, smoothed=False)
    >>> for size, label in ((1, "cat"), (2, "cat"), (8, "dog"), (10, "dog")):
    ...     classifier.learn_one({"size": size}, label)
    >>> classifier.predict_region({"size": 9}).p_values
    {'cat': 0.2, 'dog': 1.0}
    """

    def _compare(self, vector: Array, in_category: Array) -> list[Rank]:
        labels = self._labels[: self._count]
        points = grown(self._points[:, : self._count], len(vector), self._count)
        scale = float(max(np.abs(points).max(initial=0.0), np.abs(vector).max(initial=0.0)))
        offsets = points - vector[:, None]  # the new object is now the origin
        apart, joined, own = np.zeros(self._count), np.zeros(self._count), [0.0] * (len(self._classes) + 1)
        for code in np.unique(labels).tolist():
            mine = labels == code
            members = offsets[:, mine]
            total, size = members.sum(axis=1, keepdims=True), members.shape[1]
            apart[mine] = np.linalg.norm(members - total / size, axis=0)
            joined[mine] = np.linalg.norm(members - total / (size + 1), axis=0)
            own[code] = float(np.linalg.norm(total)) / (size + 1)
        return [
            self._among_peers(np.where(labels == code, joined, apart), score, code, in_category, scale)
            for code, score in enumerate(own)
        ]
