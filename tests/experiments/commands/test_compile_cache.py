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
print(sum(int(jax.jit(lambda x: x * n)(2)) for n in range({first}, {last})), sum(hits))
"""


def run(home, limit=2**20, last=4, first=2):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(limit=limit, first=first, last=last)],
        env=environment | {"XDG_CACHE_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return tuple(map(int, done.stdout.split()))


def sizes(folder):
    return [file.stat().st_size for file in folder.iterdir()]


def test_it_is_used_again_and_stays_within_its_size(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == [(10, 0), (10, 2)]
    folder = tmp_path / "basar/compiled"
    assert folder.stat().st_mode & 0o777 == 0o700
    size = max(sizes(folder))
    assert run(tmp_path, 4 * size, 12) == (130, 2)
    assert size < sum(n for n in sizes(folder) if n > 8) <= 4 * size  # the small files are dates


def test_a_damaged_entry_is_replaced(tmp_path):
    run(tmp_path)
    for file in (tmp_path / "basar/compiled").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert [run(tmp_path), run(tmp_path)] == [(10, 0), (10, 2)]


def test_an_entry_that_a_killed_process_left_undated_stops_no_later_ones(tmp_path):
    run(tmp_path)
    dates = [file for file in (tmp_path / "basar/compiled").iterdir() if file.stat().st_size == 8]
    dates[0].unlink()
    run(tmp_path, first=4, last=8)
    assert run(tmp_path, first=5, last=8) == (36, 3)


def test_a_folder_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") == (10, 0)
    (tmp_path / "basar/compiled/.lockfile").mkdir(parents=True)  # permissions do not bind root
    assert run(tmp_path) == (10, 0)
