"""OpenAI's npm package and Vercel's AI SDK. The scripts in `node/` hold their side."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.fake_tasks import AUDIO, HEARD, PICTURE, SUBTITLES, FakeTasks
from tests.support.gateway import openai_env
from tests.support.outside import clean_environment, missing, program

HERE = Path(__file__).parent / "node"


async def node(home, script, *arguments):
    if not (HERE / "node_modules").is_dir():
        missing("the npm packages are not installed: run `make test-clients`")
    process = await asyncio.create_subprocess_exec(
        *(program("node"), HERE / script, *arguments),
        env=clean_environment(home),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), 120)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode, output, errors


@pytest.mark.parametrize(
    "client", ["openaiChat", "openaiResponses", "vercelChat", "vercelResponses", "vercelUnstored"]
)
async def test_a_node_client(scene, tmp_path, client):
    arguments = (client, scene.base_url, scene.model, *scene.questions)
    status, output, errors = await node(tmp_path, "converse.js", *arguments)
    # With nothing stored, Vercel's SDK drops plain reasoning. The gateway restores what is needed.
    complaints = [line for line in errors.decode().splitlines() if "store is false" not in line]
    assert (status, complaints) == (0, [])
    scene.check([scene.Report(**fields) for fields in json.loads(output)])


async def test_speech_images_and_completions(start, tmp_path):
    async with FakeTasks() as fake:
        gateway = await start(env=openai_env(fake))
        status, output, errors = await node(tmp_path, "tasks.js", f"{gateway.url}/v1")
    assert (status, errors) == (0, b"")
    assert json.loads(output) == {
        "transcript": HEARD,
        "subtitles": SUBTITLES["vtt"],
        "transcribing": ["Hello", " there.", HEARD],
        "translation": HEARD,
        "speech": len(AUDIO),
        "image": PICTURE,
        "editing": ["image_edit.completed"],
        "flagged": True,
        "completion": "a + b",
        "completing": ["a +", " b"],
    }
