"""From a drifting stream to a page and back, through a real worker, Prometheus and Alertmanager."""

import json
import random
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.deploy import DEPLOY, ROUTING, RULES, program
from tests.support.broker import free_port
from tests.support.pipeline import eventually

DASHBOARD = DEPLOY / "grafana/dashboards/streamcp.json"
PAGE = "StreamcpUnderCoverage"


def get(address, path, **query):
    with build_opener(ProxyHandler({})).open(
        f"http://{address}{path}?{urlencode(query)}", timeout=10
    ) as reply:
        return reply.read().decode()


def is_ready(address):
    try:
        return get(address, "/-/ready")
    except OSError:
        return False


def overridden(path, changes):
    text = path.read_text()
    for pattern, replacement in changes.items():
        text, count = re.subn(pattern, replacement, text)
        assert count, f"{path.name} has no {pattern}"
    return text


@pytest.fixture
def receiver():
    """Its address, and the (path, alert) pairs that it has been sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend((self.path, alert) for alert in body["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", received
        server.shutdown()


@pytest.fixture
def serve(tmp_path):
    # Looked up here, so that a skip comes before any work.
    programs = {name: program(name) for name in ("prometheus", "prometheus-alertmanager")}
    started = []

    def start(name, settings, *flags):
        address, config, log = f"127.0.0.1:{free_port()}", tmp_path / f"{name}.yml", tmp_path / f"{name}.log"
        config.write_text(settings)
        command = [programs[name], f"--config.file={config}", f"--web.listen-address={address}", *flags]
        with log.open("w") as stream:
            started.append(process := subprocess.Popen(command, stdout=stream, stderr=stream))
        eventually(lambda: process.poll() is not None or is_ready(address), what=name)
        assert process.poll() is None, log.read_text()
        return address

    yield start
    for process in started:
        process.kill()
        process.wait()


def feed(pipeline, numbers, noise, *extra):
    rows = []
    for number in numbers:
        draw = random.Random(number)
        quote = draw.uniform(10, 20)
        rows.append(
            {"id": number, "city": "Oslo", "build": "v1", "quote": quote, "fare": draw.gauss(quote, noise)}
        )
    path = pipeline.folder / f"from-{numbers.start}.jsonl"
    path.write_text("\n".join(map(json.dumps, [*rows, *extra])))
    pipeline.command("feed", path, "--config", pipeline.config)


def test_drift_pages_and_recovery_resolves(serve, receiver, make_pipeline, tmp_path):
    hook, received = receiver
    metrics = f"127.0.0.1:{free_port()}"
    pipeline = make_pipeline(
        fields={"target": "fare", "prediction": "quote", "key": "city", "model_version": "build"},
        conformal={"calibration": "window"},
        kafka={"partitions": 1},
        ops={"listen": metrics},
    )
    alertmanager = serve(
        "prometheus-alertmanager",
        overridden(ROUTING, {"receiver:8080": hook, r"(group_wait|group_interval): \w+": r"\1: 1s"}),
        f"--storage.path={tmp_path / 'alertmanager'}",
        "--cluster.listen-address=",
    )
    pipeline.configure(alerts={"alertmanager": f"http://{alertmanager}", "resend": "500ms"})
    worker = pipeline.start()
    changes = {
        r"_interval: \w+": "_interval: 500ms",
        "/etc/prometheus/rules.yml": str(RULES),
        "alertmanager:9093": alertmanager,
        r"dns_sd_configs:\n.*": f'static_configs: [{{targets: ["{metrics}"]}}]',
    }
    prometheus = serve(
        "prometheus",
        overridden(DEPLOY / "prometheus/prometheus.yml", changes),
        f"--storage.tsdb.path={tmp_path / 'prometheus'}",
    )

    def query(expression):
        result = json.loads(get(prometheus, "/api/v1/query", query=expression))["data"]["result"]
        return [float(series["value"][1]) for series in result]

    def pages(status, direct=False):
        """Those that come by way of Prometheus, or else straight from the worker."""
        return [
            alert
            for path, alert in received
            if (path, alert["labels"]["alertname"], alert["status"]) == ("/page", PAGE, status)
            and ("incident" in alert["labels"]) == direct
        ]

    feed(pipeline, range(1500), 1)
    pipeline.wait_for("outcomes", 1500)
    eventually(lambda: query("streamcp_labels_total") == [1500], what="the calm stream's metrics")
    assert query("sum(streamcp_open_incidents)") == [0]
    assert not received

    feed(pipeline, range(1500, 1600), 8, {"id": "bad", "city": "Oslo", "quote": 12, "fare": "twelve"})
    firing = eventually(lambda: pages("firing"), what="the page")[0]
    assert firing["labels"] == {"alertname": PAGE, "pipeline": pipeline.name, "severity": "critical"}
    assert pipeline.name in firing["annotations"]["summary"]
    assert query('ALERTS{alertname="StreamcpDrift", kind="scores_larger", alertstate="firing"}') == [1]
    direct = eventually(lambda: pages("firing", direct=True), what="the worker's own page")[0]
    assert "Regions missed" in direct["annotations"]["description"]
    time.sleep(3)  # longer than Alertmanager keeps an alert that is not sent again
    held = [alert["labels"] for alert in json.loads(get(alertmanager, "/api/v2/alerts", inhibited="false"))]
    assert [labels for labels in held if "incident" in labels] == [direct["labels"]], (
        "the page mutes its group"
    )
    assert not pages("resolved") + pages("resolved", direct=True)

    feed(pipeline, range(1600, 6000), 8)
    resolved = eventually(lambda: pages("resolved"), what="the resolution")[0]
    assert resolved["fingerprint"] == firing["fingerprint"]
    ended = eventually(lambda: pages("resolved", direct=True), what="the worker's own resolution")[0]
    assert (ended["fingerprint"], ended["annotations"]["description"].count("is over")) == (
        direct["fingerprint"],
        1,
    )
    # It ended because the incident did, not because the worker went out of sight.
    alerts = map(json.loads, pipeline.read("alerts"))
    assert [alert["status"] for alert in alerts if alert["kind"] == "under_coverage"] == [
        "firing",
        "resolved",
    ]

    exported = set(re.findall(r"^(?:# TYPE )?(streamcp_\w+)", get(metrics, "/metrics"), re.MULTILINE))
    for path in (RULES, DASHBOARD):
        named = set(re.findall(r"(?<!:)\bstreamcp_\w+", path.read_text()))
        assert named and not named - exported, path.name

    (group,) = json.loads(get(prometheus, "/api/v1/rules"))["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}

    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", []):
            expression = target["expr"].replace("$pipeline", pipeline.name).replace("$__rate_interval", "5m")
            values = query(expression)
            # Empty would mean a wrong label, and NaN fails the comparison.
            assert values and all(value >= 0 for value in values), (panel["title"], values)
    worker.stop()
