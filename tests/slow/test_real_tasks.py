"""Completions and reranking on a real llama.cpp server and a real Ollama."""

import openai
import pytest

from tests.support.llama_cpp import llama_cpp, llama_cpp_filling, llama_cpp_reranker
from tests.support.ollama import real_ollama

__all__ = ["llama_cpp", "llama_cpp_filling", "llama_cpp_reranker", "real_ollama"]

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

COUNTING = {"prompt": "1, 2, 3, 4, 5,", "max_tokens": 6, "temperature": 0}


async def check_completions(gateway, model):
    create = gateway.openai.completions.create
    whole = await create(model=model, **COUNTING)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (" 6, 7,", "length")

    stream = await create(
        model=model, stream=True, stream_options={"include_usage": True}, **COUNTING
    )
    chunks = [chunk async for chunk in stream]
    assert len(chunks) > 3
    assert "".join(choice.text for chunk in chunks for choice in chunk.choices) == " 6, 7,"
    counted = [call["output_tokens"] for call in gateway.events_of("agent.llm.end")]
    assert counted == [whole.usage.completion_tokens, chunks[-1].usage.completion_tokens] == [6, 6]
    assert (await create(model=model, stop="7", **COUNTING)).choices[0].text == " 6, "


async def test_completions_on_llama_cpp(start, llama_cpp):
    gateway = await start({"providers": {"llama": {"base_url": llama_cpp, "local": True}}})
    await check_completions(gateway, "llama/smol")
    body = {"model": "llama/smol", "suffix": " 8", **COUNTING}
    response = await gateway.http.post("/v1/completions", json=body)
    assert response.json()["choices"][0]["text"] == " 6, 7,"
    assert response.headers["x-agentpier-dropped-params"] == "suffix"
    body = {"model": "llama/smol", "query": "a", "documents": ["a"]}
    refused = (await gateway.http.post("/v1/rerank", json=body)).json()["error"]
    assert refused["code"] == "unsupported_feature" and "--reranking" in refused["message"]
    assert not gateway.events_of("agent.llm.retry")


async def test_llama_cpp_reads_the_suffix(start, llama_cpp_filling):
    gateway = await start({"providers": {"llama": {"base_url": llama_cpp_filling, "local": True}}})
    create, asked = gateway.openai.completions.create, {"model": "llama/smol", **COUNTING}
    short = await create(suffix=" end", **asked)
    long = await create(suffix=" end" * 21, **asked)
    assert long.usage.prompt_tokens == short.usage.prompt_tokens + 20
    chunks = [chunk async for chunk in await create(suffix=" end" * 21, stream=True, **asked)]
    assert "".join(chunk.choices[0].text for chunk in chunks) == long.choices[0].text != ""
    assert chunks[-1].choices[0].finish_reason == long.choices[0].finish_reason


async def test_completions_on_ollama(start, real_ollama):
    gateway = await start(env={"OLLAMA_HOST": real_ollama.url})
    await check_completions(gateway, real_ollama.model)
    with pytest.raises(openai.BadRequestError, match="cannot fill a gap"):
        await gateway.openai.completions.create(model=real_ollama.model, suffix=" 8", **COUNTING)
    body = {"model": real_ollama.model, "query": "a", "documents": ["a"]}
    assert "no route for rerank" in (await gateway.http.post("/v1/rerank", json=body)).text


async def test_rerank_on_llama_cpp(start, llama_cpp_reranker):
    providers = {"llama": {"base_url": llama_cpp_reranker}}
    gateway = await start({"providers": providers, "prices": {"minilm": {"input": 1}}})
    documents = [
        "Bananas are rich in potassium.",
        "Berlin is well known for its museums.",
        "Berlin has a population of 3,520,031 registered inhabitants.",
    ]
    body = {"model": "llama/minilm", "query": "How many people live in Berlin?", "top_n": 2}
    body |= {"documents": [{"text": text} for text in documents], "return_documents": True}
    answer = (await gateway.http.post("/v1/rerank", json=body)).json()
    assert [result["document"]["text"] for result in answer["results"]] == documents[:0:-1]
    [call] = gateway.events_of("agent.llm.end")
    assert (
        call["cost_usd"] == pytest.approx(answer["usage"]["total_tokens"] / 1e6)
        and call["cost_usd"]
    )
