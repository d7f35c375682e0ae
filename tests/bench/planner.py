"""What the prompt-cache planner adds to a miss: CPU time with it on and off."""

import rig
import servers

SIZES = [("1 KB", 1_000), ("20 KB", 20_000), ("1 MB", 1_000_000)]


def micros_per_miss(gateway: servers.Gateway, size: int) -> float:
    connection, count = rig.connect(gateway.url), rig.SECONDS * min(500, 50_000_000 // size)
    before = rig.cpu_seconds(gateway.pid)
    for number in range(count):
        rig.post(connection, rig.chat_request(size, mark=str(number)).replace('"m"', '"gpt-5.6"', 1))
    return (rig.cpu_seconds(gateway.pid) - before) / count * 1e6


def main() -> None:
    unplanned = "  promptCache: {enabled: false}"
    with (
        rig.instant_provider() as provider,
        servers.gateway(rig.manifest(provider, unplanned), prefix=rig.ON_SUBJECT_CORE) as off,
        servers.gateway(rig.manifest(provider), prefix=rig.ON_SUBJECT_CORE) as on,
    ):
        rows = [[name, *(f"{micros_per_miss(it, size):,.0f}" for it in (off, on))] for name, size in SIZES]
    rig.table(["Prompt", "Planner off, µs", "Planner on, µs"], rows)


if __name__ == "__main__":
    main()
