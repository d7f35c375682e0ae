"""The official SDKs and LangChain, unchanged, against a real model."""

import json
import urllib.request

import anthropic
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

QUESTION = [{"role": "user", "content": "Name a colour."}]


@pytest.fixture
def gateway(serve, tiny_llm, monkeypatch):
    """A gateway that the SDKs find as they do in a pod: by their base-URL variables."""
    gateway = serve(args=["--upstream", tiny_llm])
    for name in ["OPENAI_BASE_URL", "OPENAI_API_BASE"]:
        monkeypatch.setenv(name, f"{gateway.url}/openai/v1")
    for name in ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"]:
        monkeypatch.setenv(name, f"{gateway.url}/anthropic")
    for name in ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]:
        monkeypatch.setenv(name, "unused")
    return gateway


def chat(**more):
    client = openai.OpenAI().chat.completions.with_raw_response
    return client.create(model="tiny", messages=QUESTION, max_tokens=8, **more)


def responses(**more):
    client = openai.OpenAI().responses.with_raw_response
    return client.create(model="tiny", input="Name a colour.", max_output_tokens=16, **more)


def messages(**more):
    client = anthropic.Anthropic().messages.with_raw_response
    return client.create(model="tiny", messages=QUESTION, max_tokens=8, **more)


def embeddings():
    return openai.OpenAI().embeddings.with_raw_response.create(model="tiny", input=["red", "green"])


@pytest.mark.parametrize("call", [chat, responses, messages, embeddings])
def test_a_repeated_call_is_a_hit(gateway, call):
    miss, hit = call(), call()
    assert (miss.headers["x-cache"], hit.headers["x-cache"]) == ("MISS", "HIT (exact)")
    assert hit.parse() == miss.parse()


@pytest.mark.parametrize("call", [chat, responses, messages])
def test_a_repeated_stream_is_a_hit(gateway, call):
    miss = call(stream=True)
    events = list(miss.parse())
    hit = call(stream=True)
    assert (miss.headers["x-cache"], hit.headers["x-cache"]) == ("MISS", "HIT (exact)")
    assert len(events) > 2
    assert list(hit.parse()) == events


def test_the_rest_of_an_sdk_passes_through(gateway):
    assert [model.id for model in openai.OpenAI().models.list()] == ["tiny"]
    assert anthropic.Anthropic().messages.count_tokens(model="tiny", messages=QUESTION).input_tokens > 0
    assert openai.OpenAI().completions.create(model="tiny", prompt="Roses are", max_tokens=4).choices[0].text


def test_a_refusal_is_each_sdks_own_error(gateway):
    with pytest.raises(openai.BadRequestError, match="`messages` must be an array"):
        openai.OpenAI().chat.completions.create(model="tiny", messages=QUESTION, extra_body={"messages": 1})
    with pytest.raises(anthropic.BadRequestError, match="user path"):
        messages(extra_headers={"X-User-Path": "/a/.."})


@pytest.mark.parametrize("kind", [ChatOpenAI, ChatAnthropic])
def test_langchain_gets_hits(gateway, kind):
    model = kind(model="tiny", max_tokens=8)
    for _ in range(2):
        assert model.invoke("Name a colour.").text
        assert "".join(chunk.text for chunk in model.stream("Name a colour."))
    assert hits(gateway) == 2


def test_langchain_embeddings_get_hits(gateway):
    model = OpenAIEmbeddings(model="tiny", check_embedding_ctx_length=False)
    assert model.embed_query("red") == model.embed_query("red")
    assert hits(gateway) == 1


def hits(gateway):
    with urllib.request.urlopen(f"{gateway.ops_url}/admin/cache/overview") as response:
        return json.load(response)["summary"]["exact_hits"]
