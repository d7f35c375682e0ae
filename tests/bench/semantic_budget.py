"""What the semantic tier serves under an error budget of 1%, on streams with fixed answers.

Each stream goes through one partition of a fresh gateway. `SEMANTIC_STREAMS` lists more files of
`answer<TAB>text` lines, as PATH does. The multilingual model is a download of 480 MB.
"""

import itertools
import json
import os
import random
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import rig
import semantic_accuracy as accuracy
import servers
from huggingface_hub import snapshot_download

SYSTEM = "Classify the customer's message by its intent."
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MODEL_FILES = [
    "config.json",
    "tokenizer.json",
    "model.safetensors",
    "sentence_bert_config.json",
    "1_Pooling/*",
]

Stream = list[tuple[str, str]]


def look_alikes() -> Stream:
    """Templates that differ in a number or a name, which the answer depends on."""
    first = ["Ann", "Bob", "Chen", "Dara", "Emil", "Fay", "Gus", "Hana", "Ivo", "Jo", "Kai", "Lena"]
    last = ["Smith", "Okafor", "Meyer", "Rossi", "Tanaka", "Novak", "Silva", "Khan", "Dubois", "Berg"]
    draw, stream = random.Random(1), []
    for _ in range(3000):
        number, name = draw.randrange(100_000), f"{draw.choice(first)} {draw.choice(last)}"
        opening = draw.choice(["", "Hello. ", "Quick question: "])
        answer, text = draw.choice(
            [
                ("delayed" if number % 20 == 0 else "shipped", f"What is the status of order {number}?"),
                ("odd" if number % 2 else "even", f"Is {number} odd or even?"),
                (f"Dear {name}", f"Write the first line of a letter to {name}."),
                ("no" if name.startswith("Ivo") else "yes", f"Is {name} still a member of the club?"),
            ]
        )
        stream.append((answer, opening + text))
    return stream


def router() -> Stream:
    """Four intents in German, Spanish and Chinese, each between a greeting and a closing."""
    languages = json.loads((servers.ROOT / "tests/data/semantic/router.json").read_text())
    stream = [
        (intent, " ".join(parts).strip())
        for language in languages.values()
        for intent, wordings in language["intents"].items()
        for parts in itertools.product(language["greetings"], wordings, language["closings"])
    ]
    return random.Random(1).sample(stream, len(stream))


def read(path: str) -> Stream:
    lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    return [(answer, text) for answer, _, text in (line.partition("\t") for line in lines) if text]


@contextmanager
def provider(stream: Stream) -> Iterator[str]:
    """A stand-in that gives each text of the stream its answer."""
    answers = {text: answer for answer, text in stream}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = {"role": "assistant", "content": answers[request["messages"][-1]["content"]]}
            body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def measure(name: str, stream: Stream, embedder: str = "") -> list[object]:
    """Only semantic hits count."""
    spec = f"  semantic: {{errorBudget: 0.01, embedder: {{timeout: 30s, {embedder}}}}}\n"
    hits, wrong = list[int](), 0
    with provider(stream) as origin, accuracy.serving(rig.manifest(origin, spec)) as gateway:
        connection = rig.connect(gateway.url)
        for number, (answer, text) in enumerate(stream, 1):
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            body = json.dumps({"model": "m", "messages": messages})
            connection.request("POST", rig.CHAT, body, rig.CREDENTIAL)
            response = connection.getresponse()
            served = json.load(response)["choices"][0]["message"]["content"]
            if response.getheader("X-Cache") == accuracy.HIT:
                hits.append(number)
                wrong += served != answer
        with urllib.request.urlopen(f"{gateway.ops_url}/admin/status") as status:
            score = json.load(status)["semantic"]
    audited = f"{score['errorRate']:.2%}, at most {score['errorBound']:.2%}" if score["audits"] else ""
    rates = [f"{len(hits) / len(stream):.1%}", f"{wrong / max(len(hits), 1):.2%} ({wrong})"]
    return [name, f"{len(stream):,}", *rates, f"{hits[0]:,}" if hits else "", audited]


def rows() -> Iterator[list[object]]:
    for path in filter(None, os.environ.get("SEMANTIC_STREAMS", "").split(os.pathsep)):
        yield measure(Path(path).name, read(path))
    yield measure("Look-alikes", look_alikes())
    folder = snapshot_download(MULTILINGUAL, allow_patterns=MODEL_FILES)
    yield measure("Router, multilingual model", router(), f"local: {{path: '{folder}'}}")


if __name__ == "__main__":
    rig.table(["Stream", "Requests", "Hits", "Wrong, of the hits", "First hit", "Audited error"], rows())
