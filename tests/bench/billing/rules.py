"""The providers' published rules for prompt caching, and the least bill that they allow.

Plain input costs 1 a token. Nothing here knows how the planner works.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest
from math import inf

READ = 0.1
MOST_MARKS = 4
LOOKBACK = 20
# An object is billed as input once, and then by the hour: Gemini 2.5 Flash's ratio.
STORAGE_PER_HOUR = 1 / 0.3


@dataclass(frozen=True)
class Rules:
    # The price of a write, by the seconds that it lasts.
    writes: Mapping[int, float]
    minimum: int = 1024
    # Whether the last message is marked unless the request opts out.
    is_implicit: bool = False


CLAUDE = Rules({300: 1.25, 3600: 2.0})
RESPONSES = Rules({1800: 1.25, 43200: 2.5}, is_implicit=True)
CHAT = Rules({1800: 1.25}, is_implicit=True)
GEMINI = Rules({300: 1.0}, minimum=2048, is_implicit=True)


@dataclass(frozen=True)
class Prefix:
    """A prompt up to the end of one of its blocks."""

    digest: int
    tokens: int
    can_be_marked: bool
    ends_a_message: bool
    # The seconds that a mark here asks for.
    mark: int | None = None


@dataclass(frozen=True)
class Prompt:
    second: float
    prefixes: Sequence[Prefix]
    # The same for the mark that the provider puts on the last block.
    automatic: int | None = None

    def unplanned(self, rules: Rules) -> "Prompt":
        prefixes = [replace(it, mark=None) for it in self.prefixes]
        return Prompt(self.second, prefixes, min(rules.writes) if rules.is_implicit else None)


@dataclass(frozen=True)
class Usage:
    plain: int
    read: int
    written: int


@dataclass
class Entry:
    written: float
    used: float
    lasts: int


@dataclass
class Account:
    rules: Rules
    bill: float = 0
    entries: dict[int, Entry] = field(default_factory=dict)

    def serve(self, prompt: Prompt) -> Usage:
        prefixes, now = prompt.prefixes, prompt.second
        marks = {at: it.mark for at, it in enumerate(prefixes) if it.mark and it.can_be_marked}
        if prompt.automatic:
            marks[len(prefixes) - 1] = prompt.automatic
        if len(marks) > MOST_MARKS or list(marks.values()) != sorted(marks.values(), reverse=True):
            raise ValueError("too many marks, or a long one after a short one")

        looked_at = set(marks)
        if not self.rules.is_implicit:
            looked_at |= {at for mark in marks for at in range(max(0, mark - LOOKBACK), mark)}
        elif prompt.automatic:
            looked_at |= set([at for at, it in enumerate(prefixes) if it.ends_a_message][-LOOKBACK:])
        hit = self._longest((prefixes[at] for at in looked_at), now)
        read = end = hit.tokens if hit else 0
        for at, lasts in marks.items():
            prefix = prefixes[at]
            if hit and prefix.tokens <= read:
                # It is not paid for, so it gains no time.
                self._write(prefix, now, min(lasts, self.entries[hit.digest].lasts))
            elif prefix.tokens >= self.rules.minimum:
                self.bill += (prefix.tokens - end) * self.rules.writes[lasts]
                end = prefix.tokens
                self._write(prefix, now, lasts)
        return self.charge(Usage(prefixes[-1].tokens - end, read, end - read))

    def serve_free(self, prompt: Prompt) -> Usage:
        """A cache that writes everywhere, for nothing."""
        hit = self._longest(prompt.prefixes, prompt.second)
        for prefix in prompt.prefixes:
            if prefix.tokens >= self.rules.minimum:
                self._write(prefix, prompt.second, min(self.rules.writes))
        read = hit.tokens if hit else 0
        return self.charge(Usage(prompt.prefixes[-1].tokens - read, read, 0))

    def charge(self, usage: Usage) -> Usage:
        self.bill += usage.plain + usage.read * READ
        return usage

    def _live(self, prefix: Prefix, now: float) -> Entry | None:
        entry = self.entries.get(prefix.digest)
        return entry if entry and now < entry.used + entry.lasts else None

    def _longest(self, prefixes: Iterable[Prefix], now: float) -> Prefix | None:
        """An entry can't be read by the burst that wrote it. A read renews it."""
        readable = [it for it in prefixes if (entry := self._live(it, now)) and entry.written < now]
        hit = max(readable, key=lambda it: it.tokens, default=None)
        if hit:
            self.entries[hit.digest].used = now
        return hit

    def _write(self, prefix: Prefix, now: float, lasts: int) -> None:
        self.entries[prefix.digest] = entry = self._live(prefix, now) or Entry(now, now, lasts)
        entry.used = now


def least(prompts: Iterable[Prompt], rules: Rules) -> float:
    """No plan costs less. It knows the future, has marks without limit, and renews for any time."""
    stretches: dict[tuple[int, int], list[float]] = defaultdict(list)
    bill = 0.0
    for prompt in prompts:
        start = 0
        for prefix in prompt.prefixes:
            if prefix.can_be_marked and prefix.tokens >= rules.minimum:
                stretches[prefix.digest, prefix.tokens - start].append(prompt.second)
                start = prefix.tokens
        bill += prompt.prefixes[-1].tokens - start
    return bill + sum(tokens * _cheapest(uses, rules) for (_, tokens), uses in stretches.items())


def _cheapest(uses: Sequence[float], rules: Rules) -> float:
    bursts = [(second, len(list(group))) for second, group in groupby(uses)]
    # The least cost so far, by whether the stretch is in the cache when the next burst comes.
    absent, present = 0.0, inf
    for (second, count), (then, _) in zip_longest(bursts, bursts[1:], fillvalue=(inf, 0)):
        plain, read = absent + count, present + count * READ
        prices = [price for lasts, price in rules.writes.items() if then - second < lasts]
        absent, present = min(plain, read), min(read, plain + min(prices) - 1) if prices else inf
    return absent
