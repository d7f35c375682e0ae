"""Translated answers, as the `openai` SDK reads them."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from stand_ins.gateway import MODELS, TRANSLATED
from stand_ins.gemini import SIGNATURE
from stand_ins.script import CACHE_READ, OUTPUT, UNCACHED, Answer

HELLO = [{"role": "user", "content": "Hello"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Today's", "parameters": CITY}},
    {"type": "function", "function": {"name": "time"}},
]
CALLS = [("weather", {"city": 'Zürich "HB"'}), ("time", {})]

every_provider = pytest.mark.parametrize("model", TRANSLATED)
both_forms = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def complete(sdk, model, stream, messages=HELLO, **more):
    """One completion. The SDK itself puts a stream together."""
    if not stream:
        return sdk.chat.completions.create(model=model, messages=messages, **more)
    state = ChatCompletionStreamState()
    options = {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in sdk.chat.completions.create(model=model, messages=messages, **options, **more):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


@every_provider
@both_forms
def test_text_and_usage_arrive_and_are_stored(sdk, stand_in, model, stream):
    first, second = complete(sdk, model, stream), complete(sdk, model, stream)
    choice, usage = first.choices[0], first.usage
    assert (choice.message.role, choice.message.content) == ("assistant", "Hello there ☃")
    assert (choice.finish_reason, first.model) == ("stop", MODELS[model])
    assert (usage.prompt_tokens, usage.completion_tokens) == (UNCACHED + CACHE_READ, OUTPUT)
    assert usage.prompt_tokens_details.cached_tokens == CACHE_READ
    assert usage.total_tokens == UNCACHED + CACHE_READ + OUTPUT
    assert second == first and len(stand_in.calls) == 1


@every_provider
def test_a_stream_has_no_usage_chunk_unless_it_was_asked_for(sdk, model):
    chunks = list(sdk.chat.completions.create(model=model, messages=HELLO, stream=True))
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["Hello", " there ☃", None]
    assert len({chunk.id for chunk in chunks}) == 1


def answered(message):
    """The conversation after the app has run a message's tools, last call first."""
    calls = reversed(message.tool_calls)
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.function.name} for call in calls]
    return [*HELLO, message.model_dump(), *results]


@every_provider
@both_forms
def test_parallel_tool_calls_make_a_round_trip(sdk, stand_in, model, stream):
    stand_in.script = [Answer(texts=("Let me see.",), calls=CALLS)]
    choice = complete(sdk, model, stream, tools=TOOLS).choices[0]
    functions = [call.function for call in choice.message.tool_calls]
    assert [(function.name, json.loads(function.arguments)) for function in functions] == CALLS
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Let me see.")

    final = complete(sdk, model, stream, answered(choice.message), tools=TOOLS)
    assert final.choices[0].finish_reason == "stop"
    assert json.dumps(CALLS[0][1]) in json.dumps(stand_in.calls[1].json)


@both_forms
def test_a_thought_signature_returns_to_gemini_and_to_nobody_else(sdk, stand_in, stream):
    stand_in.script = [Answer(texts=(), calls=CALLS)]
    history = answered(complete(sdk, "gemini", stream, tools=TOOLS).choices[0].message)
    # Many apps rebuild the message from the fields that they know.
    calls = [{name: call[name] for name in ("id", "type")} for call in history[1]["tool_calls"]]
    for call, (name, arguments) in zip(calls, CALLS, strict=True):
        call["function"] = {"name": name, "arguments": json.dumps(arguments)}
    history[1] = {"role": "assistant", "tool_calls": calls}

    complete(sdk, "gemini", stream, history, tools=TOOLS)
    parts = stand_in.calls[-1].json["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == [SIGNATURE, None]

    plain_id = calls[0]["id"].split("__")[0]
    for model in ["claude", "bedrock", "main"]:
        sdk.chat.completions.with_raw_response.create(model=model, messages=history, tools=TOOLS)
        assert stand_in.calls[-1].body.count(f'"{plain_id}"'.encode()) == 2, model


@both_forms
@pytest.mark.parametrize(
    ("model", "stop", "finish", "is_stored"),
    [
        ("claude", "stop_sequence", "stop", True),
        ("claude", "max_tokens", "length", True),
        ("claude", "model_context_window_exceeded", "length", False),
        ("claude", "refusal", "content_filter", False),
        ("bedrock", "max_tokens", "length", True),
        ("bedrock", "guardrail_intervened", "content_filter", False),
        ("gemini", "MAX_TOKENS", "length", True),
        ("gemini", "SAFETY", "content_filter", False),
    ],
)
def test_finish_reasons_keep_their_meaning(sdk, stand_in, model, stop, finish, is_stored, stream):
    stand_in.script = [Answer(stop=stop)]
    assert complete(sdk, model, stream, max_tokens=7).choices[0].finish_reason == finish
    complete(sdk, model, stream, max_tokens=7)
    assert len(stand_in.calls) == (1 if is_stored else 2)


@both_forms
@pytest.mark.parametrize(
    ("model", "stop"),
    [("claude", "pause_turn"), ("bedrock", "malformed_tool_use"), ("gemini", "MALFORMED_FUNCTION_CALL")],
)
def test_a_reason_that_chat_has_no_word_for_is_an_error(sdk, stand_in, model, stop, stream):
    stand_in.script = [Answer(stop=stop)]
    with pytest.raises(openai.APIError, match=stop):
        complete(sdk, model, stream)


@every_provider
def test_errors_keep_their_status_and_words(sdk, stand_in, model):
    for status, error in [
        (400, openai.BadRequestError),
        (401, openai.AuthenticationError),
        (429, openai.RateLimitError),
        (503, openai.InternalServerError),
    ]:
        for stream in (False, True):
            stand_in.script = [Answer(status=status)]
            with pytest.raises(error) as raised:
                complete(sdk, model, stream)
            assert raised.value.body["message"] == "scripted failure"


@every_provider
def test_an_error_before_any_output_is_an_http_error(sdk, stand_in, model):
    stand_in.script = [Answer(error_after={"claude": 3, "bedrock": 1, "gemini": 0}[model])]
    with pytest.raises(openai.InternalServerError, match="scripted failure"):
        complete(sdk, model, True)


@every_provider
@pytest.mark.parametrize("how", ["error_after", "cut_after"])
def test_a_stream_that_breaks_raises_after_its_text_and_is_not_stored(sdk, stand_in, model, how):
    stand_in.script = [Answer(**{how: -1})]
    seen = []
    with pytest.raises(openai.APIError):
        for chunk in sdk.chat.completions.create(model=model, messages=HELLO, stream=True):
            seen.append((chunk.choices[0].delta.content, chunk.choices[0].finish_reason))
    assert seen == [("Hello", None), (" there ☃", None)]
    list(sdk.chat.completions.create(model=model, messages=HELLO, stream=True))
    assert len(stand_in.calls) == 2
