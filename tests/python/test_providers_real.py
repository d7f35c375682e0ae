"""The Anthropic translation against a real server: llama.cpp, which speaks both APIs."""

import pytest
from stand_ins.gateway import client, manifest

QUESTION = [
    {"role": "system", "content": "Answer in a few words."},
    {"role": "user", "content": "What is the capital of France?"},
]
GREEDY = {"messages": QUESTION, "max_tokens": 8, "temperature": 0}


@pytest.fixture
def chat(serve, tiny_llm):
    return client(serve(manifest(tiny_llm, claude="tiny", main="tiny")).url).chat.completions


def test_a_translated_answer_is_the_native_one(chat):
    native, translated = chat.create(model="main", **GREEDY), chat.create(model="claude", **GREEDY)
    assert translated.choices[0].message.content == native.choices[0].message.content != ""
    assert translated.choices[0].finish_reason == native.choices[0].finish_reason
    assert translated.usage.prompt_tokens == native.usage.prompt_tokens
    assert translated.usage.completion_tokens == native.usage.completion_tokens
    # The server kept the first call's prompt, and says so in Anthropic's terms.
    assert translated.usage.prompt_tokens_details.cached_tokens > 0


def test_a_translated_stream_is_the_whole_answer_and_is_replayed(chat):
    whole = chat.create(model="claude", **GREEDY).choices[0]
    for outcome in ["MISS", "HIT (exact)"]:
        answer = chat.with_raw_response.create(model="claude", stream=True, **GREEDY)
        choices = [chunk.choices[0] for chunk in answer.parse()]
        assert "".join(choice.delta.content or "" for choice in choices) == whole.message.content
        assert (choices[-1].finish_reason, answer.headers["x-cache"]) == (whole.finish_reason, outcome)


def test_tools_and_their_results_make_the_same_prompt(chat):
    parameters = {"type": "object", "properties": {"of": {"type": "string"}}}
    tools = [
        {"type": "function", "function": {"name": "capital", "description": "", "parameters": parameters}}
    ]
    call = {"id": "c1", "type": "function", "function": {"name": "capital", "arguments": '{"of":"France"}'}}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Paris"},
    ]
    request = {**GREEDY, "messages": messages, "tools": tools}
    native, translated = chat.create(model="main", **request), chat.create(model="claude", **request)
    assert translated.usage.prompt_tokens == native.usage.prompt_tokens
