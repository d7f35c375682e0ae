"""Whether usage totals stay exact at full rate, and how fast reports over 10 million requests are."""

import json
import os
import re
import sqlite3
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import rig
import servers

REQUESTS = 10_000_000
DAYS = 30
TOKENS = 380
CONNECTIONS = 32
USERS = 1_000
CALLERS = {"one": 1, f"{USERS:,} users and sessions": USERS, "a new user and session each time": 10**12}
REPORTS = [
    "usage/summary?cache_mode=all",
    "usage/summary?cache_mode=all&user_path=/team/3",
    "usage/summary?cache_mode=all&user_path=/team/3/000000000003",
    "cache/overview",
    "usage/models?cache_mode=all",
    "usage/user-paths?cache_mode=all",
    "usage/sessions",
    "usage/log?cache_mode=all",
]


@dataclass(frozen=True)
class Store:
    spec: str
    run: Callable[[str], object]


@contextmanager
def sqlite() -> Iterator[Store]:
    with TemporaryDirectory() as folder:

        def run(statements: str) -> None:
            with closing(sqlite3.connect(f"{folder}/usage.sqlite")) as connection:
                connection.executescript(statements)

        yield Store(f"{{sqlite: {{path: {folder}/usage.sqlite, maxSize: 1Gi}}}}", run)


@contextmanager
def postgres() -> Iterator[Store]:
    """With its default settings, on the core of the load."""
    user = ["unshare", "--user", "--map-user=65534"] if os.geteuid() == 0 else []
    port = str(servers.free_port())
    url = f"postgres://postgres@127.0.0.1:{port}/postgres"

    def run(statements: str) -> None:
        subprocess.run(["psql", "-Xqc", statements, url], check=True)

    with TemporaryDirectory() as folder:
        initdb = ["initdb", "-U", "postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([*user, *initdb, folder], check=True, stdout=subprocess.DEVNULL)
        server = ["postgres", "-D", folder, "-h", "127.0.0.1", "-k", "", "-p", port]
        with servers.running([*rig.ON_LOAD_CORE, *user, *server]) as process:
            while (
                subprocess.run(["pg_isready", "-qd", url], check=False).returncode and process.poll() is None
            ):
                time.sleep(0.05)
            yield Store(f"{{postgres: {{url: '{url}'}}}}", run)


def start(provider: str, store: Store, name: str) -> AbstractContextManager[servers.Gateway]:
    spec = f"  prices: [{{model: m, input: 2, output: 8}}]\n  usage: {store.spec}\n"
    manifest = rig.manifest(provider, spec).replace("name: default", f"name: {name}")
    return servers.gateway(manifest, prefix=rig.ON_SUBJECT_CORE)


def read(gateway: servers.Gateway, path: str) -> str:
    with urllib.request.urlopen(gateway.ops_url + path) as response:
        return str(response.read().decode())


def report(gateway: servers.Gateway, path: str) -> Any:
    return json.loads(read(gateway, f"/admin/{path}"))


def load(gateway: servers.Gateway, callers: int) -> rig.Load:
    """Hits, from callers who are spread over ten teams."""
    script = f"""{rig.posting(rig.chat_request())}
        local n, head, middle, tail = 0
        function init()
          wrk.headers["X-User-Path"] = "/team/@\\r\\nX-Session-Id: @"
          head, middle, tail = wrk.format():match("^(.-)@(.-)@(.*)$")
        end
        function request()
          n = (n + 1) % {callers}
          local id = string.format("%012.0f", n)
          return head .. n % 10 .. "/" .. id .. middle .. id .. tail
        end"""
    return rig.wrk(gateway.url + rig.CHAT, script, connections=CONNECTIONS)


def exactness(gateway: servers.Gateway, callers: int) -> list[object]:
    sent = load(gateway, callers)
    peak = rig.memory_mib(gateway.pid, "VmHWM")
    summary = report(gateway, "usage/summary?cache_mode=all")
    recorded = summary["total_requests"]
    counters = re.findall(r"^cachecar_requests_total\S* (\S+)$", read(gateway, "/metrics"), re.MULTILINE)
    teams = [report(gateway, f"usage/summary?cache_mode=all&user_path=/team/{team}") for team in range(10)]
    logged = report(gateway, "usage/log?cache_mode=all")["total"]
    # wrk does not count the requests that were open when it stopped.
    is_exact = (
        0 <= recorded - sent.requests <= CONNECTIONS
        and recorded == sum(map(float, counters))
        and recorded == sum(team["total_requests"] for team in teams)
        and recorded == logged + summary["shed_requests"]
        and recorded * TOKENS == summary["total_tokens"]
    )
    figures = [sent.per_second, recorded, summary["shed_requests"], summary["folded_requests"]]
    return [*(f"{figure:,.0f}" for figure in figures), "yes" if is_exact else "NO", f"{peak:.0f}"]


def report_times(gateway: servers.Gateway, store: Store) -> list[str]:
    """One day's requests are really sent. Its rows are then copied to the 29 days before it."""
    while report(gateway, REPORTS[0])["total_requests"] * DAYS < REQUESTS:
        load(gateway, USERS)
    for table, day in [("cachecar_usage_totals", 86400), ("cachecar_usage_log", 86400 * 10**6)]:
        step = f"UPDATE copied SET starts = starts - {day}; INSERT INTO {table} SELECT * FROM copied;"
        store.run(f"CREATE TEMPORARY TABLE copied AS SELECT * FROM {table}; {step * (DAYS - 1)}")

    def milliseconds(path: str) -> float:
        began = time.perf_counter()
        read(gateway, f"/admin/{path}")
        return (time.perf_counter() - began) * 1000

    times = [[milliseconds(path) for _ in range(5)] for path in REPORTS]
    total = report(gateway, REPORTS[0])["total_requests"]
    return [f"{total:,}", *(f"{statistics.median(it):.1f} ({max(it):.1f})" for it in times)]


def main() -> None:
    loads, times = [], []
    with rig.instant_provider() as provider:
        for name, fresh_store in [("SQLite", sqlite), ("PostgreSQL", postgres)]:
            with fresh_store() as store:
                with start(provider, store, "reports") as gateway:
                    times.append(report_times(gateway, store))
                for label, callers in CALLERS.items():
                    with start(provider, store, f"callers-{callers}") as gateway:
                        loads.append([name, label, *exactness(gateway, callers)])
    figures = ["Hits a second", "Recorded", "Shed from the log", "Folded", "Totals exact", "Peak MiB"]
    rig.table(["Store", "Callers", *figures], loads)
    names = ["Requests in the store", *(f"`{path}`" for path in REPORTS)]
    rig.table(["Median (slowest) of five, ms", "SQLite", "PostgreSQL"], zip(names, *times, strict=True))


if __name__ == "__main__":
    main()
