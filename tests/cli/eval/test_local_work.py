import subprocess
import sys

EXITS_DURING_WORK = """
import threading
from omni_ray.cli.eval import local_work

started = threading.Event()

def work():
    with local_work.local_work():
        started.set()
        local_work._is_exiting.wait()
        print("finished", flush=True)

threading.Thread(target=work, daemon=True).start()
started.wait()
"""


def test_exit_waits_for_the_work_in_hand():
    assert subprocess.check_output([sys.executable, "-c", EXITS_DURING_WORK]) == b"finished\n"
