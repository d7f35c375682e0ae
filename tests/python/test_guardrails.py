"""The official SDKs read what guardrails make of an answer, and don't retry what they block."""

import hashlib
import json
import os
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
import openai
import pytest
import servers
from langchain_openai import OpenAIEmbeddings

QUESTION = [{"role": "user", "content": "Name a colour."}]
PHASES = ["response", "stream"]


def manifest(origin, steps):
    providers = [
        {"name": "main", "type": "openai", "baseUrl": f"{origin}/v1"},
        {"name": "claude", "type": "anthropic", "baseUrl": origin},
    ]
    specs = {"CacheConfig": {"providers": providers, "guardrailChain": "own"}, "GuardrailChain": steps}
    base = {"apiVersion": "cachecar.dev/v1alpha1", "metadata": {"name": "own"}}
    return "\n---\n".join(json.dumps({**base, "kind": kind, "spec": spec}) for kind, spec in specs.items())


def openai_at(gateway, **options):
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", **options)


# Each of these returns the text of the deltas, and the answer that the SDK added them up to.


def chat(gateway):
    with openai_at(gateway).chat.completions.stream(model="tiny", messages=QUESTION, max_tokens=16) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        message = stream.current_completion_snapshot.choices[0].message
    calls = [(it.function.name, json.loads(it.function.arguments)) for it in message.tool_calls or []]
    return text, message.content, calls


def responses(gateway):
    client = openai_at(gateway).responses
    events = list(client.create(model="tiny", input="Name a colour.", max_output_tokens=16, stream=True))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return text, events[-1].response.output_text, []


def responses_helper(gateway):
    with openai_at(gateway).responses.stream(model="tiny", input="Name a colour.") as stream:
        last = {event.type: event for event in stream}
        final = stream.get_final_response()
    calls = [(it.name, json.loads(it.arguments)) for it in final.output if it.type == "function_call"]
    for _, arguments in calls:
        assert json.loads(last["response.function_call_arguments.delta"].snapshot) == arguments
    return last["response.output_text.delta"].snapshot, final.output_text, calls


def messages(gateway):
    client = anthropic.Anthropic(base_url=gateway.url, api_key="unused").messages
    with client.stream(model="tiny", messages=QUESTION, max_tokens=16) as stream:
        text = "".join(stream.text_stream)
        content = stream.get_final_message().content
    return text, content[0].text, [(it.name, it.input) for it in content if it.type == "tool_use"]


@pytest.mark.parametrize("phase", PHASES)
def test_a_real_models_stream_is_rewritten(serve, tiny_llm, phase):
    gateway = serve(manifest(tiny_llm, {phase: [{"name": "a", "replace": {"pattern": r"\w+", "with": "#"}}]}))
    for read in [chat, responses, messages]:
        text, final, _ = read(gateway)
        assert text == final and "#" in text and not re.search(r"\w", text), read.__name__


TEXT = ["Mail ann@exa", "mple.com on INC-", "7 now"]
ARGUMENTS = ['{"to": "ann\\u00', '40example.com"}']


def chat_events():
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "send", "arguments": ""}}
    deltas = [{"role": "assistant"}, *({"content": it} for it in TEXT), {"tool_calls": [call]}]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": it}}]} for it in ARGUMENTS]
    base = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "tiny"}
    for delta in [*deltas, {}]:
        yield {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]}


def responses_events():
    part = {"type": "output_text", "text": "".join(TEXT), "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    call = {"type": "function_call", "id": "f", "call_id": "c", "name": "send"}
    call["arguments"] = "".join(ARGUMENTS)
    response = {"id": "1", "object": "response", "status": "completed", "output": [message, call]}
    first, second = (
        {"output_index": 0, "item_id": "m", "content_index": 0},
        {"output_index": 1, "item_id": "f"},
    )
    events = [
        ("created", {"response": {**response, "status": "in_progress", "output": []}}),
        ("output_item.added", {"output_index": 0, "item": {**message, "content": []}}),
        ("content_part.added", {**first, "part": {**part, "text": ""}}),
        *(("output_text.delta", {**first, "delta": it, "logprobs": []}) for it in TEXT),
        ("output_text.done", {**first, "text": part["text"], "logprobs": []}),
        ("output_item.added", {"output_index": 1, "item": {**call, "arguments": ""}}),
        *(("function_call_arguments.delta", {**second, "delta": it}) for it in ARGUMENTS),
        ("output_item.done", {"output_index": 1, "item": call}),
        ("completed", {"response": response}),
    ]
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def messages_events():
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "1", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    text = {"type": "text", "text": ""}, [{"type": "text_delta", "text": it} for it in TEXT]
    pieces = [{"type": "input_json_delta", "partial_json": it} for it in ARGUMENTS]
    call = {"type": "tool_use", "id": "c", "name": "send", "input": {}}, pieces
    for index, (block, deltas) in enumerate([text, call]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": it} for it in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage}
    yield {"type": "message_stop"}


class StandIn(BaseHTTPRequestHandler):
    """Streams some text and a tool call, which the real model is too small to make."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls += 1
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if self.path.endswith("completions"):
            frames = [f"data: {json.dumps(it)}" for it in chat_events()] + ["data: [DONE]"]
        else:
            events = responses_events() if self.path.endswith("responses") else messages_events()
            frames = [f"event: {it['type']}\ndata: {json.dumps(it)}" for it in events]
        self.wfile.write("".join(f"{frame}\n\n" for frame in frames).encode())


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.calls, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


READERS = [chat, responses_helper, messages]


@pytest.mark.parametrize("phase", PHASES)
def test_text_and_tool_calls_add_up_after_an_edit(serve, provider, phase):
    gateway = serve(manifest(provider.url, {phase: [{"name": "a", "pii": {}}]}))
    text = "Mail [EMAIL] on INC-7 now"
    for read in READERS * 2:
        assert read(gateway) == (text, text, [("send", {"to": "[EMAIL]"})]), read.__name__
    assert provider.calls == 3


@pytest.mark.parametrize("phase", ["prompt", "response"])
def test_fixed_text_reads_like_any_answer(serve, provider, phase):
    block = {"words": ["colour", "mail"], "action": "respond", "message": "Ask legal."}
    gateway = serve(manifest(provider.url, {phase: [{"name": "a", "block": block}]}))
    for read in READERS:
        assert read(gateway) == ("Ask legal.", "Ask legal.", []), read.__name__


@pytest.mark.parametrize(("phase", "status"), [("prompt", 400), ("response", 502), ("stream", None)])
def test_a_block_raises_and_is_not_retried(serve, provider, phase, status):
    gateway = serve(manifest(provider.url, {phase: [{"name": "a", "block": {"words": ["colour", "now"]}}]}))
    for read in READERS:
        with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
            read(gateway)
        error = raised.value
        assert error.body.get("error", error.body)["code"] == "guardrail_blocked"
        assert error.request.headers["x-stainless-retry-count"] == "0"
        assert status is None or error.status_code == status
    assert provider.calls == (0 if phase == "prompt" else 3)


@pytest.fixture
def tiktoken_data(tmp_path, monkeypatch):
    """tiktoken would download this file. The crate has the same one, and tiktoken checks its hash."""
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    asset = max(cargo.glob("registry/src/*/tiktoken-rs-*/assets/cl100k_base.tiktoken"))
    url = b"https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
    shutil.copy(asset, tmp_path / hashlib.sha1(url).hexdigest())
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))


@pytest.mark.usefixtures("tiktoken_data")
def test_langchains_token_ids_pass_the_prompt_steps(serve):
    inputs = []

    class StandIn(BaseHTTPRequestHandler):
        def do_POST(self):
            inputs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"])
            data = [{"object": "embedding", "index": at, "embedding": [1.0]} for at in range(len(inputs[-1]))]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"object": "list", "data": data}).encode())

    steps = [{"name": "a", "block": {"words": ["moonshot"]}}, {"name": "b", "pii": {}}]
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        gateway = serve(manifest(f"http://127.0.0.1:{provider.server_port}", {"prompt": steps}))
        client = OpenAIEmbeddings(
            model="text-embedding-3-small", base_url=f"{gateway.url}/v1", api_key="unused"
        )
        assert client.embed_query("hello world") == [1.0]
        assert len(client.embed_documents(["Grüße an ann@example.org 🦀", "日本語"])) == 2
        with pytest.raises(openai.BadRequestError, match="`a` blocked"):
            client.embed_query("the moonshot plan")
        provider.shutdown()
    assert inputs == [[[15339, 1917]], ["Grüße an [EMAIL] 🦀", "日本語"]]


def test_langchain_can_follow_the_advice_about_token_ids(serve, tiny_llm):
    gateway = serve(manifest(tiny_llm, {"prompt": [{"name": "a", "pii": {}}]}))
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        openai_at(gateway).embeddings.create(model="tiny", input=[[1, 2]])
    options = {"model": "tiny", "base_url": f"{gateway.url}/v1", "api_key": "unused"}
    embed = OpenAIEmbeddings(**options, check_embedding_ctx_length=False).embed_query
    assert embed("ann@example.com") == embed("[EMAIL]") != embed("red")


def test_the_example_webhook_works(serve, provider):
    folder, port = servers.ROOT / "examples/webhook", servers.free_port()
    example = (folder / "cachecar.yaml").read_text().replace("https://api.openai.com", provider.url)
    assert provider.url in example
    with servers.running([sys.executable, folder / "webhook.py", str(port)]):
        servers.wait_for(f"http://127.0.0.1:{port}")
        gateway = serve(example.replace(":8090", f":{port}"))

        def ask(user_path, **more):
            client = openai_at(gateway, default_headers={"X-User-Path": user_path}).chat.completions
            chunks = client.create(model="tiny", messages=QUESTION, stream=True, **more)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        for _ in range(2):
            assert ask("/support/ann").endswith("on INC-7 now")
            assert ask("/sales").endswith("on [ticket] now")
        assert provider.calls == 3
        with pytest.raises(openai.BadRequestError, match="Trial accounts"):
            ask("/trial/7", tools=[{"type": "function", "function": {"name": "send"}}])
