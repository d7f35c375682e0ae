"""A stand-in for four providers, which reads each request's marks and bills it by their rules."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .rules import CHAT, CLAUDE, GEMINI, RESPONSES, STORAGE_PER_HOUR, Account, Prefix, Prompt, Usage
from .traffic import Json

SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43200}
# By the first segment of a provider's base URL.
RULES = {
    "messages": CLAUDE,
    "bedrock": CLAUDE,
    "responses": RESPONSES,
    "chat": CHAT,
    "gemini": GEMINI,
    "gemini-uncached": GEMINI,
}


@dataclass(frozen=True)
class Block:
    role: str
    value: Json
    can_be_marked: bool = True
    ends_a_message: bool = False
    mark: int | None = None


def _seconds(mark: Json | None, default: str) -> int | None:
    return None if mark is None else SECONDS[mark.get("ttl", default)]


def _parts(content: str | list[Json] | None) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content or []


def _plain(part: Json) -> Json:
    """A string and the part that it stands for are the same to a model."""
    return {"text": part["text"]} if "text" in part else part


def _claude(body: Json) -> Iterator[Block]:
    """Messages and Converse."""
    tools = body.get("tools") or body.get("toolConfig", {}).get("tools", [])
    turns = [("tools", tools), ("system", body.get("system"))]
    for role, content in [*turns, *((it["role"], it["content"]) for it in body["messages"])]:
        parts = _parts(content)
        for part, following in zip(parts, [*parts[1:], {}], strict=False):
            mark = part.pop("cache_control", following.get("cachePoint"))
            if "cachePoint" not in part:
                yield Block(role, _plain(part), mark=_seconds(mark, "5m"))


def _openai(body: Json, ttl: str) -> Iterator[Block]:
    yield from (Block("tools", it, can_be_marked=False) for it in body["tools"])
    for item in body.get("input") or body["messages"]:
        parts = _parts(item.get("content") or item.get("output"))
        is_input = bool(parts) and item.get("role") != "assistant"
        parts = parts or item.get("tool_calls", [item])
        for part in parts:
            mark = _seconds(part.pop("prompt_cache_breakpoint", None), ttl)
            yield Block(item.get("role", ""), _plain(part), is_input, is_input and part is parts[-1], mark)


def _gemini(body: Json) -> Iterator[Block]:
    yield from (Block("tools", it) for it in body.get("tools", []))
    for turn in [body.get("systemInstruction", {}), *body.get("contents", [])]:
        yield from (Block(turn.get("role", ""), it) for it in turn.get("parts", []))


def _prefixes(blocks: Iterable[Block]) -> list[Prefix]:
    prefixes, digest, tokens = [], 0, 0
    for block in blocks:
        text = block.value.get("text") or json.dumps(block.value)
        digest, tokens = hash((digest, block.role, text)), tokens + len(text) // 4
        prefixes.append(Prefix(digest, tokens, block.can_be_marked, block.ends_a_message, block.mark))
    return prefixes


class StandIn(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.second = 0.0
        # No request of a burst is answered until all have come.
        self.burst = threading.Barrier(1)
        self.lock = threading.Lock()
        self.accounts = {name: Account(rules) for name, rules in RULES.items()}
        self.prompts: dict[str, list[Prompt]] = {name: [] for name in RULES}
        self.objects: dict[str, tuple[float, list[Block]]] = {}
        self.faults: list[str] = []

    def unplanned_bill(self, name: str) -> float:
        """For the same prompts with no directives, which is how the app sent them."""
        account = Account(RULES[name])
        for prompt in self.prompts[name]:
            _server(name, account)(prompt.unplanned(account.rules))
        return account.bill

    def create_object(self, name: str, body: Json) -> Json:
        blocks, seconds = list(_gemini(body)), int(body["ttl"].removesuffix("s"))
        if blocks[-1].role == "model":
            raise ValueError("an object ends on the model's turn")
        tokens, object_name = _prefixes(blocks)[-1].tokens, f"cachedContents/{len(self.objects)}"
        self.accounts[name].bill += tokens * (1 + STORAGE_PER_HOUR * seconds / 3600)
        self.objects[object_name] = (self.second + seconds, blocks)
        return {"name": object_name, "usageMetadata": {"totalTokenCount": tokens}}

    def answer(self, name: str, body: Json) -> Json:
        account, held = self.accounts[name], []
        if account.rules is CLAUDE:
            blocks, automatic = _claude(body), _seconds(body.get("cache_control"), "5m")
        elif account.rules is GEMINI:
            until, held = self.objects[body["cachedContent"]] if "cachedContent" in body else (0, [])
            if held and until <= self.second:
                raise ValueError("an object is used after its time")
            blocks, automatic = iter([*held, *_gemini(body)]), None
        else:
            options = {"mode": "implicit", "ttl": "30m", **body.get("prompt_cache_options", {})}
            blocks = _openai(body, options["ttl"])
            automatic = SECONDS[options["ttl"]] if options["mode"] == "implicit" else None
        prompt = Prompt(self.second, _prefixes(blocks), automatic)
        self.prompts[name].append(prompt)
        if not held:
            return _reply(name, _server(name, account)(prompt))
        read = prompt.prefixes[len(held) - 1].tokens
        return _reply(name, account.charge(Usage(prompt.prefixes[-1].tokens - read, read, 0)))


def _server(name: str, account: Account) -> Callable[[Prompt], Usage]:
    if name == "gemini-uncached":
        return lambda prompt: account.serve(replace(prompt, automatic=None))
    return account.serve_free if name == "gemini" else account.serve


def _reply(name: str, usage: Usage) -> Json:
    plain, read, written = usage.plain, usage.read, usage.written
    total, details = plain + read + written, {"cached_tokens": read, "cache_write_tokens": written}
    match name:
        case "messages":
            cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
            counts: dict[str, object] = {"input_tokens": plain, "output_tokens": 1, **cached}
            return {"type": "message", "content": [], "stop_reason": "end_turn", "usage": counts}
        case "bedrock":
            cached = {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
            return {"stopReason": "end_turn", "usage": {"inputTokens": plain, "outputTokens": 1, **cached}}
        case "responses":
            counts = {"input_tokens": total, "output_tokens": 1, "input_tokens_details": details}
            return {"status": "completed", "output": [], "usage": counts}
        case "chat":
            counts = {"prompt_tokens": total, "completion_tokens": 1, "prompt_tokens_details": details}
            choice = {"index": 0, "message": {"content": "Yes."}, "finish_reason": "stop"}
            return {"choices": [choice], "usage": counts}
        case _:
            counts = {"promptTokenCount": total, "cachedContentTokenCount": read}
            candidate = {"content": {"parts": [{"text": "Yes."}]}, "finishReason": "STOP"}
            return {"candidates": [candidate], "usageMetadata": counts}


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name, server = self.path.split("/")[1], self.server
        is_object = self.path.endswith("/cachedContents")
        if not is_object:
            server.burst.wait(30)
        with server.lock:
            reply = json.dumps((server.create_object if is_object else server.answer)(name, body)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def handle(self) -> None:
        # The gateway would get round a refusal by sending the request plain.
        try:
            super().handle()
        except (ValueError, KeyError) as error:
            self.server.faults.append(repr(error))
            raise

    def log_message(self, format: str, *args: object) -> None:
        pass
