import os
import sys

import pytest

from warpyard.launcher.building.processes import Pool

SERVER = """
import os, sys
def serve(connection):
    while (message := connection.recv()) != "die":
        connection.send((os.getpid(), message))
    sys.exit("out of luck")
"""


@pytest.fixture
def pool(tmp_path, monkeypatch):
    folder = tmp_path / "a földer"
    folder.mkdir()
    (folder / "echo.py").write_text(SERVER)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    pool = Pool("echo:serve")
    yield pool
    pool.dismiss_all()


def test_a_child_serves_again_and_a_dead_one_is_replaced(pool):
    first, answer = pool.ask(1)
    assert (answer, pool.ask(2)) == (1, (first, 2))
    with pytest.raises(EOFError, match="status 1: out of luck"):
        pool.ask("die")
    assert pool.ask(3)[0] != first


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_process_has_children_of_its_own(pool):
    ours = pool.ask(1)[0]
    if not (forked := os.fork()):
        try:
            os._exit(int(pool.ask(2)[0] == ours))
        finally:
            os._exit(2)
    assert os.waitpid(forked, 0)[1] == 0
    assert pool.ask(3) == (ours, 3)
