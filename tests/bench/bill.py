"""What the prompt-cache planner does to the input bill, simulated by the providers' rules.

Real gateways send each workload to a stand-in that bills it. Between requests, libfaketime moves
their clocks on with the stand-in's, so that days of traffic take seconds.
"""

import json
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import rig
import servers
from billing import traffic
from billing.rules import GEMINI, least
from billing.stand_in import RULES, StandIn
from billing.traffic import Json, Sent

MOST_OF_NO_GATEWAY = 1.03
MOST_ABOVE_LEAST = 0.08

PII = """  guardrailChain: people
---
apiVersion: cachecar.dev/v1alpha1
kind: GuardrailChain
metadata: {name: people}
spec:
  prompt: [{name: people, pii: {}}]
"""


@dataclass(frozen=True)
class Route:
    title: str
    kind: str
    model: str
    path: str = rig.CHAT
    write: Callable[[Sent], Json] = traffic.as_chat


ROUTES = {
    "messages": Route("Messages", "anthropic", "claude-sonnet-5", "/v1/messages", traffic.as_messages),
    "bedrock": Route("Bedrock", "bedrock", "anthropic.claude-sonnet-5"),
    "responses": Route("Responses", "openai", "gpt-5.6", "/v1/responses", traffic.as_responses),
    "chat": Route("Chat", "openai", "gpt-5.6"),
    "gemini": Route("Gemini", "gemini", "gemini-2.5-flash"),
    "gemini-uncached": Route("Gemini, no free cache", "gemini", "gemini-2.5-flash"),
}


@dataclass(frozen=True)
class Workload:
    title: str
    traffic: Callable[[Random], list[Sent]]
    pods: int = 1
    guardrails: str = ""


WORKLOADS = [
    Workload("A long system prompt and one new message", traffic.one_system_prompt),
    Workload("Growing conversations", traffic.conversations),
    Workload("A document and a question in one message", traffic.documents),
    Workload("Fixed examples, then retrieved text", traffic.retrieval),
    Workload("The time of day opens the system prompt", traffic.time_of_day),
    Workload("An agent's tool loop", traffic.tool_loop),
    Workload("Those six mixed", traffic.mixed),
    Workload("Sparse: 1 to 50 minutes apart", partial(traffic.one_system_prompt, gap=(60, 3000))),
    Workload("Conversations with pauses of 6 to 45 minutes", partial(traffic.conversations, gap=(360, 2700))),
    Workload("Bursts of eight", traffic.bursts),
    Workload("Conversations, on four pods", traffic.conversations, pods=4),
    Workload("The six mixed, on four pods", traffic.mixed, pods=4),
    Workload("Conversations through `pii`", partial(traffic.conversations, is_personal=True), guardrails=PII),
]


def manifest(url: str, guardrails: str) -> str:
    providers, models = [], []
    for name, route in ROUTES.items():
        provider: dict[str, object] = {"name": name, "type": route.kind, "baseUrl": f"{url}/{name}"}
        provider |= {"apiKey": {"secretKeyRef": {"name": "llm", "key": "key"}}}
        providers.append(provider | ({"region": "us-east-1"} if route.kind == "bedrock" else {}))
        models.append({"name": name, "targets": [{"provider": name, "model": route.model}]})
    return f"""apiVersion: v1
kind: Secret
metadata: {{name: llm, labels: {{cachecar.dev/secret: "true"}}}}
stringData: {{key: stand-in}}
---
apiVersion: cachecar.dev/v1alpha1
kind: CacheConfig
metadata: {{name: default}}
spec:
  providers: {json.dumps(providers)}
  models: {json.dumps(models)}
{guardrails}"""


def send(name: str, gateway: servers.Gateway, sent: Sent) -> None:
    route = ROUTES[name]
    with closing(rig.connect(gateway.url)) as connection:
        body = json.dumps({"model": name, **route.write(sent)})
        connection.request("POST", route.path, body, rig.CREDENTIAL)
        response = connection.getresponse()
        answer = response.read()
    if response.status != 200 or response.getheader("X-Cache", "").startswith("HIT"):
        raise RuntimeError(f"{name}: {response.status}: {answer[:200]!r}")


def run(workload: Workload) -> StandIn:
    rng = Random(1)
    requests = sorted(workload.traffic(rng), key=lambda it: it.second)
    with StandIn() as stand_in, TemporaryDirectory() as folder, ExitStack() as stack:
        threading.Thread(target=stand_in.serve_forever).start()
        stack.callback(stand_in.shutdown)
        clock = Path(folder, "clock")
        clock.write_text("+0")
        env = {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(clock),
            "FAKETIME_NO_CACHE": "1",
        }
        config = manifest(stand_in.url, workload.guardrails)
        pods = [stack.enter_context(servers.gateway(config, env=env)) for _ in range(workload.pods)]
        pool = stack.enter_context(ThreadPoolExecutor(16))
        for second, group in groupby(requests, key=lambda it: it.second):
            burst = list(group)
            stand_in.second, stand_in.burst = second, threading.Barrier(len(burst))
            Path(folder, "next").write_text(f"+{second:.0f}")
            Path(folder, "next").replace(clock)
            gateways = rng.choices(pods, k=len(burst))
            for name in ROUTES:
                list(pool.map(partial(send, name), gateways, burst))
    if stand_in.faults:
        raise RuntimeError(f"the stand-in refused: {stand_in.faults[:3]}")
    return stand_in


def main() -> None:
    rows, dearer = [], []
    for workload in WORKLOADS:
        planned = run(workload)
        # A guardrail that spoils the prefix must not spoil the yardstick with it.
        original = run(replace(workload, guardrails="")) if workload.guardrails else planned
        rows.append([workload.title])
        for name, rules in RULES.items():
            alone = original.unplanned_bill(name)
            bill, best = planned.accounts[name].bill / alone, least(original.prompts[name], rules) / alone
            rows[-1].append(f"{bill:.2f}" if rules is GEMINI else f"{bill:.2f} ({best:.2f})")
            if bill > MOST_OF_NO_GATEWAY or (rules is not GEMINI and bill > best + MOST_ABOVE_LEAST):
                rows[-1][-1] = f"**{rows[-1][-1]}**"
            if bill > MOST_OF_NO_GATEWAY:
                dearer.append(f"{workload.title}, {name}")
    rig.table(["Bill as a share of no gateway's (least)", *(ROUTES[it].title for it in RULES)], rows)
    if dearer:
        sys.exit("Dearer than no gateway:\n" + "\n".join(dearer))


if __name__ == "__main__":
    main()
