"""What the runners rely on, and a scripted provider cannot bring about."""

import subprocess

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk._internal.message_parser import parse_message

from agentpier.runners.claude.login import bundled_executable
from agentpier.runners.claude.translation import failure_of, notice_of


def test_the_sdk_and_claude_code_are_the_pair_that_was_tested(tmp_path):
    """Flags, variables, hooks and the transcript are undocumented: rerun this folder to move on."""
    command = [bundled_executable(), "--version"]
    version = subprocess.check_output(command, env={"HOME": str(tmp_path)}, text=True)
    assert (sdk.__version__, version.split()[0]) == ("0.2.205", "2.1.358")


@pytest.mark.parametrize(
    ("subtype", "is_error", "outcome"),
    [
        ("success", False, None),
        ("success", True, (502, "upstream_error")),
        ("error_max_turns", True, (422, "max_turns_exceeded")),
        ("error_max_budget_usd", True, (422, "token_budget_exceeded")),
        ("error_during_execution", True, (502, "claude_code_failed")),
    ],
)
def test_each_kind_of_result_has_its_outcome(subtype, is_error, outcome):
    failure = failure_of(sdk.ResultMessage(subtype, 1, 1, is_error, 1, "session"))
    assert (failure and (failure.status, failure.code)) == outcome


def test_compaction_and_rate_limits_are_native_events():
    def notice(**message):
        event = notice_of(parse_message({"uuid": "u", "session_id": "s", **message}))
        return event and (event.name, event.payload)

    compacted = {"compact_metadata": {"trigger": "auto", "pre_tokens": 9}}
    limit = {"status": "allowed_warning", "utilization": 0.9}
    kind = "compact_boundary"
    assert notice(type="system", subtype=kind, **compacted) == (kind, compacted)
    assert notice(type="rate_limit_event", rate_limit_info=limit) == ("rate_limit", limit)
    assert notice(type="system", subtype="init", cwd="/somewhere") is None
