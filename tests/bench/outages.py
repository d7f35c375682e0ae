"""Blips and flaky providers: how many of an app's calls fail, direct and through the gateway.

The app is the official SDK with its default retries. Both ways meet the same faults: whether a call's
Nth try fails is fixed by a seed, and a blip by the clock.
"""

import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import rig
import servers

CALLS, SECONDS = 300, 15
# Whether a try fails, from its call's number, the tries before it and the seconds since the start.
Fault = Callable[[int, int, float], bool]


def flaky(share: float) -> Fault:
    return lambda call, tries, _: random.Random(f"{call} {tries}").random() < share


def blip(seconds: float) -> Fault:
    return lambda _, __, now: 2 <= now < 2 + seconds


FAULTS = {
    "A blip of 1.5 s": blip(1.5),
    "A blip of 5 s": blip(5),
    "10% of tries fail": flaky(0.1),
    "30% of tries fail": flaky(0.3),
    "60% of tries fail": flaky(0.6),
}


def failures(fault: Fault, through_gateway: bool) -> tuple[int, int]:
    """The calls that failed, and the tries that the provider got."""
    tries: Counter[int] = Counter()

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            call = int(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            )
            fails = fault(call, tries[call], time.monotonic() - start)
            tries[call] += 1
            self.send_response(503 if fails else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"error": {"message": "busy"}}' if fails else rig.chat_answer().encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    def fails(call: int) -> bool:
        time.sleep(max(0, start + call * SECONDS / CALLS - time.monotonic()))
        try:
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": str(call)}])
        except openai.APIError:
            return True
        return False

    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server, ThreadPoolExecutor(100) as apps:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with servers.gateway(rig.manifest(url), env={"RUST_LOG": "error"}) as gateway:
            client = openai.OpenAI(base_url=f"{gateway.url if through_gateway else url}/v1", api_key="key")
            start = time.monotonic()
            failed = sum(apps.map(fails, range(CALLS)))
        server.shutdown()
    return failed, tries.total()


def main() -> None:
    results = {name: [failures(fault, it) for it in [False, True]] for name, fault in FAULTS.items()}
    rig.table(
        [
            "Provider",
            "Failed, direct",
            "Failed, through the gateway",
            "Tries, direct",
            "Tries, through the gateway",
        ],
        [
            [name, f"{direct[0] / CALLS:.1%}", f"{through[0] / CALLS:.1%}", direct[1], through[1]]
            for name, (direct, through) in results.items()
        ],
    )
    if any(through[0] > direct[0] for direct, through in results.values()):
        sys.exit("the gateway failed more calls than the provider did")


if __name__ == "__main__":
    main()
