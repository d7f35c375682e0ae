"""Sends recorded requests whose first target is down, and counts those that a backup answers.

`RECORDED` is as for `replay`. Each backup is a strict stand-in, so a translation that it refuses is a failure.
"""

import json
import os
import re
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path

import rig
import servers
from replay import Pair, read_pairs
from stand_ins import server
from stand_ins.gateway import MODELS, manifest
from stand_ins.script import Reply

FIRST_TARGETS = {"/v1/chat/completions": "main", "/v1/responses": "main", "/v1/messages": "claude"}
REQUIRED = {"/v1/responses": b'"input"', "/v1/messages": b'"max_tokens"'}
# Why the gateway itself says that a request leans on its provider.
BOUND = re.compile("detail=(server_tool|provider_state|background)")


def outcome(gateway: servers.Gateway, pair: Pair, model: str) -> str:
    """`answered`, `bound`, or else what went wrong."""
    body = json.dumps({**json.loads(pair.request), "model": model}).encode()
    request = urllib.request.Request(gateway.url + pair.path, body)
    try:
        with urllib.request.urlopen(request) as answer:
            answer.read()
            return "answered"
    except urllib.error.HTTPError as error:
        if BOUND.search(error.headers["cache-status"]) or b'"file_id"' in body:
            return "bound"
        field = re.search('field="(.*)"', error.headers["x-cachecar-skipped"] or "")
        return re.sub(r"\[\d+]", "[]", field[1]) if field else f"status {error.code}"


def main() -> None:
    distinct = {it.request: it for it in read_pairs(Path(os.environ["RECORDED"])) if it.status == 200}
    # Some answers were recorded without their requests, and have a made-up one of another API.
    pairs = [it for it in distinct.values() if REQUIRED.get(it.path, b'"messages"') in it.request]
    rows = []
    causes: Counter[str] = Counter()
    with server.running() as stand_in, servers.gateway(manifest(stand_in.url)) as gateway:
        for path, first in FIRST_TARGETS.items():
            stand_in.pages = {path: Reply.json(503, {"error": {"message": "down"}})}
            cells = []
            for backup in MODELS:
                sent = [it for it in pairs if it.path == path and backup != first]
                results = Counter(outcome(gateway, it, f"{first}-then-{backup}") for it in sent)
                answered, bound = results.pop("answered", 0), results.pop("bound", 0)
                free = len(sent) - bound
                cells.append(f"{answered / free:.0%} of {free}" if free else "")
                causes.update({f"{path} to {backup}: {cause}": count for cause, count in results.items()})
            rows.append([f"`{path}`", *cells])
        rig.table(["Requests to", "OpenAI", "Anthropic", "Bedrock", "Gemini"], rows)
        print("\n".join(f"{count:3} {cause}" for cause, count in sorted(causes.items())))


if __name__ == "__main__":
    main()
