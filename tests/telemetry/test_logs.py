import io
import json
import logging
import threading
import time

import pytest

from agentpier.telemetry.logs import MAX_WAITING, Log
from tests.support.gateway import openai_env
from tests.support.process import serving
from tests.support.state import finished_run
from tests.support.upstream import KEY, Failure, Reply

CLIENT_KEY = "made-up-client-key-0123456789"
HOSTILE = "x\n12:00:00 run_forged success\r\x1b[2J\u2028 key=root"


async def log_of_three_runs(tmp_path, upstream, **env):
    """A success, a provider that echoes what it must not, and a hostile model name."""
    upstream.script(Reply("secret answer"), Failure(400, f"secret prompt {KEY}"))
    env = {**openai_env(upstream), "AP_API_KEY": CLIENT_KEY, **env}
    async with serving(tmp_path / "gateway", env=env) as gateway:
        answers = [await gateway.post(m, "secret prompt") for m in ("gpt-4o", "gpt-4o", HOSTILE)]
        gateway.process.terminate()
        await gateway.exited()
    assert not any(secret in gateway.log for secret in ("secret", KEY, CLIENT_KEY))
    return gateway.log.splitlines(), [answer.headers["x-agentpier-run-id"] for answer in answers]


def notice(message):
    return logging.makeLogRecord({"msg": message, "levelname": "WARNING"})


async def test_a_run_is_one_readable_line(tmp_path, upstream):
    (_, good, failed, hostile), ids = await log_of_three_runs(
        tmp_path, upstream, AP_LOG_LEVEL="debug"
    )
    assert f"{ids[0]} success gpt-4o -> openai/gpt-4o (env-openai) key=admin " in good
    assert good.endswith("tokens=10+5 $0.000075")
    assert f"{ids[1]} error gpt-4o" in failed
    assert f"{ids[2]} error 'x\\n12:00:00 run_forged" in hostile
    assert hostile.isprintable()


async def test_every_json_line_has_a_time_a_level_and_a_message(tmp_path, upstream):
    lines, ids = await log_of_three_runs(tmp_path, upstream, AP_LOG_FORMAT="json")
    entries = [json.loads(line) for line in lines]
    assert [entry.get("id") for entry in entries] == [None, *ids]
    for entry in entries:
        assert entry["time"] == pytest.approx(time.time(), abs=120)
        assert (entry["level"], bool(entry["message"])) == ("info", True)
    assert (entries[1]["input_tokens"], entries[3]["error_code"]) == (10, "provider_not_configured")
    assert entries[3]["model"] == HOSTILE


async def test_a_higher_level_leaves_runs_out(tmp_path, upstream):
    lines, _ = await log_of_three_runs(tmp_path, upstream, AP_LOG_LEVEL="warning")
    assert lines == []


@pytest.mark.parametrize("as_json", [False, True])
def test_a_notice_cannot_forge_or_lose_a_line(as_json):
    log = Log(as_json=as_json, stream=(stream := io.StringIO()))
    log.emit(notice("bad name \udc80\n12:00:00 run_forged \x1b[2J"))
    log.emit(notice("next"))
    log.flush()
    lines = stream.getvalue().splitlines()
    assert len([line for line in lines if not line.startswith(" ")]) == 2
    assert all(line.isprintable() for line in lines)


def test_a_blocked_pipe_blocks_nobody_and_the_loss_is_reported():
    is_writing, is_read = threading.Event(), threading.Event()

    class Pipe(io.StringIO):
        def write(self, text):
            is_writing.set()
            is_read.wait(60)
            return super().write(text)

    log, record = Log(stream=(pipe := Pipe())), notice("line")
    log.emit(record)
    assert is_writing.wait(20)
    for _ in range(MAX_WAITING + 7):
        log.emit(record)
    is_read.set()
    log.flush()
    *lines, last = pipe.getvalue().splitlines()
    assert len(lines) == MAX_WAITING + 1
    assert "7 lines were dropped" in last


@pytest.mark.parametrize("as_json", [False, True])
def test_a_name_with_half_a_character_costs_no_line(as_json):
    log = Log(as_json=as_json, stream=(stream := io.StringIO()))
    for run in (runs := [finished_run(model="half \ud83d"), finished_run()]):
        log.add_run(run)
    log.flush()
    lines = stream.getvalue().splitlines()
    assert all(run.id in line for run, line in zip(runs, lines, strict=True))
