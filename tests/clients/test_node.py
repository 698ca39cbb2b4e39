"""OpenAI's npm package and Vercel's AI SDK. `node/converse.js` holds their side."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.outside import clean_environment, missing, program

HERE = Path(__file__).parent / "node"


@pytest.mark.parametrize(
    "client", ["openaiChat", "openaiResponses", "vercelChat", "vercelResponses", "vercelUnstored"]
)
async def test_a_node_client(scene, tmp_path, client):
    if not (HERE / "node_modules").is_dir():
        missing("the npm packages are not installed: run `make test-clients`")
    process = await asyncio.create_subprocess_exec(
        *(program("node"), HERE / "converse.js", client, scene.base_url, scene.model),
        *scene.questions,
        env=clean_environment(tmp_path),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), 60)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    # With nothing stored, Vercel's SDK drops plain reasoning. The gateway restores what is needed.
    complaints = [line for line in errors.decode().splitlines() if "store is false" not in line]
    assert (process.returncode, complaints) == (0, [])
    scene.check([scene.Report(**fields) for fields in json.loads(output)])
