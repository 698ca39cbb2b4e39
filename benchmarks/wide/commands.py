"""Each command, from its start to its exit."""

import json
import subprocess
from functools import partial
from itertools import count

from benchmarks.gateways import AGENTPIER, MODELS
from benchmarks.processes import GATEWAY_CORE, BenchmarkError, Process, pinned
from benchmarks.script import WORD, Script
from benchmarks.wide.operations import profiles
from benchmarks.wide.stage import Case, Job, Stage
from benchmarks.work import SMALL, Client

_SECONDS = 60
_LITELLM_MODEL = """\
  - model_name: team-{number}
    litellm_params:
      model: openai/gpt-4o
      api_base: http://127.0.0.1:1/{number}/v1
      api_key: os.environ/OPENAI_API_KEY
"""


def _run(home: Process, *arguments: str, expect: str) -> None:
    done = subprocess.run(
        pinned([AGENTPIER, *arguments], GATEWAY_CORE),
        cwd=home.directory,
        env=home.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_SECONDS,
    )
    if done.returncode or expect not in done.stdout + done.stderr:
        raise BenchmarkError(f"Exit {done.returncode}: {(done.stdout + done.stderr)[-300:]!r}")


def with_profiles(line: str, expect: str, stage: Stage, size: int) -> Job:
    return Job(partial(_run, stage.install(profiles(size)), *line.split(), expect=expect))


def with_variables(line: str, expect: str, stage: Stage, size: int) -> Job:
    home = stage.install(files={".env": "".join(f"NAME_{n}=value\n" for n in range(size))})
    return Job(partial(_run, home, *line.split(), expect=expect))


def init(stage: Stage, size: int) -> Job:
    home, numbers = stage.install(), count()
    return Job(lambda: _run(home, "init", f"new-{next(numbers)}.yaml", expect="new-"))


def serve(stage: Stage, size: int) -> Job:
    def start_and_stop() -> None:
        with stage.install(profiles(size)) as process:
            Client(process.port, {}).plain(SMALL)

    return Job(start_and_stop)


def run(stage: Stage, size: int) -> Job:
    arguments = ("run", "--model", MODELS["openai"], str(Script(chunks=size)))
    return Job(partial(_run, stage.install(), *arguments, expect=WORD))


def evaluate(stage: Stage, size: int) -> Job:
    cases = [{"prompt": f"Case {n}", "expect": {"not_contains": "ebb"}} for n in range(size)]
    suite = json.dumps({"models": [MODELS["openai"]], "cases": cases}, indent=1)
    home = stage.install(files={"cases.yaml": suite})
    return Job(partial(_run, home, "eval", "cases.yaml", expect=f"{size}/{size}"))


def import_config(stage: Stage, size: int) -> Job:
    models = "".join(_LITELLM_MODEL.format(number=n) for n in range(size))
    home, numbers = stage.install(files={"litellm.yaml": f"model_list:\n{models}"}), count()
    arguments = ("import", "litellm.yaml", "--output")
    return Job(lambda: _run(home, *arguments, f"new-{next(numbers)}.yaml", expect="new-"))


CASES = {
    "import": [Case("agentpier import", 100, "models", import_config)],
    "commands": [
        Case("agentpier --help", 0, "", partial(with_profiles, "--help", "serve")),
        Case("agentpier init", 0, "", init),
        Case("agentpier serve, one answer and a stop", 100, "profiles", serve),
        Case("agentpier run", 2000, "chunks", run),
        Case("agentpier eval", 50, "cases", evaluate),
        Case("agentpier resolve", 100, "profiles", partial(with_profiles, "resolve team-0", "gpt")),
        Case("agentpier doctor", 100, "profiles", partial(with_profiles, "doctor", "openai")),
        Case("agentpier config", 100, "variables", partial(with_variables, "config", "AP_PORT")),
        Case(
            "agentpier config set",
            100,
            "variables",
            partial(with_variables, "config set AP_TIER haiku", "AP_TIER"),
        ),
    ],
}
