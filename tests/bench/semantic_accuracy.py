"""How often the semantic tier hits, with `semantic: {}`, on labelled pairs of prompts.

It reads tests/data/semantic, and the files or folders that `SEMANTIC_PAIRS` lists, as PATH does.
`SEMANTIC_JUDGE` adds a judge: the base URL of an OpenAI-compatible server, a space, and a model.
"""

import itertools
import json
import os
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import rig
import servers

HIT = "HIT (semantic)"
SYSTEM = "You are a helpful assistant."
PARTITIONS = itertools.count(1)


@contextmanager
def gateway(spec: str) -> Iterator[servers.Gateway]:
    with rig.instant_provider() as provider, serving(rig.manifest(provider, spec)) as running:
        yield running


@contextmanager
def serving(manifest: str) -> Iterator[servers.Gateway]:
    """A gateway, once it has loaded the model that tests/tools/install fetched."""
    env = {"HF_HOME": f"{os.environ['CACHECAR_TOOLS']}/huggingface", "HF_HUB_OFFLINE": "1"}
    with servers.gateway(manifest, env=env) as running:
        deadline = time.monotonic() + 300
        while not is_ready(running):
            if time.monotonic() > deadline:
                raise RuntimeError("the model did not load")
            time.sleep(0.05)
        yield running


def is_ready(running: servers.Gateway) -> bool:
    with urllib.request.urlopen(f"{running.ops_url}/admin/status") as status:
        return all(store["up"] for store in json.load(status)["stores"])


def ask(connection: HTTPConnection, text: str, partition: int = 0) -> str:
    """Returns `X-Cache`."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
    return rig.post(connection, json.dumps({"model": "m", "seed": partition, "messages": messages}))


def files() -> Iterator[Path]:
    more = filter(None, os.environ.get("SEMANTIC_PAIRS", "").split(os.pathsep))
    for path in [servers.ROOT / "tests/data/semantic", *map(Path, more)]:
        yield from sorted(path.glob("*.tsv")) if path.is_dir() else [path]


def measure(connection: HTTPConnection, file: Path) -> list[str]:
    """Each pair has a partition to itself. An exact hit counts, since a user would get it too."""
    pairs, hits = Counter[str](), Counter[str]()
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").split("\n"), 1):
        match line.split("\t"):
            case ["0" | "1" as label, first, second]:
                partition = next(PARTITIONS)
                ask(connection, first, partition)
                pairs[label] += 1
                hits[label] += ask(connection, second, partition).startswith("HIT")
            case _ if line.strip():
                raise SystemExit(f"{file}:{number}: expected 0 or 1, a tab, a prompt, a tab and a prompt")
    shares = [f"{hits[label] / max(pairs[label], 1):.1%} ({hits[label]} of {pairs[label]})" for label in "10"]
    return [file.name, *shares]


def manifest(provider: str) -> str:
    url, _, model = os.environ.get("SEMANTIC_JUDGE", "").partition(" ")
    if not url:
        return rig.manifest(provider, "  semantic: {}\n")
    spec = f"  semantic: {{judge: {{provider: judge, model: {model}, timeout: 2m}}}}\n"
    return rig.manifest(provider, spec).replace("}]", f'}}, {{name: judge, type: openai, baseUrl: "{url}"}}]')


def main() -> None:
    with rig.instant_provider() as provider, serving(manifest(provider)) as running:
        connection = rig.connect(running.url)
        rows = [measure(connection, file) for file in files()]
    rig.table(["Pairs", "Same meaning, hit", "Different meaning, hit"], rows)


if __name__ == "__main__":
    main()
