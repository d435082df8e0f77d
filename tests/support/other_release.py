"""`streamcp`, as a later release might be: its points, and the ids of its incidents, differ."""

import sys
from unittest import mock

from streamcp.cli import main
from streamcp.engine.predictors.intervals import IntervalPredictor
from streamcp.monitors import alerts

predict, incident_id = IntervalPredictor.predict, alerts.incident_id

if __name__ == "__main__":
    with (
        mock.patch.object(
            IntervalPredictor, "predict", lambda self, x, point, *rest: predict(self, x, point + 1, *rest)
        ),
        mock.patch.object(alerts, "incident_id", lambda *identity: incident_id("other", *identity)),
    ):
        sys.exit(main())
