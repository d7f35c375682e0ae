"""The time of a semantic hit with the local model, as one partition of the memory store grows.

Every entry goes in through the gateway and is embedded for real, so this takes some minutes.
`SEMANTIC_SIZES` gives other sizes, such as `1000,10000`.
"""

import itertools
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import rig
import semantic_accuracy as accuracy

SIZES = [int(size) for size in os.environ.get("SEMANTIC_SIZES", "10000,100000").split(",")]
LOOKUPS = 500
# The exact tier gets no room to speak of, so that the memory is the semantic tier's.
SPEC = """  exact: {maxMemory: 1Mi}
  semantic: {store: {memory: {maxSize: 1Gi}}}
"""

VERBS = (
    "clean paint repair sell insure measure hide weigh ship rent lift open lock test wash fold store "
    "move order label polish inspect replace recycle draw heat cool wrap carry borrow"
)
QUALITIES = (
    "red blue green old new small large broken wooden plastic steel glass heavy cheap antique wet "
    "electric folding round square noisy dusty rusty spare empty"
)
THINGS = (
    "chair table lamp bicycle guitar camera printer ladder mirror kettle carpet window drawer piano "
    "helmet wallet blanket fence engine boiler tent canoe clock radio sofa stove trailer vase"
)
PLACES = "Paris Tokyo Lima Cairo Oslo Delhi Sydney Toronto Nairobi Madrid Seoul Dublin"


def subjects() -> list[str]:
    """Questions of one shape, so that each has many near misses around it."""
    words = itertools.product(*(words.split() for words in (VERBS, QUALITIES, THINGS, PLACES)))
    found = [f"{verb} a {quality} {thing} in {place}?" for verb, quality, thing, place in words]
    return random.Random(1).sample(found, max(SIZES))


def fill(url: str, subjects: list[str]) -> None:
    connection = rig.connect(url)
    for subject in subjects:
        accuracy.ask(connection, f"How do I {subject}")


def time_hits(url: str, subjects: list[str]) -> list[float]:
    """Milliseconds. No wording is used twice, so each is embedded."""
    connection, times = rig.connect(url), []
    for subject in subjects:
        start = time.perf_counter()
        if accuracy.ask(connection, f"How can I {subject}") == accuracy.HIT:
            times.append((time.perf_counter() - start) * 1000)
    return times


def main() -> None:
    stored, asked, rows = subjects(), set[str](), []
    with accuracy.gateway(SPEC) as gateway:
        rows.append(["0", "", "", "", f"{rig.memory_mib(gateway.pid):.0f}"])
        for start, size in itertools.pairwise([0, *SIZES]):
            with ThreadPoolExecutor(4) as pool:
                parts = [stored[start + part : size : 4] for part in range(4)]
                list(pool.map(fill, itertools.repeat(gateway.url), parts))
            sample = random.Random(size).sample([it for it in stored[:size] if it not in asked], LOOKUPS)
            asked.update(sample)
            times = time_hits(gateway.url, sample)
            cuts = statistics.quantiles(times, n=100)
            figures = [f"{len(times) / LOOKUPS:.1%}", f"{cuts[49]:.2f}", f"{cuts[98]:.2f}"]
            rows.append([f"{size:,}", *figures, f"{rig.memory_mib(gateway.pid):.0f}"])
    rig.table(["Entries", "Rewordings found", "Median hit, ms", "p99, ms", "Resident, MiB"], rows)


if __name__ == "__main__":
    main()
