"""What each provider is sent. The stand-ins also hold every request to that provider's own types."""

import json
from dataclasses import replace

import openai
import pydantic
import pytest
from stand_ins import bedrock, claude, gemini
from stand_ins.gateway import TRANSLATED
from stand_ins.script import Answer

PNG, PDF = "iVBORw0KGgo+/w==", "JVBERi0xLjQ="
SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {"z": {"const": 12345678901234567890123}, "a": {}},
}
TOOL = {"type": "function", "function": {"name": "look", "description": "Looks", "parameters": SCHEMA}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": '{"z": 1}'}}
HELLO = [{"role": "user", "content": "Hello"}]
LONG = "The quick brown fox jumps over the lazy dog. " * 500
EPHEMERAL = {"type": "ephemeral"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


EVERYTHING = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": [text("Be kind.")]},
        {"role": "user", "content": [text("What?"), text(""), image(f"data:image/png;base64,{PNG}")]},
        {"role": "assistant", "content": "\n", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "A cat."},
        {"role": "user", "content": "Sure?"},
    ],
    "tools": [TOOL],
    "tool_choice": {"type": "function", "function": {"name": "look"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": SCHEMA}},
    "max_completion_tokens": 50,
    "temperature": 0.5,
    "stop": "END",
    "reasoning_effort": "low",
    "n": 1,
    "logprobs": False,
}


def sent(sdk, stand_in, model, **request):
    sdk.chat.completions.with_raw_response.create(model=model, **request)
    return stand_in.calls[-1].json


def test_anthropic_gets_everything(sdk, stand_in):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": [text("A cat.")]}
    use = {"type": "tool_use", "id": "call_1", "name": "look", "input": {"z": 1}}
    assert sent(sdk, stand_in, "claude", **EVERYTHING, parallel_tool_calls=False, user="u") == {
        "model": "claude-sonnet-5",
        "system": [text("Be brief."), text("Be kind.")],
        "messages": [
            {"role": "user", "content": [text("What?"), picture]},
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result, text("Sure?")]},
        ],
        "tools": [{"name": "look", "description": "Looks", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 50,
        "stop_sequences": ["END"],
        "metadata": {"user_id": "u"},
    }
    assert stand_in.calls[0].headers["x-api-key"] == "own-key"


def test_bedrock_gets_everything(sdk, stand_in):
    picture = {"image": {"format": "png", "source": {"bytes": PNG}}}
    result = {"toolResult": {"toolUseId": "call_1", "content": [{"text": "A cat."}]}}
    use = {"toolUse": {"toolUseId": "call_1", "name": "look", "input": {"z": 1}}}
    schema = {"schema": json.dumps(SCHEMA, separators=(",", ":")), "name": "out"}
    assert sent(sdk, stand_in, "bedrock", **EVERYTHING) == {
        "system": [{"text": "Be brief."}, {"text": "Be kind."}],
        "messages": [
            {"role": "user", "content": [{"text": "What?"}, picture]},
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result, {"text": "Sure?"}]},
        ],
        "toolConfig": {
            "tools": [
                {"toolSpec": {"name": "look", "description": "Looks", "inputSchema": {"json": SCHEMA}}}
            ],
            "toolChoice": {"tool": {"name": "look"}},
        },
        "outputConfig": {
            "textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}},
            "effort": "low",
        },
        "inferenceConfig": {"maxTokens": 50, "stopSequences": ["END"]},
    }
    assert stand_in.calls[0].path == "/model/us.anthropic.claude-sonnet-5-v1%3A0/converse"
    assert stand_in.calls[0].headers["authorization"] == "Bearer own-key"


def test_gemini_gets_everything(sdk, stand_in):
    call = {"functionCall": {"name": "look", "args": {"z": 1}}}
    result = {"functionResponse": {"name": "look", "response": {"output": "A cat."}}}
    function = {"name": "look", "description": "Looks", "parametersJsonSchema": SCHEMA}
    assert sent(sdk, stand_in, "gemini", **EVERYTHING, top_p=0.9, seed=7, presence_penalty=0.5) == {
        "systemInstruction": {"parts": [{"text": "Be brief."}, {"text": "Be kind."}]},
        "contents": [
            {
                "role": "user",
                "parts": [{"text": "What?"}, {"inlineData": {"mimeType": "image/png", "data": PNG}}],
            },
            {"role": "model", "parts": [{**call, "thoughtSignature": "skip_thought_signature_validator"}]},
            {"role": "user", "parts": [result]},
            {"role": "user", "parts": [{"text": "Sure?"}]},
        ],
        "tools": [{"functionDeclarations": [function]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["look"]}},
        "generationConfig": {
            "maxOutputTokens": 50,
            "temperature": 0.5,
            "topP": 0.9,
            "seed": 7,
            "presencePenalty": 0.5,
            "stopSequences": ["END"],
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
            "thinkingConfig": {"thinkingLevel": "LOW"},
        },
    }
    assert stand_in.calls[0].headers["x-goog-api-key"] == "own-key"


@pytest.mark.parametrize(
    ("model", "rules", "misspelt"),
    [("claude", claude, b"media_type"), ("bedrock", bedrock, b"toolUseId"), ("gemini", gemini, b"mimeType")],
)
def test_the_stand_ins_refuse_a_misspelt_field(sdk, stand_in, model, rules, misspelt):
    sent(sdk, stand_in, model, **EVERYTHING)
    call = stand_in.calls[0]
    with pytest.raises(Exception, match="oops"):
        rules.check_request(replace(call, body=call.body.replace(misspelt, b"oops")))


@pytest.mark.parametrize("model", TRANSLATED)
def test_structured_output_parses_into_a_class(sdk, stand_in, model):
    class Animal(pydantic.BaseModel):
        legs: int

    stand_in.script = [Answer(texts=('{"legs": 4}',))]
    tools = [openai.pydantic_function_tool(Animal)]
    completion = sdk.chat.completions.parse(model=model, messages=HELLO, response_format=Animal, tools=tools)
    assert completion.choices[0].message.parsed == Animal(legs=4)
    assert b"legs" in stand_in.calls[0].body


@pytest.mark.parametrize("model", TRANSLATED)
def test_a_schemas_description_is_carried(sdk, stand_in, model):
    format = {"type": "json_schema", "json_schema": {"name": "n", "description": "Why", "schema": SCHEMA}}
    body = sent(sdk, stand_in, model, messages=HELLO, response_format=format)
    assert '"description": "Why"' in json.dumps(body)


@pytest.mark.parametrize("model", TRANSLATED)
def test_documents_and_linked_images_are_carried(sdk, stand_in, model):
    parts = [
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}
    ]
    links = [] if model == "bedrock" else ["https://example.com/cat.JPG?size=2"]
    body = sent(sdk, stand_in, model, messages=[{"role": "user", "content": parts + [*map(image, links)]}])
    assert all(value in json.dumps(body) for value in [PDF, *links])


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


UNTRANSLATABLE = [
    (TRANSLATED, {"n": 2}, "n"),
    (TRANSLATED, {"logit_bias": {"1": 5}}, "logit_bias"),
    (TRANSLATED, {"logprobs": True}, "logprobs"),
    (TRANSLATED, {"web_search_options": {}}, "web_search_options"),
    (TRANSLATED, {"num_ctx": 8192}, "num_ctx"),
    (TRANSLATED, {"tools": [{"type": "web_search"}]}, "tools[0].type"),
    (TRANSLATED, {"messages": [{"role": "system", "content": "Alone"}]}, "messages"),
    (TRANSLATED, said({"type": "input_audio", "input_audio": {}}), "messages[0].content[0].type"),
    (TRANSLATED, said(image("data:image/bmp;base64,AA==")), "messages[0].content[0].image_url.url"),
    (["bedrock", "gemini"], said(image("https://example.com/cat")), "messages[0].content[0].image_url.url"),
]


@pytest.mark.parametrize("model", TRANSLATED)
def test_what_cannot_be_translated_is_refused_by_name(sdk, stand_in, model):
    for fields, name in (case[1:] for case in UNTRANSLATABLE if model in case[0]):
        with pytest.raises(openai.BadRequestError) as raised:
            sdk.chat.completions.create(model=model, messages=HELLO, extra_body=fields)
        assert raised.value.param == name and f"`{name}`" in raised.value.message
    assert not stand_in.calls


def test_hints_with_no_place_are_left_out_and_named(sdk, stand_in):
    messages = [{"role": "user", "content": [text("Hello", cache_control=EPHEMERAL)]}]
    answer = sdk.chat.completions.with_raw_response.create(
        model="gemini", messages=messages, prompt_cache_key="mine", user="u"
    )
    assert answer.headers["x-cachecar-ignored"] == "cache_control, prompt_cache_key, user"
    assert stand_in.calls[0].json == {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}


def test_the_callers_marks_pass_through_and_replace_the_plan(sdk, stand_in):
    mark = {**EPHEMERAL, "ttl": "1h"}
    messages = [{"role": "system", "content": [text(LONG, cache_control=mark)]}, *HELLO]
    body = sent(sdk, stand_in, "claude", messages=messages)
    assert body["system"][0]["cache_control"] == mark and "cache_control" not in body
    body = sent(sdk, stand_in, "bedrock", messages=messages)
    assert body["system"] == [{"text": LONG}, {"cachePoint": {"type": "default", "ttl": "1h"}}]
    body = sent(sdk, stand_in, "gemini", messages=HELLO, extra_body={"cached_content": "cachedContents/mine"})
    assert body["cachedContent"] == "cachedContents/mine"


def test_each_plan_fits_its_providers_types(sdk, stand_in):
    messages = [{"role": "system", "content": LONG}, *HELLO]
    assert sent(sdk, stand_in, "claude", messages=messages)["cache_control"] == EPHEMERAL
    assert "cachePoint" in sent(sdk, stand_in, "bedrock", messages=messages)["system"][1]
    for number in range(16):
        asked = [messages[0], {"role": "user", "content": f"Question {number}"}]
        stand_in.script += [
            Answer(is_cached=False),
            Answer(cache_read=len(LONG) // 4 if number else 0, cache_write=10),
        ]
        gemini = sent(sdk, stand_in, "gemini", messages=asked, tools=[TOOL])
        chat = sent(sdk, stand_in, "main", messages=asked)
    assert gemini["cachedContent"]
    assert chat["prompt_cache_options"] == {"mode": "explicit"}
    sdk.responses.with_raw_response.create(model="main", input=messages)
    assert stand_in.calls[-1].json["input"][0]["content"][0]["prompt_cache_breakpoint"] == {
        "mode": "explicit"
    }
