"""The adviser's share of a miss, in instructions. It needs valgrind, and a build with its symbols."""

import json
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import rig
import servers

# The sample has thinned out to its lasting rate by then.
WARM_UP, MEASURED = 2200, 640
ENTRIES = re.compile(r"^\s*([\d,]+) .*cachecar::pipeline::advice::(?:missed|answered) \[", re.MULTILINE)


def request(size: int, number: int) -> str:
    """Every prompt comes back with a new id, so that each one watched is compared too."""
    system = {"role": "system", "content": rig.SENTENCE * (size // len(rig.SENTENCE))}
    messages = [system, {"role": "user", "content": f"Question {number % 20}"}]
    return json.dumps({"model": "m", "messages": messages, "metadata": {"request_id": str(number)}})


def measure(provider: str, size: int) -> list[str]:
    with TemporaryDirectory() as folder:
        counts = Path(folder, "counts")
        callgrind = ["/usr/bin/valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        callgrind.append(f"--callgrind-out-file={counts}")
        with servers.gateway(rig.manifest(provider), prefix=callgrind) as gateway:
            connection = rig.connect(gateway.url)
            for number in range(WARM_UP):
                rig.post(connection, request(100, number))
            subprocess.run(
                ["callgrind_control", "-i", "on", str(gateway.pid)], check=True, capture_output=True
            )
            for number in range(WARM_UP, WARM_UP + MEASURED):
                assert rig.post(connection, request(size, number)) == "MISS"
            subprocess.run(["callgrind_control", "-d", str(gateway.pid)], check=True, capture_output=True)
        command = ["callgrind_annotate", "--inclusive=yes", "--threshold=100", "--auto=no", f"{counts}.1"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    [total] = [int(it.replace(",", "")) for it in re.findall(r"([\d,]+) .*PROGRAM TOTALS", report)]
    missed, answered = (int(it.replace(",", "")) for it in ENTRIES.findall(report))
    own = missed + answered
    return [f"{size:,} bytes", f"{total // MEASURED:,}", f"{own // MEASURED:,}", f"{own / total:.1%}"]


if __name__ == "__main__":
    with rig.instant_provider() as url:
        rig.table(["Prompt", "A miss", "The adviser", "Share"], (measure(url, it) for it in [1000, 20_000]))
