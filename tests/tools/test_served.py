"""The toolsets and prompts as a model meets them, through a running gateway."""

from tests.support.gateway import openai_env
from tests.support.upstream import Call, Reply

FILES = {
    "notes.txt": "Buy tea.\n",
    "prompt.py": "def system_prompt(context): return 'From Python.'",
    "skills/tone/SKILL.md": "---\ndescription: How to write.\n---\nPlainly.",
    "tools/shop.py": (
        "import agentpier\n@agentpier.tool\n"
        "def peek(path: str, context: agentpier.ToolContext): return context.files.read(path)"
    ),
}
CONFIG = {
    "workspace": ".",
    "skills": "skills",
    "python_tools": "tools/shop.py",
    "profiles": {
        "helper": {
            "model": "gpt-4o",
            "system_prompt": ["Be brief.", {"python": "prompt.py"}],
            "tools": ["files.*", "shop.*", "skills.*"],
        }
    },
}


async def results_of(gateway, upstream, calls):
    upstream.script(Reply(calls=calls), Reply("Done."))
    assert (await gateway.chat("helper")).choices[0].message.content == "Done."
    return [m["content"] for m in upstream.requests[-1]["messages"] if m["role"] == "tool"]


async def test_a_model_sees_the_prompt_its_skills_and_only_public_files(start, upstream):
    gateway = await start(CONFIG, openai_env(upstream), FILES)
    calls = [
        Call("load_skill", {"name": "tone"}),
        Call("peek", {"path": "notes.txt"}),
        Call("peek", {"path": "agentpier.yaml"}),
        Call("list_files", {"recursive": True}),
    ]
    skill, notes, config, listing = await results_of(gateway, upstream, calls)
    assert (skill, notes) == ("Plainly.", "Buy tea.\n")
    assert "does not exist" in config
    assert listing == "notes.txt (9 bytes)\ntools/"
    prompt = upstream.requests[0]["messages"][0]["content"]
    assert prompt.startswith("Be brief.\n\nFrom Python.")
    assert "- tone: How to write." in prompt


async def test_a_model_cannot_change_what_the_gateway_runs(start, upstream):
    gateway = await start(CONFIG, openai_env(upstream), FILES)
    paths = [
        "agentpier.yaml", "config/agentpier.yaml", ".env", "prompt.py", "tools/shop.py",
        "skills/new/SKILL.md",
    ]  # fmt: skip
    calls = [Call("write_file", {"path": path, "content": "x"}) for path in paths]
    results = await results_of(gateway, upstream, calls)
    for path, result in zip(paths, results, strict=True):
        assert f"{path} cannot be written" in result
