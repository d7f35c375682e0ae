"""OpenAI's Chat Completions and Responses, held to the types of the `openai` SDK."""

import json

from openai.types.chat import ChatCompletion, ChatCompletionChunk, CompletionCreateParams
from openai.types.responses import Response, ResponseCreateParams

from .script import OUTPUT, UNCACHED, Answer, Call, Json, Reply, halves
from .typed import check

ERROR = {"error": {"message": "scripted failure", "type": "server_error"}}


def chat(call: Call, answer: Answer) -> Reply:
    body = call.json
    for message in body["messages"]:
        # Other servers' members, which OpenAI passes over.
        assert not message.pop("reasoning_details", None), "another's thinking"
        message.pop("reasoning_content", None)
    check(body, CompletionCreateParams)
    open_calls: set[str] = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            open_calls.remove(message["tool_call_id"])
        else:
            assert not open_calls, "each call's result must follow it"
            open_calls = {it["id"] for it in message.get("tool_calls") or []}
            assert all(len(id) <= 40 for id in open_calls), "an id that is too long"
    if answer.status != 200:
        return Reply.json(answer.status, ERROR)

    calls: list[Json] = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(it)}}
        for index, (name, it) in enumerate(answer.calls)
    ]
    about: Json = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    ending = {"index": 0, "finish_reason": answer.stop or ("tool_calls" if calls else "stop")}
    usage = {
        "prompt_tokens": UNCACHED + answer.cache_read,
        "completion_tokens": OUTPUT,
        "total_tokens": UNCACHED + answer.cache_read + OUTPUT,
        "prompt_tokens_details": {
            "cached_tokens": answer.cache_read,
            "cache_write_tokens": answer.cache_write,
        },
    }
    if not body.get("stream"):
        message = {"role": "assistant", "content": "".join(answer.texts), "tool_calls": calls or None}
        whole = {**about, "object": "chat.completion", "choices": [{**ending, "message": message}]}
        ChatCompletion.model_validate(whole)
        return Reply.json(200, {**whole, "usage": usage})

    deltas: list[Json] = [{"role": "assistant"}, *({"content": text} for text in answer.texts)]
    for index, (name, arguments) in enumerate(answer.calls):
        deltas.append({"tool_calls": [{**calls[index], "index": index, "function": {"name": name}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": it}}]} for it in halves(arguments)
        ]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {**ending, "delta": {}}]
    parts: list[Json] = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
    chunks = [{**about, "object": "chat.completion.chunk", **part} for part in parts]
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk)
    frames = [*map(_frame, chunks), b"data: [DONE]\n\n"]
    return Reply.stream(answer, "text/event-stream", frames, _frame(ERROR))


def responses(call: Call, answer: Answer) -> Reply:
    body = call.json
    check(body, ResponseCreateParams)
    for item in body["input"] if isinstance(body["input"], list) else []:
        assert item.get("type") != "reasoning", "another's thinking"
        assert len(item.get("call_id", "")) <= 64, "an id that is too long"
    if answer.status != 200:
        return Reply.json(answer.status, ERROR)

    text = {"type": "output_text", "text": "".join(answer.texts), "annotations": []}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    output: list[Json] = [said] if answer.texts else []
    for index, (name, arguments) in enumerate(answer.calls):
        ids = {"id": f"fc_{index}", "call_id": f"call_{index}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    usage = {
        "input_tokens": UNCACHED + answer.cache_read,
        "output_tokens": OUTPUT,
        "total_tokens": UNCACHED + answer.cache_read + OUTPUT,
        "input_tokens_details": {
            "cached_tokens": answer.cache_read,
            "cache_write_tokens": answer.cache_write,
        },
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    about = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    tools = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    whole: Json = {**about, **tools, "status": "completed", "output": output, "usage": usage}
    Response.model_validate(whole)
    if not body.get("stream"):
        return Reply.json(200, whole)

    # Each item whole, with no deltas, as the leanest servers send it.
    events: list[Json] = [{"type": "response.created", "response": {**whole, "output": [], "usage": None}}]
    for index, item in enumerate(output):
        at = {"output_index": index, "item": item}
        events += [{"type": f"response.output_item.{step}", **at} for step in ("added", "done")]
    events.append({"type": "response.completed", "response": whole})
    frames = [_frame({**event, "sequence_number": number}) for number, event in enumerate(events)]
    return Reply.stream(answer, "text/event-stream", frames, _frame(ERROR))


def _frame(event: Json) -> bytes:
    return f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
