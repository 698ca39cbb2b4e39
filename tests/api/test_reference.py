"""/openapi.json is complete, and true of what the gateway really answers."""

import json

import httpx
import pytest
from jsonschema import Draft202012Validator

from agentpier.api import gemini
from agentpier.api.gateway import MODEL_ROUTES
from agentpier.api.reference.entries import read_file
from agentpier.config.schema import KeyConfig
from agentpier.core.approvals import Approval
from agentpier.core.run import RunSummary
from agentpier.runs.problems import Problem
from tests.support.reference_tour import TEAM, example_request, operations_in, touring

EVENTS = "text/event-stream"
PLAIN_HEADERS = {"date", "content-type", "content-length", "transfer-encoding"}
STREAM_HEADERS = {"cache-control", "connection", "x-accel-buffering"}
OTHER_FORMS = {
    "POST /v1/chat/completions": {"body": {"stream": True}},
    "POST /v1/completions": {"body": {"stream": True}},
    "POST /v1/messages": {"body": {"stream": True}},
    "POST /v1/responses": {"body": {"stream": True}},
    "POST /v1/images/generations": {"body": {"stream": True}},
    "POST /v1beta/models/{model}:streamGenerateContent": {"alt": "sse"},
    "GET /v1/responses/{id}": {"stream": True},
    "GET /v1/models": {"anthropic-version": "2023-06-01"},
    "GET /v1/models/{id}": {"anthropic-version": "2023-06-01"},
    "GET /usage": {"format": "csv"},
}


@pytest.fixture
async def tour(start):
    async with touring(start) as tour:
        yield tour


async def spec_of(gateway):
    return (await gateway.http.get("/openapi.json")).json()


def problems(spec, schema, value):
    """A field that is not documented counts, unless its shape says that it has more."""
    shapes = spec["components"]["schemas"]
    closed = {
        name: {"additionalProperties": False, **shape} if "properties" in shape else shape
        for name, shape in shapes.items()
    }
    validator = Draft202012Validator(schema | {"components": {"schemas": closed}})
    return [f"{e.json_path}: {e.message[:300]}" for e in validator.iter_errors(value)]


def values_in(media, text):
    if media == EVENTS:
        data = [line[6:] for line in text.splitlines() if line.startswith("data: ")]
        return [json.loads(each) for each in data if each != "[DONE]"]
    return [json.loads(text) if media == "application/json" else text]


def departures(spec, documented, response, body):
    """How a response differs from its entry in `responses`."""
    media = response.headers["content-type"].partition(";")[0]
    content = documented["content"]
    schema = (content.get(media) or content[f"{media.partition('/')[0]}/*"])["schema"]
    is_streamed = "transfer-encoding" in response.headers
    known = {*documented["headers"], *PLAIN_HEADERS, *(STREAM_HEADERS if is_streamed else ())}
    values = values_in(media, body.decode(errors="replace"))
    assert values
    return [
        *(set(response.headers) - known),
        *(p for v in values for p in problems(spec, schema, v)),
    ]


async def test_every_route_has_its_right_fields_headers_and_examples(start):
    spec = await spec_of(await start())
    operations = operations_in(spec)
    by_hand = {f"POST {route.path}" for route in (*MODEL_ROUTES, *gemini.model_routes)}
    assert by_hand | {"GET /mcp/{profile}", "POST /mcp/{profile}"} <= operations.keys()
    for route, operation in operations.items():
        assert "x-right" in operation, f"Add `{route}` to api/reference/routes.yaml."
        assert operation["summary"] and "Needs: " in operation["description"], route
        for parameter in operation["parameters"]:
            assert parameter.get("description"), f"Describe `{parameter['name']}` of `{route}`."
        for media, body in operation.get("requestBody", {}).get("content", {}).items():
            assert problems(spec, body["schema"], body["example"]) == [] or "form" in media, route
        success, failure = operation["responses"].values()
        assert "headers" in success and failure["content"], route
        media, answer = next(iter(success["content"].items()))
        assert answer["example"], f"Add an answer of `{route}` to api/reference/examples.yaml."
        for value in (
            values_in(media, answer["example"]) if media == EVENTS else [answer["example"]]
        ):
            assert problems(spec, answer["schema"], value) == [], route


async def test_real_answers_have_the_documented_shapes_and_headers(tour):
    spec, found = await spec_of(tour.gateway), {}
    for route, operation in operations_in(spec).items():
        if "101" in operation["responses"] or "text/html" in str(operation["responses"]):
            continue  # One request does not show these. test_reference_beyond_json.py has them.
        for changes in [{}, *([OTHER_FORMS[route]] if route in OTHER_FORMS else [])]:
            response, body = await tour.visit(route, operation, **changes)
            documented = operation["responses"].get(str(response.status_code))
            assert documented, (route, body)
            if wrong := departures(spec, documented, response, body):
                found[route] = wrong
    assert found == {}


async def test_a_route_refuses_exactly_the_keys_that_lack_its_right(tour):
    spec = await spec_of(tour.gateway)
    async with httpx.AsyncClient(base_url=tour.gateway.url, timeout=60) as client:
        for route, operation in operations_in(spec).items():
            request, right = example_request(route, operation), operation["x-right"]
            refused = await client.request(**request)
            assert (refused.status_code == 401) == (right != "anyone"), route
            if refused.is_error:
                failure = operation["responses"]["default"]
                assert departures(spec, failure, refused, refused.content) == [], route
            request["headers"] |= TEAM
            async with client.stream(**request) as response:
                is_refused = response.status_code == 403 and b"This needs" in await response.aread()
            assert is_refused == (right in ("admin", "approver", "scraper")), route


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ("Run", set(RunSummary.__struct_fields__) - {"holder"}),
        ("Approval", Approval.__struct_fields__),
        ("Problem", Problem.__struct_fields__),
        ("KeySettings", KeyConfig.model_fields.keys() - {"key", "sha256"}),
    ],
)
def test_the_fields_that_few_answers_have_are_documented_too(shape, fields):
    assert {name.removesuffix("?") for name in read_file("shapes.yaml")[shape]} == set(fields)
