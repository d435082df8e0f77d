import json
import re
import socket
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamcp import __version__
from streamcp.engine import Settings
from streamcp.errors import Refused
from streamcp.monitors import Alert
from streamcp.ops.operations import Operations
from streamcp.ops.receivers import Slack, Undelivered, Webhook, post, slack_body
from streamcp.ops.server import serving
from tests.kafka.small import FIELDS, feed
from tests.support.broker import free_port
from tests.support.pipeline import eventually


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if (status := server.status) == 200:
                server.got.append((self.path, body))
                server.keys.append(self.headers["Idempotency-Key"])
                server.heard.append((time.monotonic(), self.headers))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.got, server.url = 200, [], f"http://127.0.0.1:{server.server_port}"
        server.keys, server.heard, server.retry_after = [], [], "0"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def get(address, path):
    try:
        with urllib.request.urlopen(f"http://{address}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


def total(address, name, **labels):
    families = text_string_to_metric_families(get(address, "/metrics")[1])
    samples = [
        sample for family in families for sample in family.samples if sample.name == f"streamcp_{name}"
    ]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_metrics_count_committed_work_and_alerts_outlast_a_dead_receiver_and_a_crash(
    make_pipeline, receiver, client
):
    address = f"127.0.0.1:{free_port()}"
    pipeline = make_pipeline(
        client,
        fields=FIELDS,
        kafka={"partitions": 2},
        ops={"listen": address, "log_format": "json"},
        alerts={
            "webhook": f"{receiver.url}/s3cret",
            "webhook_authorization": "Bearer s3cret",
            "group_wait": "1s",
        },
    )
    receiver.status = 503
    worker = pipeline.start()
    feed(pipeline, 0, 2000)
    eventually(lambda: total(address, "labels_total") == 2000 and total(address, "open_incidents"))
    eventually(lambda: total(address, "webhook_deliveries_total", result="failed"))
    eventually(lambda: get(address, "/readyz")[0] == 200 and not total(address, "lag_messages"))
    alerts, outcomes = pipeline.read("alerts"), [json.loads(line) for line in pipeline.read("outcomes")]
    decoded = [msgspec.json.decode(line, type=Alert) for line in alerts]
    assert total(address, "records_total") == total(address, "predictions_total") == 2000
    assert total(address, "missed_total", epsilon="0.1") == sum(
        bool(outcome["missed"]) for outcome in outcomes
    )
    assert total(address, "alerts_total") == sum(alert.is_opening for alert in decoded)
    still_open = sum(alert.is_opening - (alert.status == "resolved") for alert in decoded)
    assert total(address, "open_incidents") == still_open
    with_keys = [line for line in get(address, "/metrics")[1].splitlines() if re.search(r's\d+"', line)]
    assert len(with_keys) <= 10
    assert all(line.startswith("streamcp_worst_key_error_ratio{") for line in with_keys)
    worker.kill()
    logged = [json.loads(line) for line in worker.said.splitlines()]
    assert sum("incident" in line for line in logged) == len(alerts) and "s3cret" not in worker.said

    receiver.status = 200
    worker = pipeline.start()
    pages = {line for line, alert in zip(alerts, decoded, strict=True) if alert.severity == "critical"}
    eventually(
        lambda: pages <= {body for _, body in receiver.got} and total(address, "open_incidents") == still_open
    )
    told = [body for _, body in receiver.got]
    assert (
        pages
        and len(set(told)) == len(told) == len(set(receiver.keys)) < len(alerts)
        and set(told) <= set(alerts)
    )
    assert {headers["Authorization"] for _, headers in receiver.heard} == {"Bearer s3cret"}
    with urllib.request.urlopen(urllib.request.Request(f"http://{address}/healthz", method="HEAD")) as head:
        assert (head.status, head.read()) == (200, b"")
    assert total(address, "predictions_total") == 0, "a restore's replay is not new work"
    worker.stop()


def test_a_partition_that_silently_stops_fails_the_health_check(make_pipeline):
    address = f"127.0.0.1:{free_port()}"
    pipeline = make_pipeline(
        fields=FIELDS, kafka={"partitions": 1}, ops={"listen": address, "stalled_after": "3s"}
    )
    deaf = (
        "import sys, streamcp.cli, streamcp.kafka.client.inbox as i; open_ = i.Inbox.open; "
        "i.Inbox.open = lambda s, p, *a: (open_(s, p, *a), 'examples' in p.topic and s.reader.pause(p, True))[0]; "
        "sys.exit(streamcp.cli.main())"
    )
    pipeline.start(program=("-c", deaf))
    eventually(lambda: get(address, "/readyz")[0] == 200)
    feed(pipeline, 0, 10)
    eventually(lambda: "examples[0] has made no progress" in get(address, "/healthz")[1])
    assert get(address, "/healthz")[0] == get(address, "/readyz")[0] == 503
    assert total(address, "lag_messages", stage="inputs") == 10


@pytest.mark.parametrize(
    ("status", "hopeless"), [(302, False), (404, True), (408, False), (503, False), (429, False), (400, True)]
)
def test_only_success_is_a_delivery(receiver, status, hopeless):
    receiver.status = status
    with pytest.raises(Undelivered, match=str(status)) as failure:
        post(receiver.url, b"{}", {}, 10)
    assert failure.value.hopeless == hopeless


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), ("soon", 0)])
def test_a_receiver_may_ask_for_a_pause(receiver, header, seconds):
    receiver.status, receiver.retry_after = 429, header
    with pytest.raises(Undelivered) as failure:
        post(receiver.url, b"{}", {}, 10)
    assert failure.value.retry_after == seconds


def test_the_address_is_in_no_log_and_no_error(receiver, caplog):
    caplog.set_level("DEBUG")
    post(f"{receiver.url}/s3cret", b"{}", {}, 10)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Undelivered) as failure:
        post(f"http://127.0.0.1:{silent.getsockname()[1]}/s3cret", b"{}", {}, 0.1)
    assert str(failure.value) == "TimeoutError" and "s3cret" not in caplog.text


def test_a_webhook_goes_through_the_proxy_of_the_environment(receiver, monkeypatch):
    monkeypatch.setenv("http_proxy", receiver.url)
    monkeypatch.setenv("no_proxy", "")
    post(f"{receiver.url}/hook", b"{}", {}, 10)
    assert receiver.got == [(f"{receiver.url}/hook", b"{}")], "only a proxy is sent the whole address"


def test_a_key_cannot_ping_a_channel():
    alert = Alert("i", "<!channel>", "bias", "firing", "warning", 1, 0, None, None, None, "a & b")
    assert (
        json.loads(slack_body("p", alert))["text"] == "[warning] bias in p, key &lt;!channel&gt;\na &amp; b"
    )


def test_labels_that_wait_without_a_key_are_counted(make_pipeline):
    address = f"127.0.0.1:{free_port()}"
    pipeline = make_pipeline(fields=FIELDS, labels={"mode": "joined"}, ops={"listen": address})
    (labels := pipeline.folder / "labels.csv").write_text("id,y\n" + "".join(f"{id},1\n" for id in range(30)))
    assert "30 are labels" in pipeline.command("feed", labels, "--config", pipeline.config).stderr
    pipeline.start()
    eventually(lambda: total(address, "early_labels") == 30)


def test_the_last_words_of_a_json_log_are_json(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, ops={"log_format": "json"}, model={"kind": "tree"})
    pipeline.env["STREAMCP_STATE_KEY"] = ""
    line = json.loads(pipeline.start().last_words(status=2))
    assert (line["level"], "STREAMCP_STATE_KEY" in line["message"]) == ("error", True)


def with_alerts(**alerts):
    return Settings.from_dict({"fields": {"target": "y"}, "alerts": alerts})


def test_slack_is_paced_and_gets_no_other_receivers_secret(receiver):
    settings = with_alerts(slack=receiver.url, webhook=receiver.url, webhook_authorization="Bearer s3cret")
    slack, alert = (
        Slack(settings, print),
        Alert("i", None, "bias", "firing", "warning", 1, 0, None, None, None, ""),
    )
    for sender in (slack, slack, Webhook(settings, print)):
        sender.send(alert, [], 0)
    (first, _), (second, _), _ = receiver.heard
    assert second - first >= 1
    assert [headers["Authorization"] for _, headers in receiver.heard] == [None, None, "Bearer s3cret"]
    assert {headers["User-Agent"] for _, headers in receiver.heard} == {f"streamcp/{__version__}"}


@pytest.mark.parametrize("name", ["webhook", "alertmanager"])
def test_an_authorization_is_kept_from_plain_http_and_from_other_headers(name):
    with pytest.raises(Refused, match="without TLS"):
        Operations(with_alerts(**{name: "http://receiver.example", f"{name}_authorization": "Bearer a"}))
    with pytest.raises(Refused, match="on one line"):
        with_alerts(**{f"{name}_authorization": "a\r\nHost: b"})


def test_health_is_served_over_ipv6(caplog):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with caplog.at_level("INFO"), serving("[::1]:0", mock.Mock(describe=list), mock.Mock(not_alive=list)):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(caplog.text.split()[-1] + "/healthz").read() == b"ok\n"
