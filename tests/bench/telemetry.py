"""What a collector costs a memory hit and a shutdown, when it works and when it does not."""

import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import rig
import servers

ROUNDS = 15
HIT = rig.chat_request()


@contextmanager
def silent(*, accepts: bool) -> Iterator[str]:
    """A port that refuses connections, or that takes them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if accepts:
            port.listen()
        yield f"http://127.0.0.1:{port.getsockname()[1]}"


def start(provider: str, collector: str | None, ratio: float = 1) -> AbstractContextManager[servers.Gateway]:
    otlp = f"  telemetry: {{sampleRatio: {ratio}, otlp: {{endpoint: '{collector}'}}}}" if collector else ""
    # Short enough for the warm-up to outlast it.
    timeout = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"}
    return servers.gateway(rig.manifest(provider, otlp), env=timeout, prefix=rig.ON_SUBJECT_CORE)


def shutdown_ms(running: ExitStack) -> float:
    stopping = time.monotonic()
    running.close()
    return (time.monotonic() - stopping) * 1000


def compare(cases: dict[str, AbstractContextManager[servers.Gateway]]) -> Iterator[list[str]]:
    """Loads the gateways in turn, so that each meets the same noise as the first."""
    with ExitStack() as everything:
        stacks = {name: everything.enter_context(ExitStack()) for name in cases}
        gateways = {name: stacks[name].enter_context(case) for name, case in cases.items()}
        for gateway in gateways.values():
            rig.cpu_micros_each(gateway, HIT, seconds=2)
        rounds = [
            [rig.cpu_micros_each(it, HIT, seconds=1) for it in gateways.values()] for _ in range(ROUNDS)
        ]
        for place, (name, gateway) in enumerate(gateways.items()):
            yield [
                name,
                f"{statistics.median(costs[place] for costs in rounds):.1f} µs",
                f"{statistics.median(costs[place] / costs[0] for costs in rounds):.2f}×",
                f"{rig.memory_mib(gateway.pid):.1f} MiB",
                f"{shutdown_ms(stacks[name]):.0f} ms",
            ]


def main() -> None:
    with (
        rig.instant_provider() as provider,
        rig.nginx("return 200;", rig.ON_LOAD_CORE) as live,
        silent(accepts=False) as dead,
        silent(accepts=True) as hung,
    ):
        cases = {
            "None": start(provider, None),
            "Dead": start(provider, dead),
            "Hung": start(provider, hung),
            "Working stand-in, 1% sampled": start(provider, live.url, 0.01),
            "Working stand-in, all sampled": start(provider, live.url),
        }
        rows = list(compare(cases))
    rig.table(["Collector", "CPU per hit", "Beside none", "Resident", "Shutdown"], rows)


if __name__ == "__main__":
    main()
