"""What the compose, image and Kubernetes files say, run as far as it can be without containers."""

import importlib.util
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
import yaml

from streamcp.settings.files import load_settings
from tests.support.broker import IMAGE, free_port
from tests.support.pipeline import Worker, eventually

ROOT = Path(__file__).resolve().parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"
JOBS = sorted(path.parent.name for path in ROOT.glob("consumers/*/pipeline.toml"))
ENV = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def services(**variables):
    text = (ROOT / "docker-compose.yml").read_text()
    text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda match: variables.get(match[1], match[2]), text)
    return yaml.safe_load(text)["services"]


def instructions(name):
    return re.findall(rf"^{name} (.*)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)


def sets(words):
    return [word.removeprefix("--set=") for word in words if word.startswith("--set=")]


def start(pipeline, words, env):
    """Run the image's entry point with these words, but on loopback and under the test's own name."""
    address = f"127.0.0.1:{free_port()}"
    command = [*json.loads(*instructions("ENTRYPOINT")), *words, *local(pipeline)]
    log = pipeline.folder / "worker.log"
    pipeline.workers.append(Worker([*command, f"--set=ops.listen={address}"], log, ENV | env))
    return pipeline.workers[-1], address


def local(pipeline):
    return [f"--set=name={pipeline.name}", f"--set=kafka.bootstrap={pipeline.sections['kafka']['bootstrap']}"]


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose_accepts_the_file():
    command = ["docker-compose", "config", "--format=json"]
    done = subprocess.run(command, cwd=ROOT, env=ENV | {"JOB": "fraud"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (
        json.loads(done.stdout)["services"]["worker"]["command"] == services(JOB="fraud")["worker"]["command"]
    )


def test_images_are_pinned_ports_are_on_loopback_and_mounts_exist():
    assert services()["kafka"]["image"] == IMAGE
    for service in services().values():
        assert "build" in service or re.fullmatch(r"(\w+/)?\w+:v?\d+\.\d+\.\d+[\w-]*", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((ROOT / volume.split(":")[0]).exists() for volume in service.get("volumes", []))


def test_the_image_copies_only_what_its_context_holds():
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    copied = {path for line in instructions("COPY") if "--from" not in line for path in line.split()[:-1]}
    assert copied == kept and all((ROOT / path).exists() for path in copied)


@pytest.mark.slow
def test_the_warm_up_replays_each_pipeline_and_reaches_an_alert(tmp_path):
    script = runpy.run_path(str(ROOT / "deploy/warm.py"))
    script["warm"](tmp_path)
    alerts = [path.read_text() for path in tmp_path.glob("*/alerts.jsonl")]
    assert len(alerts) == len(script["PIPELINES"]) and all(alerts)


@pytest.mark.parametrize("job", JOBS)
def test_each_job_loads_by_name_and_has_a_stream(job):
    stack = services(JOB=job)
    words = stack["worker"]["command"]
    settings = load_settings(ROOT / words[1], sets(words))
    fed = load_settings(ROOT / words[1], sets(stack["feeder"]["command"]))
    assert fed.kafka == settings.kafka
    assert f"//{settings.kafka.bootstrap}," in stack["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.ops.listen == f"0.0.0.0:{instructions('EXPOSE')[0]}"
    if ":" in settings.model.kind:
        assert importlib.util.find_spec(settings.model.kind.split(":")[0])

    options = re.search(rf'{job}\) stream="(.*)"', (ROOT / "deploy/feed.sh").read_text())[1].split()
    generate = [sys.executable, ROOT / "consumers" / job / "generate.py", *options]
    with subprocess.Popen(generate, stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())


def test_the_default_job_runs_and_its_drift_raises_an_alert(make_pipeline, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    pipeline, stack = make_pipeline(fields={"target": "power_kw"}), services(RATE="3000")
    worker, address = start(pipeline, stack["worker"]["command"], stack["worker"]["environment"])
    feed = [*stack["feeder"]["entrypoint"], *stack["feeder"]["command"], *local(pipeline)]
    pipeline.workers.append(Worker(feed, tmp_path / "feeder.log", ENV | {"TMPDIR": str(tmp_path)}))
    pipeline.wait_for("outcomes", 12_500)
    pipeline.workers[-1].kill()

    _, *check = (word.replace("127.0.0.1:9464", address) for word in stack["worker"]["healthcheck"]["test"])
    subprocess.run(check, env=ENV, check=True)
    worker.stop()
    assert {"under_coverage", "input_drift"} <= {json.loads(line)["kind"] for line in pipeline.read("alerts")}
    assert not pipeline.read("rejected")


def test_the_kubernetes_worker_answers_its_probes_and_stops_cleanly(make_pipeline, monkeypatch, tmp_path):
    deployment, _ = yaml.safe_load_all((KUBERNETES / "worker.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert [str(pod["securityContext"]["runAsUser"])] == instructions("USER")
    secrets = {
        e["valueFrom"]["secretKeyRef"]["key"] for e in container["env"] if "secretKeyRef" in e["valueFrom"]
    }
    assert secrets == set(
        re.findall(r"^(\w+)=", (KUBERNETES / "secret.env.example").read_text(), re.MULTILINE)
    )

    for name, text in yaml.safe_load((KUBERNETES / "settings.yaml").read_text())["data"].items():
        (tmp_path / name).write_text(text)
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], "a-value-for-tests")
    verb, config = (
        word.replace(container["volumeMounts"][0]["mountPath"], str(tmp_path)) for word in container["args"]
    )
    assert load_settings(Path(config), []).ops.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"

    # The tests' broker has no login.
    text = re.sub(r"^(tls|sasl|username|password) = .*", "", Path(config).read_text(), flags=re.MULTILINE)
    Path(config).write_text(text)
    worker, address = start(
        make_pipeline(), [verb, config], {e["name"]: os.environ[e["name"]] for e in container["env"]}
    )
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        url = f"http://{address}{container[probe]['httpGet']['path']}"
        eventually(lambda url=url: answers(url), 60, probe)
    worker.stop()
    assert [json.loads(line) for line in worker.said.splitlines()]


def test_the_receiver_prints_what_alertmanager_sends(tmp_path):
    receiver, address = services()["receiver"], f"127.0.0.1:{free_port()}"
    port = receiver["command"][-1].split(":")[1]
    assert f"//receiver:{port}/page" in (ROOT / "deploy/alertmanager/alertmanager.yml").read_text()
    script = ROOT / receiver["volumes"][0].split(":")[0]
    alert = {"status": "firing", "labels": {"alertname": "Drift"}, "annotations": {"summary": "It moved"}}
    process = Worker([sys.executable, script, address], tmp_path / "log", ENV)
    try:
        page = urllib.request.Request(f"http://{address}/page", json.dumps({"alerts": [alert]}).encode())
        eventually(lambda: answers(page), 30, "the receiver")
        assert process.said == "page: Drift firing. It moved\n"
    finally:
        process.kill()


def test_feed_keeps_to_its_rate(make_pipeline, tmp_path):
    pipeline, log = make_pipeline(fields={"target": "y"}), tmp_path / "events.jsonl"
    log.write_text('{"x": 1, "y": 2}\n' * 40)
    words = ["feed", log, "--config", pipeline.config, "--rate"]
    assert "1 or more" in pipeline.command(*words, 0, status=2).stderr
    began = time.monotonic()
    pipeline.command(*words, 20)
    assert time.monotonic() - began >= 2
    assert len(pipeline.read("examples")) == 40
