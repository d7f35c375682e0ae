"""Anthropic's Messages API, held to the types of the `anthropic` SDK."""

import json
import re

from anthropic.types import Message, MessageCreateParams, RawMessageStreamEvent
from pydantic import TypeAdapter

from .script import CACHE_READ, OUTPUT, UNCACHED, Answer, Call, Json, Reply, halves
from .typed import check

EVENT: TypeAdapter[RawMessageStreamEvent] = TypeAdapter(RawMessageStreamEvent)
ERROR = {"type": "error", "error": {"type": "overloaded_error", "message": "scripted failure"}}


def check_request(call: Call) -> None:
    body = call.json
    assert call.headers["x-api-key"] and "authorization" not in call.headers
    # The SDK's types describe a later version, which dropped these two.
    assert call.headers["anthropic-version"] == "2023-06-01"
    assert 0 <= body.pop("temperature", 1) <= 1 and 0 <= body.pop("top_p", 1) <= 1
    check(body, MessageCreateParams)

    open_calls: list[str] = []
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks and all(block.get("text") != "" for block in blocks), "empty content"
        results = [block.get("tool_use_id") for block in blocks[: len(open_calls)]]
        assert set(results) == set(open_calls), "each call's result must open the next message"
        open_calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in open_calls)


def reply(call: Call, answer: Answer) -> Reply:
    check_request(call)
    if answer.status != 200:
        return Reply.json(answer.status, ERROR)
    content: list[Json] = [{"type": "text", "text": "".join(answer.texts)}] if answer.texts else []
    for index, (name, arguments) in enumerate(answer.calls):
        content.append({"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": arguments})
    message: Json = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": call.json["model"],
        "content": content,
        "stop_reason": answer.stop or ("tool_use" if answer.calls else "end_turn"),
        "usage": {"input_tokens": UNCACHED, "cache_read_input_tokens": CACHE_READ, "output_tokens": OUTPUT},
    }
    Message.model_validate(message)
    if not call.json.get("stream"):
        return Reply.json(200, message)
    events = _events(message, answer)
    for event in events:
        EVENT.validate_python(event)
    events.insert(1, {"type": "ping"})
    return Reply.stream(answer, "text/event-stream", [_frame(event) for event in events], _frame(ERROR))


def _events(message: Json, answer: Answer) -> list[Json]:
    start: Json = {
        **message,
        "content": [],
        "stop_reason": None,
        "usage": {**message["usage"], "output_tokens": 1},
    }
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in answer.texts]
        else:
            empty = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(block["input"])]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"]}
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}})
    return [*events, {"type": "message_stop"}]


def _frame(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
