"""The real `claude` and `codex` as providers. The cases are in `subscription_cases.py`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.outside import ROOT, program


@pytest.mark.outside
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_subscription_with_only_loopback_to_reach(name):
    program(name)
    isolated = [program("unshare"), "-n" if os.getuid() == 0 else "-rn", "sh", "-c"]
    if subprocess.run([*isolated, "ip link set lo up"], capture_output=True).returncode:
        pytest.skip("needs `ip`, and the right to make a network namespace")
    cases = Path(__file__).with_name("subscription_cases.py")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", cases, "-k", name]
    command = [*isolated, 'ip link set lo up && exec "$@"', "-", *tests]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:]
