"""A profile with the `files` tools, and a model that makes the calls that a test names."""

from tests.support.gateway import openai_env
from tests.support.kitchen import results
from tests.support.upstream import Call, Reply


async def start_with_files(start, upstream, files=None, extra=None, **profile):
    helper = {"model": "gpt-4o", "tools": ["files.*"], **profile}
    config = {"workspace": "work", "profiles": {"helper": helper}, **(extra or {})}
    return await start(config, openai_env(upstream), files)


async def results_of(gateway, upstream, *calls, key=None):
    upstream.script(Reply(calls=list(calls)), Reply("Done."))
    response = await gateway.post("helper", headers=key and {"authorization": f"Bearer {key}"})
    response.raise_for_status()
    return results(upstream.last)


def write(path, content="x"):
    return Call("write_file", {"path": str(path), "content": content})


def move(source, destination):
    return Call("move_file", {"source": source, "destination": destination})
