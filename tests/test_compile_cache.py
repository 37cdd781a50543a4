"""What one command has compiled is kept for the next."""

import os
import subprocess
import sys

PROGRAM = """
from basar_experiments import process
process.CACHE_BYTES = {limit}
process.prepare_process()
import jax
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
print(sum(int(jax.jit(lambda x: x * n)(2)) for n in range(2, {last})), sum(hits))
"""


def run(home, limit=2**20, last=4):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(limit=limit, last=last)],
        env=environment | {"XDG_CACHE_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return tuple(map(int, done.stdout.split()))


def test_it_is_used_again_survives_damage_and_stays_within_its_size(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == [(10, 0), (10, 2)]
    folder = tmp_path / "basar/compiled"
    assert folder.stat().st_mode & 0o777 == 0o700
    first, second = folder.glob("*-cache")
    size = first.stat().st_size
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(b"")  # as a killed process leaves it
    second.with_name(second.name.replace("-cache", "-atime")).unlink()
    assert run(tmp_path, 4 * size, 12) == (130, 0)
    assert size < sum(file.stat().st_size for file in folder.glob("*-cache")) <= 4 * size


def test_a_folder_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") == (10, 0)
    (tmp_path / "basar/compiled/.lockfile").mkdir(parents=True)  # permissions do not bind root
    assert run(tmp_path) == (10, 0)
