"""Pods that share a Redis: how fast a purge spreads, what an outage and a seal cost, and memory."""

import json
import os
import signal
import statistics
import time
import urllib.request
from contextlib import ExitStack

import rig
import servers
from rig import CHAT, ON_SUBJECT_CORE

PODS = 10
CACHE_MIB = 32
JSON = {"Content-Type": "application/json"}
SEAL = """---
apiVersion: v1
kind: Secret
metadata: {name: seal, labels: {cachecar.dev/secret: "true"}}
stringData: {key: benchmark}
"""


def shared(provider: str, redis: rig.Redis, exact: str = "") -> str:
    return rig.manifest(provider, f"  exact: {{redis: {{url: '{redis.url}'}}, {exact}}}\n")


def purge_spread(provider: str, redis: rig.Redis) -> list[float]:
    """For each purge and pod, the time from the order until that pod misses."""
    times = []
    with ExitStack() as running:
        pods = [running.enter_context(servers.gateway(shared(provider, redis))) for _ in range(PODS)]
        for turn in range(20):
            # A question for each pod, so that one pod's new answer is not another's hit.
            waiting = {rig.chat_request(mark=f"{turn} {pod.pid}"): rig.connect(pod.url) for pod in pods[1:]}
            for body, connection in waiting.items():
                while rig.post(connection, body) == "MISS":
                    pass
            order = json.dumps({"all": True}).encode()
            start = time.perf_counter()
            purge = urllib.request.Request(f"{pods[0].ops_url}/admin/purge", order, JSON)
            urllib.request.urlopen(purge).close()
            while waiting:
                for body, connection in list(waiting.items()):
                    if rig.post(connection, body) == "MISS":
                        times.append(time.perf_counter() - start)
                        del waiting[body]
    return times


def frozen_misses(provider: str, redis: rig.Redis) -> list[float]:
    """The time of each miss, one after another, in the 3 s after Redis freezes."""
    times: list[float] = []
    with servers.gateway(shared(provider, redis)) as pod:
        connection = rig.connect(pod.url)
        rig.post(connection, rig.chat_request())
        os.kill(redis.pid, signal.SIGSTOP)
        try:
            while sum(times) < 3:
                start = time.perf_counter()
                rig.post(connection, rig.chat_request(mark=f"frozen {len(times)}"))
                times.append(time.perf_counter() - start)
        finally:
            os.kill(redis.pid, signal.SIGCONT)
    return times


def hit_cpu(manifest: str) -> str:
    with servers.gateway(manifest, prefix=ON_SUBJECT_CORE) as pod:
        rig.post(rig.connect(pod.url), rig.chat_request())
        return f"{rig.cpu_micros_each(pod, rig.chat_request()):.1f} µs of CPU"


def filled_mib(provider: str, mib: int) -> float:
    """Resident memory after misses that would fill the cache four times over."""
    with servers.gateway(rig.manifest(provider, f"  exact: {{maxMemory: {mib}Mi}}\n")) as pod:
        misses = 0
        while misses < 4 * CACHE_MIB * 1024:
            misses += rig.wrk(pod.url + CHAT, rig.posting(rig.chat_request(mark="@"))).requests
        return rig.memory_mib(pod.pid)


if __name__ == "__main__":
    with rig.instant_provider() as provider, rig.redis() as redis:
        spread, frozen = purge_spread(provider, redis), frozen_misses(provider, redis)
        sealed = "maxMemory: 0, encryptionKey: {secretKeyRef: {name: seal, key: key}}"
        cache = filled_mib(provider, CACHE_MIB) - filled_mib(provider, 0)
        rows = [
            [
                f"A purge reaches each of {PODS} pods",
                f"median {statistics.median(spread) * 1000:.0f} ms, at most {max(spread) * 1000:.0f} ms",
            ],
            [
                "A miss once Redis freezes",
                f"the first {frozen[0] * 1000:.0f} ms, the rest at most {max(frozen[1:]) * 1000:.1f} ms",
            ],
            ["Redis hit", hit_cpu(shared(provider, redis, "maxMemory: 0"))],
            ["Redis hit, sealed", hit_cpu(shared(provider, redis, sealed) + SEAL)],
            [f"A full memory cache of {CACHE_MIB} MiB", f"{cache:.1f} MiB resident"],
        ]
    rig.table(["Measure", "Result"], rows)
