import os
import signal
import threading

import pytest

from warpyard.core import forks

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def in_child(check):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(int(not check()))
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def holding(manager, until):
    """A thread that is inside `manager` until `until` returns."""
    entered = threading.Event()

    def hold():
        with manager:
            entered.set()
            until()

    (thread := threading.Thread(target=hold)).start()
    entered.wait()
    return thread


@pytest.mark.parametrize("gate", [forks.compiling, forks.working])
def test_a_fork_waits_for_another_thread_and_both_sides_go_on(gate):
    done = []

    def finish():
        threading.Event().wait(0.2)
        with forks.compiling():
            done.append(True)

    def enter():
        holding(gate(), list).join()
        return done

    holding(gate(), finish)
    assert in_child(enter) and enter()


def test_a_thread_may_fork_from_within():
    with forks.working(), forks.compiling(), (lock := forks.lock()):
        assert in_child(lambda: lock.release() is None)


def test_long_work_is_not_waited_for_and_its_locks_are_free_in_the_child(monkeypatch):
    monkeypatch.setattr(forks._python, "patience", 0.1)
    lock, forked = forks.lock(), threading.Event()
    threads = [holding(forks.working(), forked.wait), holding(lock, forked.wait)]
    try:
        assert in_child(lock.acquire)
        assert not lock.acquire(blocking=False)
    finally:
        forked.set()
    for thread in threads:
        thread.join()
