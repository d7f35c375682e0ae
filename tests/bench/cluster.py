"""The operator against a real API server and kubelet, which share the machine's cores with it."""

import gzip
import http.client
import json
import os
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import rig

CLUSTER = "tests/tools/cluster"
GROUP = "/apis/cachecar.dev/v1alpha1"
CONFIGS, NAMESPACES, PODS, REVIEWS, EDITS = 1000, 50, 30, 1000, 5
Row = tuple[str, str, str]


class Server:
    """One kept-alive connection to a server of the test cluster."""

    def __init__(self, address: str, trusted: str, token: str = "") -> None:
        context = ssl.create_default_context(cadata=trusted)
        context.check_hostname = False
        self.connection = http.client.HTTPSConnection(address, context=context, timeout=180)
        self.token = token

    def send(self, method: str, path: str, body: object = None) -> http.client.HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        self.connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.read()[:300]!r}")
        return response

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.load(self.send(method, path, body))

    def close(self) -> None:
        self.connection.close()


def state() -> Path:
    return Path(os.environ["CLUSTER_STATE"])


def api() -> Server:
    token = (state() / "tokens.csv").read_text().split(",")[0]
    return Server("10.88.0.1:6443", (state() / "api.crt").read_text(), token)


def kubectl(*words: str) -> str:
    return subprocess.run(["kubectl", *words], check=True, capture_output=True, text=True).stdout


def resource(kind: str, name: str, spec: object) -> dict[str, object]:
    return {"apiVersion": "cachecar.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def chain_spec(word: str) -> object:
    replace = {"name": "names", "replace": {"pattern": r"Project \w+", "with": word}}
    return {"prompt": [{"name": "people", "pii": {}}], "response": [replace]}


def config(name: str) -> object:
    provider = {"name": "main", "type": "openai", "baseUrl": "http://10.88.0.1:9/v1"}
    return resource("CacheConfig", name, {"providers": [provider], "guardrailChain": "baseline"})


def pod(name: str, is_labelled: bool = True) -> dict[str, object]:
    labels = {"cachecar.dev/config": "config-0"} if is_labelled else {}
    spec = {"containers": [{"name": "app", "image": "localhost/app:dev"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


def enforced(path: str, pods: int, generation: int = 1) -> Iterator[Any]:
    """Each object below `path`, whenever that generation is seen to be enforced by so many pods."""
    with closing(api()) as server:
        # From the API server's cache: with this etcd, a watch from "now" can time out.
        for line in server.send("GET", f"{path}?watch=true&resourceVersion=0&timeoutSeconds=170"):
            item = json.loads(line)["object"]
            if item["kind"] == "Status":
                raise RuntimeError(item["message"])
            status = item["status"]
            holds = {it["type"] for it in status.get("conditions", []) if it["status"] == "True"}
            is_current = status["observedGeneration"] == generation
            if is_current and {"Ready", "Enforced"} <= holds and status["sidecars"]["current"] == pods:
                yield item
    raise RuntimeError(f"{path} was not enforced in time")


def converge() -> Iterator[Row]:
    def fill(team: int) -> None:
        with closing(api()) as server:
            for number in range(CONFIGS // NAMESPACES):
                path = f"{GROUP}/namespaces/team-{team}/cacheconfigs"
                server.call("POST", path, config(f"config-{number}"))

    with closing(api()) as server:
        for team in range(NAMESPACES):
            server.call("POST", "/api/v1/namespaces", {"metadata": {"name": f"team-{team}"}})
            chain = resource("GuardrailChain", "baseline", chain_spec("first"))
            server.call("POST", f"{GROUP}/namespaces/team-{team}/guardrailchains", chain)
    start, done = time.monotonic(), set()
    with ThreadPoolExecutor(4) as pool:
        filled = pool.map(fill, range(NAMESPACES))
        for item in enforced(f"{GROUP}/cacheconfigs", 0):
            done.add(item["metadata"]["uid"])
            if len(done) == CONFIGS:
                break
        list(filled)
    seconds = time.monotonic() - start
    yield f"{CONFIGS:,} CacheConfigs, from the first create until all are Ready", f"{seconds:.1f} s", "30 s"


def percentiles(call: Callable[[], object]) -> str:
    times = []
    for _ in range(REVIEWS):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    return f"{statistics.median(times):.1f} / {statistics.quantiles(times, n=100)[98]:.1f} ms"


def admission() -> Iterator[Row]:
    path = "/api/v1/namespaces/team-0/pods?dryRun=All"
    address = kubectl("-n", "cachecar-system", "get", "service/cachecar", "-o", "jsonpath={.spec.clusterIP}")
    template = "go-template={{(index .webhooks 0).clientConfig.caBundle | base64decode}}"
    trusted = kubectl("get", "mutatingwebhookconfiguration/cachecar", "-o", template)
    with closing(api()) as server, closing(Server(address, trusted)) as webhook:
        defaulted = server.call("POST", path, pod("probe", is_labelled=False))
        defaulted["metadata"]["labels"] = {"cachecar.dev/config": "config-0"}
        review = {"request": {"uid": "1", "namespace": "team-0", "object": defaulted}}
        if "patch" not in webhook.call("POST", "/inject", review)["response"]:
            raise RuntimeError("the pod was not injected")
        alone = percentiles(lambda: webhook.call("POST", "/inject", review))
        yield "Admission review over TLS, median / p99", alone, "10 ms at p99"
        labelled = percentiles(lambda: server.call("POST", path, pod("probe")))
        yield "Dry-run create of a labelled pod at the API server", labelled, ""
        plain = percentiles(lambda: server.call("POST", path, pod("probe", is_labelled=False)))
        yield "The same with no label", plain, ""


def enforcement() -> Iterator[Row]:
    chains, times = f"{GROUP}/namespaces/team-0/guardrailchains", []
    with closing(api()) as server:
        for number in range(PODS):
            server.call("POST", "/api/v1/namespaces/team-0/pods", pod(f"app-{number}"))
    kubectl("-n", "team-0", "wait", "--for", "condition=Ready", "--timeout", "5m", "pods", "--all")
    next(enforced(chains, PODS))
    for edit in range(EDITS):
        time.sleep(2)
        with closing(api()) as server:
            start = time.monotonic()
            edited = server.call("PATCH", f"{chains}/baseline", {"spec": chain_spec(f"edit {edit}")})
            next(enforced(chains, PODS, edited["metadata"]["generation"]))
            times.append(time.monotonic() - start)
    figures = f"{statistics.median(times):.1f} / {max(times):.1f} s"
    yield f"Chain edit until {PODS} pods enforce it, median / worst of {EDITS}", figures, "3 s"


def footprint() -> Iterator[Row]:
    pids = subprocess.run(["pgrep", "-f", "^cachecar-operator --name"], capture_output=True, check=True)
    peak = max(rig.memory_mib(int(pid), "VmHWM") for pid in pids.stdout.split())
    yield "Operator's peak resident memory", f"{peak:.0f} MiB", "100 MiB"
    for image in ["sidecar", "operator"]:
        size = len(gzip.compress((state() / f"{image}.tar").read_bytes(), compresslevel=6))
        yield f"The {image} image, compressed", f"{size / 1e6:.1f} MB", "25 MB"


def main() -> None:
    if sys.argv[1:] == ["on-node"]:
        rows = [*converge(), *admission(), *enforcement(), *footprint()]
        rig.table(["Measure", "Result", "Target: under"], rows)
        return
    binaries = str(Path(os.environ["CACHECAR_BIN"]).parent)
    try:
        subprocess.run([CLUSTER, "up"], check=True)
        subprocess.run([CLUSTER, "deploy", binaries, "--set", "injector.certificateLifetime=90d"], check=True)
        subprocess.run([CLUSTER, "exec", sys.executable, __file__, "on-node"], check=True)
    finally:
        subprocess.run([CLUSTER, "down"], check=True)


if __name__ == "__main__":
    main()
