"""What an operator does to a running server, and the paths that Valkey changes."""

from dataclasses import replace
from functools import cache, partial

from benchmarks.gateways import KEY, MODELS
from benchmarks.load import once, repeat
from benchmarks.wide import agents
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.wide.traffic import post
from benchmarks.work import SMALL, Client, Json

_USERS = 100


def profiles(count: int) -> Json:
    """A config with that many profiles, and a key for each."""
    profile = {"model": MODELS["openai"], "fallbacks": [MODELS["anthropic"]], "system_prompt": "Hi"}
    return {
        "profiles": {f"team-{n}": profile for n in range(count)},
        "keys": {f"team-{n}": {"key": f"{KEY}-{n}", "models": [f"team-{n}"]} for n in range(count)},
    }


@cache
def _with_profiles(stage: Stage, count: int) -> Client:
    return stage.start(profiles(count))


@cache
def _with_runs(stage: Stage, count: int) -> Client:
    client = stage.start()
    for number in range(_USERS):
        repeat(client.plain(SMALL, user=f"user-{number}"), count // _USERS - 1)
    return client


def get(client: Client, path: str, expect: str) -> Job:
    return Job(partial(once, client.get(path, lambda answer: expect.encode() in answer)), client)


def _rebuild(client: Client) -> Job:
    return post(client, "/runtime/rebuild", {}, lambda answer: b'"ready"' in answer)


def requests(stage: Stage, size: int) -> Job:
    call = stage.shared.plain(SMALL)
    return Job(partial(repeat, call, size), stage.shared)


def query(path: str, expect: str, stage: Stage, size: int) -> Job:
    return get(_with_runs(stage, size), path, expect)


def listing(path: str, stage: Stage, size: int) -> Job:
    return get(_with_profiles(stage, size), path, f"team-{size - 1}")


def deployments(stage: Stage, size: int) -> Job:
    client = stage.start(
        {"profiles": {"pool": {"models": [f"openai/gpt-{n}" for n in range(size)]}}}
    )
    return Job(partial(repeat, replace(client, model="pool").plain(SMALL), 50), client)


def _in_valkey(case: Case) -> Case:
    return replace(
        case,
        title=f"{case.title}, in Valkey",
        prepare=lambda stage, size: case.prepare(stage.valkey, size),
    )


_REQUESTS = Case("Small requests, one after another", 50, "requests", requests)
_QUERIES = [
    Case(f"GET {path}", 1000, "runs", partial(query, path, expect))
    for path, expect in {
        "/runs?limit=1000": "run_",
        "/runs?model=gpt-4o&outcome=error": "[]",
        "/usage?group_by=user": "user-0",
    }.items()
]
CASES = {
    "baseline": [_REQUESTS],
    "rebuilds": [
        Case("Rebuild", 100, "profiles", lambda stage, n: _rebuild(_with_profiles(stage, n))),
        Case("Rebuild", 500, "tools", lambda stage, n: _rebuild(agents.with_tools(stage, n))),
        *(
            Case(f"GET {path}", 100, "profiles", partial(listing, path))
            for path in ("/v1/models", "/runtime")
        ),
    ],
    "deployments": [Case("50 requests to a profile with `models`", 10, "models", deployments)],
    "queries": _QUERIES,
    "valkey": [_in_valkey(case) for case in (_REQUESTS, agents.LOOP, *agents.CHAINS, *_QUERIES)],
}
