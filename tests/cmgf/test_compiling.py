"""The kernel is compiled when it is needed, kept, and compiled again if it cannot be kept."""

import shutil
import subprocess
import sys
from pathlib import Path

import cmgf
from tests.cmgf.commands import ENVIRONMENT

PROGRAM = """
import sys
from cmgf.commands.process import announce_compiling
from cmgf.kernel.compiling import loop
announce_compiling()
for name in sys.argv[1:]:
    assert loop(name).address
"""


def announcements(environment, folder):
    """How often a new process that needs two small loops says that it is compiling."""
    command = [sys.executable, "-c", PROGRAM, "weigh_members", "expect_Normal"]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return done.stderr.count("Compiling")


def test_only_the_first_process_compiles_and_only_what_it_needs(tmp_path):
    environment = ENVIRONMENT | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert [announcements(environment, tmp_path) for _ in range(2)] == [1, 0]
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


def test_an_install_works_with_nowhere_to_write(tmp_path):
    """Files stand where each cache's folder would go, which stops even the superuser."""
    for package in ("cmgf", "refimpl"):
        source = Path(cmgf.__file__).parents[1] / package
        shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "cmgf" / "kernel" / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert announcements(ENVIRONMENT | places | {"PYTHONPATH": str(tmp_path)}, tmp_path) == 1
    assert not list(tmp_path.rglob("*.nbi"))
