"""A real Apache Kafka broker on loopback. `make broker` runs one on port 9092."""

import base64
import contextlib
import fcntl
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
IMAGE = "apache/kafka:4.1.1"
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
    "log.cleaner.dedupe.buffer.size": "16000000",
    "auto.create.topics.enable": "false",
}


class NoBroker(Exception):
    """This machine has no way to start a broker."""


_ports_given = set()


def free_port():
    """Never the same twice: the system may offer one again while its server has yet to start."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until_ready(bootstrap, alive=lambda: True):
    """A broker is ready once it can start a transaction."""
    from confluent_kafka import KafkaException, Producer

    producer = Producer(
        {"bootstrap.servers": bootstrap, "transactional.id": uuid.uuid4().hex, "log_level": 0}
        | {"reconnect.backoff.max.ms": 200}
    )
    deadline = time.monotonic() + 120
    while alive() and time.monotonic() < deadline:
        with contextlib.suppress(KafkaException):
            producer.init_transactions(2)
            return
    raise RuntimeError(f"the broker at {bootstrap} did not come up")


def kafka_jars():
    """Fetch the broker's jars once, into the user's cache folder."""
    if not (shutil.which("java") and shutil.which("mvn")):
        raise NoBroker("set STREAMCP_TEST_BROKER, start Docker, or install Java 17+ and Maven")
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streamcp"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, COPY_JARS, *options], check=True)
            partial.rename(jars)
    return jars


def _new_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class JarBroker:
    """Kafka in KRaft mode, as a child process that can be killed and restarted."""

    def __init__(self, port=None, listener=None, properties=None, controller=None, cluster=None, classes=""):
        self.java = ["java", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        self.java += ["-cp", f"{kafka_jars()}/*:{classes}".rstrip(":")]
        self.bootstrap = f"127.0.0.1:{port or free_port()}"
        self.folder = Path(tempfile.mkdtemp(prefix="streamcp-broker-"))
        controller = controller or f"127.0.0.1:{free_port()}"
        listeners = ",".join(filter(None, [f"PLAINTEXT://{self.bootstrap}", listener]))
        settings = SINGLE_NODE | {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "log.dirs": self.folder / "data",
            **(properties or {}),
        }
        self.properties = self.folder / "server.properties"
        self.properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster or _new_id()}"]
        subprocess.run([*self.java, *storage, "--config", self.properties], check=True, capture_output=True)

    def launch(self):
        with (self.folder / "broker.log").open("a") as log:
            command = [*self.java, "kafka.Kafka", self.properties]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def start(self):
        self.launch()
        wait_until_ready(self.bootstrap, alive=lambda: self.process.poll() is None)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


class JarCluster:
    """Three nodes, each a broker and a controller. `brokers` has them by id."""

    def __init__(self, properties=None):
        controllers = {id: f"127.0.0.1:{free_port()}" for id in (1, 2, 3)}
        shared = {
            "controller.quorum.voters": ",".join(f"{id}@{address}" for id, address in controllers.items()),
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            **(properties or {}),
        }
        cluster = _new_id()
        self.brokers = {
            id: JarBroker(properties=shared | {"node.id": id}, controller=address, cluster=cluster)
            for id, address in controllers.items()
        }
        self.bootstrap = ",".join(broker.bootstrap for broker in self.brokers.values())

    def __enter__(self):
        with contextlib.ExitStack() as started:
            for broker in self.brokers.values():
                broker.launch()
                started.push(broker)
            wait_until_ready(self.bootstrap)
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException:
        return False


@contextlib.contextmanager
def container_broker(port):
    from testcontainers.core.container import DockerContainer

    settings = SINGLE_NODE | {
        "controller.quorum.voters": "1@localhost:9093",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    container = DockerContainer(IMAGE).with_bind_ports(port, ("127.0.0.1", port))
    for name, value in settings.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
    with container:
        wait_until_ready(f"127.0.0.1:{port}")
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def any_broker(port=None):
    """Yield the address of the named broker, else of a container, else of the jars."""
    if named := os.environ.get("STREAMCP_TEST_BROKER"):
        yield named
    elif docker_answers():
        with container_broker(port or free_port()) as bootstrap:
            yield bootstrap
    else:
        with JarBroker(port) as broker:
            yield broker.bootstrap


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), any_broker(9092) as address:
        print(f"Kafka listens on {address}. Ctrl-C stops it and removes its data.", flush=True)
        signal.pause()
