"""A corpus is indexed again with the official SDK, under the gateway's default limits."""

import base64
import json
import random
import struct
import threading
import urllib.request
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
import servers

INPUTS, DIMENSIONS, TOKENS = 1000, 1536, 50


@cache
def vector(text):
    numbers = random.Random(text)
    packed = struct.pack(f"<{DIMENSIONS}f", *(numbers.uniform(-0.1, 0.1) for _ in range(DIMENSIONS)))
    return packed, list(struct.unpack(f"<{DIMENSIONS}f", packed))


class Embedder(BaseHTTPRequestHandler):
    """A stand-in that bills by the input, and prints floats with all the digits of a double."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        vectors = [vector(text) for text in request["input"]]
        is_base64 = request["encoding_format"] == "base64"
        forms = [base64.b64encode(packed).decode() if is_base64 else floats for packed, floats in vectors]
        data = [{"object": "embedding", "index": at, "embedding": form} for at, form in enumerate(forms)]
        self.server.bills.append(tokens := TOKENS * len(data))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        body = json.dumps({"object": "list", "data": data, "model": request["model"], "usage": usage})
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def embedder():
    with ThreadingHTTPServer(("127.0.0.1", 0), Embedder) as server:
        server.bills = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def redis():
    port = servers.free_port()
    with servers.running(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]):
        yield {"url": f"redis://127.0.0.1:{port}", "timeout": "5s"}


def manifest(embedder, exact):
    provider = {"name": "main", "type": "openai", "baseUrl": f"http://127.0.0.1:{embedder.server_port}/v1"}
    config = {"apiVersion": "cachecar.dev/v1alpha1", "kind": "CacheConfig", "metadata": {"name": "default"}}
    return json.dumps({**config, "spec": {"providers": [provider], "exact": exact}})


def index(gateway, corpus, **options):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key", max_retries=0)
    call = client.embeddings.create if not options else client.embeddings.with_raw_response.create
    answer = call(model="text-embedding-3-small", input=corpus, **options)
    # The SDK takes a minute to make objects of a million floats.
    data = json.loads(answer.content)["data"] if options else [vars(item) for item in answer.data]
    assert [item["index"] for item in data] == list(range(len(corpus)))
    assert all(item["embedding"] == vector(text)[1] for item, text in zip(data, corpus, strict=True))


@pytest.mark.parametrize(
    ("store", "options"),
    [("memory", {}), ("memory", {"encoding_format": "float"}), ("redis", {})],
    ids=["memory-base64", "memory-float", "redis-base64"],
)
def test_a_corpus_with_two_percent_changed_costs_two_percent(serve, embedder, request, store, options):
    exact = {"redis": request.getfixturevalue("redis")} if store == "redis" else {}
    gateway = serve(manifest(embedder, exact))
    corpus = [f"passage {number:04}, first draft" for number in range(INPUTS)]
    index(gateway, corpus, **options)

    if store == "redis":
        gateway = serve(manifest(embedder, exact))
    corpus[::50] = [text.replace("first", "later") for text in corpus[::50]]
    random.Random(1).shuffle(corpus)
    index(gateway, corpus, **options)

    assert embedder.bills == [INPUTS * TOKENS, INPUTS * TOKENS * 0.02]
    with urllib.request.urlopen(f"{gateway.ops_url}/admin/cache/overview") as page:
        assert json.load(page)["summary"]["total_input_tokens"] == INPUTS * TOKENS * 0.98


def test_a_real_servers_vectors_are_those_that_it_gave(serve, tiny_llm):
    gateway = serve(args=["--upstream", tiny_llm])
    embed = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="key").embeddings.create
    for form in [openai.omit, "float"]:
        red, green = embed(model="tiny", input=["red", "green"], encoding_format=form).data
        partial = embed(model="tiny", input=["green", "blue", "red"], encoding_format=form)
        assert [partial.data[0].embedding, partial.data[2].embedding] == [green.embedding, red.embedding]
        assert partial.data[1].embedding not in [green.embedding, red.embedding]
        assert partial.usage.prompt_tokens_details["cached_tokens"] > 0
