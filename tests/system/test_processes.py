import os
import select
import sys

import pytest

from builddoctor.system import processes

# The grandchild holds the pipe open for as long as it lives.
PARENT = """
import subprocess, sys, time
pipe = open(sys.argv[1], "w")
subprocess.Popen(["sleep", "600"], stdout=pipe)
time.sleep({seconds})
"""


@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe")
@pytest.mark.parametrize(("seconds", "status"), [(0, 0), (600, None)], ids=["ends", "times out"])
def test_a_programs_children_end_with_it(tmp_path, seconds, status):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    command = [sys.executable, "-c", PARENT.format(seconds=seconds), str(tmp_path / "pipe")]
    assert processes.run(command, 60 if status == 0 else 3, os.environ).status == status
    assert select.select([pipe], [], [], 60)[0]
    assert os.read(pipe, 1) == b""
    os.close(pipe)


def test_output_that_is_not_utf_8_is_still_text():
    command = [sys.executable, "-c", r"import os; os.write(2, b'first\r\nlast \xff\r\n'); exit(4)"]
    done = processes.run(command, 60, os.environ)
    assert (done.status, done.last_line) == (4, "last \ufffd")
