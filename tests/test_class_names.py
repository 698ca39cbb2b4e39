"""A search for a class's name finds that class, and no unrelated one."""

import re
from collections import defaultdict
from pathlib import Path

import agentpier


def test_no_two_public_classes_share_a_name():
    package = Path(agentpier.__file__).parent
    homes = defaultdict(list)
    for path in package.rglob("*.py"):
        for name in re.findall(r"^class ([A-Z]\w*)", path.read_text("utf-8"), re.MULTILINE):
            homes[name].append(str(path.relative_to(package)))
    assert homes["Run"] == ["core/run.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
