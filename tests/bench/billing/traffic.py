"""Seeded workloads, and each request in the dialects that an app may send it in."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

Json = dict[str, Any]
# A role and its texts. `call` is the model's use of a tool, and `result` is the answer to that.
Turn = tuple[str, list[str]]
Gap = tuple[float, float]

REQUESTS = 80
BRISK: Gap = (2, 20)
WORDS = ["crate", "depot", "invoice", "late", "order", "please", "refund", "road", "the", "when"]


@dataclass(frozen=True)
class Sent:
    second: float
    turns: list[Turn]
    tools: tuple[str, ...] = ()


def text(rng: Random, tokens: int) -> str:
    return f"{rng.getrandbits(64):x} {' '.join(rng.choices(WORDS, k=tokens))}"[: tokens * 4]


def series(rng: Random, turns: Callable[[int], list[Turn]], gap: Gap = BRISK) -> list[Sent]:
    second = 0.0
    return [Sent(second := second + rng.uniform(*gap), turns(number)) for number in range(REQUESTS)]


def one_system_prompt(rng: Random, gap: Gap = BRISK) -> list[Sent]:
    system = text(rng, 3000)
    return series(rng, lambda _: [("system", [system]), ("user", [text(rng, 150)])], gap)


def documents(rng: Random) -> list[Sent]:
    texts = [text(rng, 4000) for _ in range(REQUESTS // 10)]
    return series(rng, lambda number: [("user", [texts[number // 10], text(rng, 40)])])


def retrieval(rng: Random) -> list[Sent]:
    examples = [("system", [text(rng, 400)])]
    for _ in range(4):
        examples += [("user", [text(rng, 450)]), ("assistant", [text(rng, 100)])]
    return series(rng, lambda _: [*examples, ("user", [text(rng, size) for size in (600, 600, 40)])])


def time_of_day(rng: Random) -> list[Sent]:
    rest = text(rng, 3000)

    def turns(number: int) -> list[Turn]:
        system = f"It is 09:{number // 60:02}:{number % 60:02}. {rest}"
        return [("system", [system]), ("user", [text(rng, 150)])]

    return series(rng, turns)


def conversations(rng: Random, gap: Gap = (20, 120), is_personal: bool = False) -> list[Sent]:
    """They overlap, and have 6 to 14 turns."""
    system, start = text(rng, 1200), 0.0
    traffic: list[Sent] = []
    while len(traffic) < REQUESTS:
        second = start = start + rng.uniform(*gap)
        turns = [("system", [system])]
        for _ in range(rng.randint(6, 14)):
            address = f" Write to person{rng.randrange(10**6)}@example.com." if is_personal else ""
            turns = [*turns, ("user", [text(rng, 200) + address])]
            traffic.append(Sent(second := second + rng.uniform(*gap), turns))
            turns = [*turns, ("assistant", [text(rng, 400) + address])]
    return traffic


def tool_loop(rng: Random) -> list[Sent]:
    system, tools, second = text(rng, 1000), tuple(text(rng, 200) for _ in range(10)), 0.0
    traffic: list[Sent] = []
    for _ in range(REQUESTS // 16):
        turns = [("system", [system]), ("user", [text(rng, 200)])]
        for _ in range(16):
            traffic.append(Sent(second := second + rng.uniform(*BRISK), turns, tools))
            calls = range(rng.choice([1, 1, 1, 3]))
            turns = [*turns, ("call", [text(rng, 20) for _ in calls])]
            turns.append(("result", [text(rng, rng.randint(50, 600)) for _ in calls]))
    return traffic


def bursts(rng: Random) -> list[Sent]:
    """Each document gets eight questions at once, twice."""
    texts = [text(rng, 4000) for _ in range(REQUESTS // 16)]
    return [Sent(30 * (n // 8), [("user", [texts[n // 16], text(rng, 40)])]) for n in range(REQUESTS)]


def mixed(rng: Random) -> list[Sent]:
    kinds = [one_system_prompt, conversations, documents, retrieval, time_of_day, tool_loop]
    return [sent for kind in kinds for sent in kind(rng)]


def _call_id(turn: int, index: int) -> str:
    """The same for a call and for its result, which is the next turn."""
    return f"call_{turn // 2}_{index}"


def _tools(sent: Sent, schema: str) -> list[Json]:
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    return [{"name": f"t{n}", "description": it, schema: parameters} for n, it in enumerate(sent.tools)]


def _content(texts: list[str], kind: str) -> str | list[Json]:
    return texts[0] if len(texts) == 1 else [{"type": kind, "text": it} for it in texts]


def as_messages(sent: Sent) -> Json:
    body: Json = {"max_tokens": 100, "tools": _tools(sent, "input_schema"), "messages": []}
    for at, (role, texts) in enumerate(sent.turns):
        pairs = [(_call_id(at, index), it) for index, it in enumerate(texts)]
        if role == "system":
            body["system"] = texts[0]
        elif role == "call":
            uses = [{"type": "tool_use", "id": i, "name": "t0", "input": {"query": it}} for i, it in pairs]
            body["messages"].append({"role": "assistant", "content": uses})
        elif role == "result":
            results = [{"type": "tool_result", "tool_use_id": i, "content": it} for i, it in pairs]
            body["messages"].append({"role": "user", "content": results})
        else:
            body["messages"].append({"role": role, "content": _content(texts, "text")})
    return body


def as_responses(sent: Sent) -> Json:
    items: list[Json] = []
    for at, (role, texts) in enumerate(sent.turns):
        pairs = [(_call_id(at, index), it) for index, it in enumerate(texts)]
        if role == "call":
            items += [{"type": "function_call", "call_id": i, **_function(it)} for i, it in pairs]
        elif role == "result":
            items += [{"type": "function_call_output", "call_id": i, "output": it} for i, it in pairs]
        else:
            items.append({"role": role, "content": _content(texts, "input_text")})
    return {"tools": [{"type": "function", **it} for it in _tools(sent, "parameters")], "input": items}


def as_chat(sent: Sent) -> Json:
    messages: list[Json] = []
    for at, (role, texts) in enumerate(sent.turns):
        pairs = [(_call_id(at, index), it) for index, it in enumerate(texts)]
        if role == "call":
            calls = [{"type": "function", "id": i, "function": _function(it)} for i, it in pairs]
            messages.append({"role": "assistant", "tool_calls": calls})
        elif role == "result":
            messages += [{"role": "tool", "tool_call_id": i, "content": it} for i, it in pairs]
        else:
            messages.append({"role": role, "content": _content(texts, "text")})
    tools = [{"type": "function", "function": it} for it in _tools(sent, "parameters")]
    return {"tools": tools, "messages": messages}


def _function(query: str) -> Json:
    return {"name": "t0", "arguments": json.dumps({"query": query})}
