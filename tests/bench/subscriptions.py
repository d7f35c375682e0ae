"""Verified downloads from 1,000 accounts. Each download reads and hashes both of its account's files."""

import base64
import json
import time
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory

import rig
import servers

ACCOUNTS = 1000
TARGET = 2000

SECRET = """---
apiVersion: v1
kind: Secret
metadata: {name: accounts, labels: {cachecar.dev/secret: "true"}}
stringData: {token: benchmark}
"""

# Goes through every account, and alternates between its files.
SCRIPT = f"""
    local n = 0
    function request()
      n = n + 1
      local file = n % 2 == 0 and "clash.yaml" or "v2ray.txt"
      local account = math.floor(n / 2 + n % 2 * 500) % {ACCOUNTS}
      return wrk.format("GET", "/subscriptions/a" .. account .. "/" .. file .. "?token=benchmark")
    end"""


def write_files(folder: Path, size: int) -> None:
    """What the stand-in panel serves: two files of about `size` bytes each."""
    node = (
        "- {{name: HK {0:05} 1x, type: trojan, server: n{0:05}.example.test, port: 443, password: {0:032}}}\n"
    )
    link = "trojan://{0:032}@n{0:05}.example.test:443#HK%20{0:05}%201x\n"
    nodes = "".join(map(node.format, range(size // len(node.format(0)))))
    links = "".join(map(link.format, range(size * 3 // 4 // len(link.format(0)))))
    (folder / "clash").write_text("proxies:\n" + nodes)
    (folder / "v2ray").write_bytes(base64.b64encode(links.encode()))


def manifest(panel: str, volume: str) -> str:
    account = {
        "clash": {"url": f"{panel}/clash"},
        "v2ray": {"url": f"{panel}/v2ray"},
        "token": {"secretKeyRef": {"name": "accounts", "key": "token"}},
    }
    spec = {"path": volume, "accounts": [{"id": f"a{index}", **account} for index in range(ACCOUNTS)]}
    return rig.manifest(panel, f"  subscriptions: {json.dumps(spec)}\n") + SECRET


def wait_until_published(gateway: servers.Gateway, volume: str) -> None:
    deadline = time.monotonic() + 300
    while len(list(Path(volume).glob("*/current"))) < ACCOUNTS and time.monotonic() < deadline:
        time.sleep(0.2)
    with urllib.request.urlopen(f"{gateway.ops_url}/admin/subscriptions") as response:
        unready = [it for it in json.load(response)["accounts"] if it["state"] != "ready"]
    if unready:
        raise RuntimeError(f"{len(unready)} accounts were not published, such as {unready[0]}")


def measure(size: int) -> list[object]:
    with TemporaryDirectory() as files, TemporaryDirectory() as volume:
        Path(files).chmod(0o755)
        write_files(Path(files), size)
        with rig.nginx(f"root {files};", rig.ON_LOAD_CORE) as panel:
            start = time.monotonic()
            with servers.gateway(manifest(panel.url, volume), prefix=rig.ON_SUBJECT_CORE) as gateway:
                wait_until_published(gateway, volume)
                refresh_seconds = time.monotonic() - start
                load = rig.wrk(gateway.url, SCRIPT)
                peak = rig.memory_mib(gateway.pid, "VmHWM")
    return [
        f"2 × {size // 1000} KB",
        f"{load.per_second:,.0f}",
        f"{TARGET:,}",
        f"{load.p99_ms:.1f} ms",
        f"{refresh_seconds:.1f} s",
        f"{peak:.0f} MiB",
    ]


if __name__ == "__main__":
    header = ["Files of an account", "Downloads a second", "Target", "p99", "Refreshing all", "Peak memory"]
    # An account of 200 KB, and one whose files are 200 KB each.
    rig.table(header, [measure(100_000), measure(200_000)])
