"""Ways to make a real daemon's machine fail."""

import textwrap

# While the file `fsync fails` is in the home, no session's file can be flushed.
FAILING_FSYNC = """
import errno, os
real_fsync = os.fsync
def fsync(descriptor):
    is_session = os.readlink(f"/proc/self/fd/{descriptor}").endswith(".jsonl")
    if is_session and os.path.exists(os.environ["CRABTALK_HOME"] + "/fsync fails"):
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    real_fsync(descriptor)
os.fsync = fsync
"""


def start_with(rig, folder, code):
    """Start a daemon that runs `code` before anything else."""
    (folder / "sitecustomize.py").write_text(textwrap.dedent(code))
    done = rig.cli("--start", env={"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 0, done.stderr


def clock_ahead(days):
    return f"import time\nreal = time.time\ntime.time = lambda: real() + {days} * 86_400"


def damage(path, start):
    """Overwrite a file with junk from an offset on."""
    sound = path.read_bytes()
    assert len(sound) > start
    path.write_bytes(sound[:start] + b"\xa5" * (len(sound) - start))


def forget_expected_tracebacks(rig):
    """The rig fails a test whose daemon logged one."""
    rig.cli("--stop")
    assert "Traceback" in rig.home.log.read_text()
    rig.home.log.unlink()
