"""Asks a gateway in any dialect, and reads the tools that its provider got."""

import json


class Pair:
    """A gateway whose profile `it` calls one fake."""

    def __init__(self, gateway, fake):
        self.gateway = gateway
        self.fake = fake

    async def post(self, path, headers=None, **fields):
        """A successful answer: its body, or the events of its stream. Sets `dropped`."""
        body = {"model": "it", **fields}
        response = await self.gateway.http.post(f"/v1/{path}", json=body, headers=headers)
        assert response.status_code == 200, response.text
        names = response.headers.get("x-agentpier-dropped-params", "")
        self.dropped = set(filter(None, names.split(", ")))
        if not fields.get("stream"):
            return response.json()
        lines = response.text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    async def messages(self, history=(), **fields):
        turns = [{"role": "user", "content": "Hi"}, *history]
        return await self.post("messages", messages=turns, max_tokens=2000, **fields)

    async def chat(self, **fields):
        turns = [{"role": "user", "content": "Hi"}]
        return await self.post("chat/completions", messages=turns, **fields)

    async def responses(self, history=(), **fields):
        """The finished response."""
        items = [{"role": "user", "content": "Hi"}, *history]
        answer = await self.post("responses", input=items, **fields)
        return answer[-1]["response"] if fields.get("stream") else answer

    def offered(self, body=None):
        """The schema of each function in a request to the fake, by name."""
        tools = (body or self.fake.last).get("tools", ())
        entries = [e for t in tools for e in t.get("functionDeclarations", [t.get("function", t)])]
        fields = ("parameters", "input_schema", "parametersJsonSchema")
        return {entry["name"]: entry[f] for entry in entries for f in fields if f in entry}
