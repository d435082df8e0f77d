import json
import socket
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamcp.monitors import Alert
from streamcp.ops.receivers import Undelivered, post, slack_body
from tests.kafka.small import FIELDS, feed
from tests.support.broker import free_port
from tests.support.pipeline import by_key, eventually


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if (status := server.status) == 200:
                server.got.append((self.path, body))
                server.keys.append(self.headers["Idempotency-Key"])
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.got, server.url = 200, [], f"http://127.0.0.1:{server.server_port}"
        server.keys, server.retry_after = [], "0"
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
            "slack": f"{receiver.url}/slack",
            "min_severity": "info",
        },
    )
    receiver.status = 503
    worker = pipeline.start()
    feed(pipeline, 0, 2000)
    eventually(lambda: total(address, "labels_total") == 2000 and total(address, "open_incidents"))
    eventually(lambda: total(address, "webhook_deliveries_total", result="failed"))
    eventually(lambda: get(address, "/readyz")[0] == 200 and not total(address, "lag_messages"))
    alerts, outcomes = pipeline.read("alerts"), [json.loads(line) for line in pipeline.read("outcomes")]
    assert total(address, "records_total") == total(address, "predictions_total") == 2000
    assert total(address, "missed_total", epsilon="0.1") == sum(
        bool(outcome["missed"]) for outcome in outcomes
    )
    assert total(address, "alerts_total") == total(address, "open_incidents") == len(alerts)
    assert 's0"' not in get(address, "/metrics")[1]
    worker.kill()
    logged = [json.loads(line) for line in worker.said.splitlines()]
    assert sum("incident" in line for line in logged) == len(alerts) and "s3cret" not in worker.said

    receiver.status = 200
    worker = pipeline.start()
    eventually(
        lambda: len(receiver.got) >= 2 * len(alerts) and total(address, "open_incidents") == len(alerts)
    )
    assert by_key(body for path, body in receiver.got if path == "/s3cret") == by_key(alerts)
    assert all(json.loads(body)["text"] for path, body in receiver.got if path == "/slack")
    assert len({key for key in receiver.keys if key.startswith(pipeline.name)}) == len(alerts)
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


@pytest.mark.parametrize(("status", "hopeless"), [(302, False), (404, False), (429, False), (400, True)])
def test_only_success_is_a_delivery(receiver, status, hopeless):
    receiver.status = status
    with pytest.raises(Undelivered, match=str(status)) as failure:
        post(receiver.url, b"{}", "name", "id", 10)
    assert failure.value.hopeless == hopeless


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), ("soon", 0)])
def test_a_receiver_may_ask_for_a_pause(receiver, header, seconds):
    receiver.status, receiver.retry_after = 429, header
    with pytest.raises(Undelivered) as failure:
        post(receiver.url, b"{}", "name", "id", 10)
    assert failure.value.retry_after == seconds


def test_the_address_is_in_no_log_and_no_error(receiver, caplog):
    caplog.set_level("DEBUG")
    post(f"{receiver.url}/s3cret", b"{}", "name", "id", 10)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Undelivered) as failure:
        post(f"http://127.0.0.1:{silent.getsockname()[1]}/s3cret", b"{}", "name", "id", 0.1)
    assert str(failure.value) == "TimeoutError" and "s3cret" not in caplog.text


def test_a_webhook_goes_through_the_proxy_of_the_environment(receiver, monkeypatch):
    monkeypatch.setenv("http_proxy", receiver.url)
    monkeypatch.setenv("no_proxy", "")
    post(f"{receiver.url}/hook", b"{}", "name", "id", 10)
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
