import random
import re
import subprocess
import sys

from agentpier.core.ids import random_id
from agentpier.core.request import ADMIN, Request
from agentpier.core.run import Run

FORKING = """
import os
from agentpier.core.ids import random_id

random_id()
if child := os.fork():
    os.waitpid(child, 0)
print(random_id())
"""


def test_ids_differ_across_refills():
    ids = {random_id() for _ in range(1000)}
    assert len(ids) == 1000 and all(re.fullmatch("[0-9a-f]{16}", id) for id in ids)


def test_a_forked_process_does_not_repeat_its_parents_ids():
    ids = subprocess.check_output([sys.executable, "-c", FORKING], env={}).split()
    assert len(set(ids)) == 2


def test_a_run_leaves_a_programs_random_numbers_alone():
    before = random.getstate()
    Run(Request(messages=[]), ADMIN, print).span.child()
    assert random.getstate() == before
