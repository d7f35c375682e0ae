"""What a collector costs a memory hit and a shutdown, when it works and when it does not."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rig
import servers


@contextmanager
def silent(*, accepts: bool) -> Iterator[str]:
    """A port that refuses connections, or that takes them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if accepts:
            port.listen()
        yield f"http://127.0.0.1:{port.getsockname()[1]}"


def measure(provider: str, collector: str | None, ratio: float = 1) -> list[str]:
    otlp = f"  telemetry: {{sampleRatio: {ratio}, otlp: {{endpoint: '{collector}'}}}}" if collector else ""
    # Short enough for the warm-up to outlast it.
    timeout = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}
    with servers.gateway(rig.manifest(provider, otlp), env=timeout, prefix=rig.ON_SUBJECT_CORE) as gateway:
        url, script = gateway.url + rig.CHAT, rig.posting(rig.chat_request())
        rig.wrk(url, script, seconds=2)
        before = rig.cpu_seconds(gateway.pid)
        load = rig.wrk(url, script)
        micros = (rig.cpu_seconds(gateway.pid) - before) / load.requests * 1e6
        memory = rig.memory_mib(gateway.pid)
        stopping = time.monotonic()
    shutdown = (time.monotonic() - stopping) * 1000
    return [f"{load.per_second:,.0f}", f"{micros:.1f}", f"{memory:.1f}", f"{shutdown:.0f}"]


def main() -> None:
    with (
        rig.instant_provider() as provider,
        rig.nginx("return 200;", rig.ON_LOAD_CORE) as live,
        silent(accepts=False) as dead,
        silent(accepts=True) as hung,
    ):
        rows = [
            ["None", *measure(provider, None)],
            ["Dead", *measure(provider, dead)],
            ["Hung", *measure(provider, hung)],
            ["Working stand-in, 1% sampled", *measure(provider, live.url, 0.01)],
            ["Working stand-in, all sampled", *measure(provider, live.url)],
        ]
    rig.table(["Collector", "Hits a second", "CPU per hit, µs", "Resident, MiB", "Shutdown, ms"], rows)


if __name__ == "__main__":
    main()
