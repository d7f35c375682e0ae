"""The request path beside nginx: throughput, latency, large bodies, memory and start-up."""

import asyncio
import gzip
import os
import resource
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from http.client import HTTPConnection
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import rig
import servers
from rig import CHAT, ON_SUBJECT_CORE

ROUNDS = 11
HITS = 51
STREAMS = 5000
CACHE_MIB = 64


def cachecar(provider: str, more: str = "") -> AbstractContextManager[servers.Gateway]:
    return servers.gateway(rig.manifest(provider, more), prefix=ON_SUBJECT_CORE)


def nginx(provider: str, caches: bool) -> AbstractContextManager[rig.Nginx]:
    preamble = f"upstream provider {{ server {urlsplit(provider).netloc}; keepalive 64;"
    preamble += " keepalive_requests 1000000000; }"
    location = 'proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";'
    if caches:
        preamble += " proxy_cache_path cache keys_zone=answers:1m;"
        location += " proxy_cache answers; proxy_cache_methods POST; proxy_cache_valid 1h;"
        location += ' proxy_cache_key "$request_uri|$http_authorization|$request_body";'
    return rig.nginx(location, ON_SUBJECT_CORE, preamble)


def race(name: str, stream: bool, hits: bool, more: str = "") -> list[str]:
    """Loads nginx and cachecar in turn. Rounds are short, so that each pair meets the same noise."""
    body = rig.chat_request(stream=stream, mark="" if hits else "@")
    with (
        rig.instant_provider(stream) as provider,
        nginx(provider, hits) as peer,
        cachecar(provider, more) as ours,
    ):
        for url in peer.url, ours.url:
            rig.post(rig.connect(url), body)
        if (outcome := rig.post(rig.connect(ours.url), body)) != "HIT (exact)":
            raise RuntimeError(f"{name}: a repeated request was a {outcome}")
        rig.wrk(ours.url + CHAT, rig.posting(body))
        pids = peer.pid, ours.pid
        before = [rig.cpu_seconds(pid) for pid in pids]
        rounds = [
            [rig.wrk(url + CHAT, rig.posting(body), seconds=1) for url in (peer.url, ours.url)]
            for _ in range(ROUNDS)
        ]
        costs = [
            (rig.cpu_seconds(pid) - before[side]) / sum(pair[side].requests for pair in rounds) * 1e6
            for side, pid in enumerate(pids)
        ]
        peak = rig.memory_mib(ours.pid, "VmHWM")
    ratios = [mine.per_second / theirs.per_second for theirs, mine in rounds]
    return [
        name,
        f"{statistics.median(mine.per_second for _, mine in rounds):,.0f}",
        f"{statistics.median(theirs.per_second for theirs, _ in rounds):,.0f}",
        f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})",
        f"{statistics.median(mine.p99_ms for _, mine in rounds):.2f} ms",
        f"{costs[1]:.1f} / {costs[0]:.1f} µs",
        f"{peak:.0f} MiB",
    ]


def throughput() -> None:
    with rig.redis() as redis:
        rows = [
            race("Memory hit, JSON", stream=False, hits=True),
            race("Memory hit, SSE", stream=True, hits=True),
            race("Redis hit", False, True, f"  exact: {{maxMemory: 0, redis: {{url: '{redis.url}'}}}}\n"),
            race(
                f"Miss, stored in {CACHE_MIB} MiB", False, False, f"  exact: {{maxMemory: {CACHE_MIB}Mi}}\n"
            ),
        ]
    rig.table(
        ["Case", "cachecar/s", "nginx/s", "Ratio", "p99", "CPU each, ours / nginx", "Peak memory"], rows
    )


def median_seconds(times: int, action: Callable[[int], object]) -> float:
    def timed(turn: int) -> float:
        start = time.perf_counter()
        action(turn)
        return time.perf_counter() - start

    return statistics.median(map(timed, range(times)))


def large_bodies() -> None:
    rows = []
    for label, size in ("100 KB", 10**5), ("1 MB", 10**6), ("10 MB", 10**7):
        with rig.instant_provider() as provider, cachecar(provider) as gateway:
            connection, body = rig.connect(gateway.url), rig.chat_request(size).encode()
            for _ in range(2):
                rig.post(connection, rig.chat_request())
            time.sleep(1.5)
            idle = rig.memory_mib(gateway.pid, "VmHWM")
            rig.post(connection, body)
            before = rig.cpu_seconds(gateway.pid)
            seconds = median_seconds(HITS, lambda _: rig.post(connection, body))  # noqa: B023
            rate = size * HITS / (rig.cpu_seconds(gateway.pid) - before)
            growth = (rig.memory_mib(gateway.pid, "VmHWM") - idle) * 2**20 / size
        rows.append([label, f"{seconds * 1000:.2f} ms", f"{rate / 1e6:,.0f} MB/s", f"{growth:.1f}×"])
    rig.table(
        [
            "Request",
            "A hit, with its upload",
            "Read and keyed, by CPU time",
            "Peak growth over a miss and hits",
        ],
        rows,
    )


def flood(name: str, request_size: int, answer_size: int, compressed: bool = False) -> list[str]:
    """Fills the cache, then has 32 clients send at once. A virtual model makes each body be copied."""
    model = "  models: [{name: m, targets: [{provider: main, model: other}]}]\n"
    with NamedTemporaryFile(dir="/dev/shm") as large:
        large.write(rig.chat_answer().replace(rig.SENTENCE, "x" * answer_size, 1).encode())
        large.flush()
        os.chmod(large.name, 0o644)
        # nginx serves a file only to GET, which is what its error pages use.
        location = f"""default_type application/json; error_page 418 =200 /large;
            location = /large {{ alias {large.name}; }}
            location /v1 {{ if ($arg_large) {{ return 418; }} return 200 '{rig.chat_answer()}'; }}"""
        with rig.nginx(location, rig.ON_LOAD_CORE) as provider, cachecar(provider.url, model) as gateway:
            rig.wrk(gateway.url + CHAT, rig.posting(rig.chat_request(mark="@")))
            body, headers = rig.chat_request(request_size).encode(), {"Cache-Control": "no-store"}
            if compressed:
                body, headers["Content-Encoding"] = gzip.compress(body), "gzip"

            def call(_: int) -> int:
                connection = rig.connect(gateway.url)
                connection.request("POST", f"{CHAT}?large=1", body, headers)
                response = connection.getresponse()
                response.read()
                return response.status

            with ThreadPoolExecutor(32) as clients:
                statuses = Counter(clients.map(call, range(96)))
            return [
                name,
                str(statuses[200]),
                str(statuses[503]),
                f"{rig.memory_mib(gateway.pid, 'VmHWM'):.0f} MiB",
            ]


def floods() -> None:
    rows = [
        flood("Requests of 20 MB", 20 * 10**6, 0),
        flood("Requests that inflate to 20 MB", 20 * 10**6, 0, compressed=True),
        flood("Requests of 4 MB", 4 * 10**6, 0),
        flood("Requests of 1 MB", 10**6, 0),
        flood("Answers of 20 MB", 1000, 20 * 10**6),
    ]
    rig.table(["96 calls, 32 at once, with a full cache", "Served", "Refused", "Peak memory"], rows)


def first_chunk_ms(*urls: str) -> list[float]:
    """For each server in turn, the median time from sending a new request to its first event."""

    def once(connection: HTTPConnection, turn: int) -> float:
        body = rig.chat_request(stream=True, mark=str(turn)).encode()
        start = time.perf_counter()
        connection.request("POST", CHAT, body, rig.CREDENTIAL)
        response = connection.getresponse()
        response.readline()
        seconds = time.perf_counter() - start
        response.read()
        return seconds

    connections = [rig.connect(url) for url in urls]
    turns = [[once(connection, turn) for connection in connections] for turn in range(5000)]
    return [statistics.median(times) * 1000 for times in zip(*turns, strict=True)]


@contextmanager
def endless_provider() -> Iterator[str]:
    """A stand-in that sends one event of each stream, and then nothing."""
    event = rig.chat_answer(stream=True).split("\n\n")[0] + "\n\n"
    head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"{head}{len(event):x}\r\n{event}\r\n".encode())
        await reader.read()
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def kib_per_stream() -> float:
    with endless_provider() as provider, cachecar(provider) as gateway, ExitStack() as streams:
        idle = rig.memory_mib(gateway.pid)
        for turn in range(STREAMS):
            connection = streams.enter_context(closing(rig.connect(gateway.url)))
            connection.request("POST", CHAT, rig.chat_request(stream=True, mark=str(turn)), rig.CREDENTIAL)
            response = streams.enter_context(connection.getresponse())
            if not response.readline().startswith(b"data:"):
                raise RuntimeError(f"stream {turn} did not open")
        return (rig.memory_mib(gateway.pid) - idle) * 1024 / STREAMS


def footprint() -> None:
    with rig.instant_provider(stream=True) as provider:
        with cachecar(provider) as gateway, nginx(provider, caches=False) as peer:
            time.sleep(2)
            idle, own = rig.memory_mib(gateway.pid), rig.memory_mib(gateway.pid, "RssAnon")
            direct, ours, theirs = first_chunk_ms(provider, gateway.url, peer.url)
        with ExitStack() as running:

            def start(_: int) -> None:
                servers.wait_for(running.enter_context(cachecar(provider)).ops_url + "/readyz")

            ready = median_seconds(11, start)
    rows = [
        ["Added time to first chunk, median", f"{ours - direct:.2f} ms (nginx: {theirs - direct:.2f} ms)"],
        ["Resident memory, idle", f"{idle:.1f} MiB, of which {own:.1f} MiB is not shared"],
        [f"Each of {STREAMS:,} open streams", f"{kib_per_stream():.1f} KiB"],
        ["Start to ready, median", f"{ready * 1000:.0f} ms"],
    ]
    rig.table(["Measure", "Result"], rows)


if __name__ == "__main__":
    os.sched_setaffinity(0, {rig.LOAD_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    throughput()
    large_bodies()
    floods()
    footprint()
