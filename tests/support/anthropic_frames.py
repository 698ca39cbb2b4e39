"""Builds Anthropic streams by hand, for what a `Reply` cannot say."""

from tests.support.fake_anthropic import event


def block(index, start, *deltas):
    frames = [event("content_block_start", index=index, content_block=start)]
    frames += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
    return b"".join([*frames, event("content_block_stop", index=index)])


def text(index, words):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": words})


def call(index, *fragments, type="tool_use", input=None):
    start = {"type": type, "id": f"toolu_{index}", "name": "look", "input": input or {}}
    return block(
        index, start, *({"type": "input_json_delta", "partial_json": f} for f in fragments)
    )


def stream(*blocks, stop="end_turn", usage=None):
    opening = event("message_start", message={"content": [], "usage": usage or {"input_tokens": 3}})
    ending = event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 5})
    return b"".join([opening, *blocks, ending, event("message_stop")])
