import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import toy
from basar_experiments import cli
from basar_experiments.runs import runner
from conftest import ROOT

BASAR = [sys.executable, "-m", "basar_experiments.cli"]
AT = toy.CALLS_BEFORE + 95  # a call in the second of three shards


def start(*arguments, **environment):
    return subprocess.Popen(
        [*BASAR, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait(process, status=0):
    said, _ = process.communicate(timeout=300)
    assert process.returncode == status, said
    return said


def rows_asked(log):
    return int(np.loadtxt(log, ndmin=2)[:, 0].sum())


@pytest.fixture(scope="module")
def unbroken(files, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert cli.main(["attack", *files.flags("fragile"), f"--out={out}"]) == 0
    record = json.loads((out / "run.json").read_text())
    return out, record["summary"]["queries"] + record["clean_queries"]


@pytest.mark.parametrize(
    ("action", "status"), [("raise", 1), ("nan", 1), ("SIGINT", 130), ("SIGTERM", 143)]
)
def test_a_stopped_run_goes_on_from_its_last_query(
    files, unbroken, tmp_path, monkeypatch, capfd, action, status
):
    command = ["attack", *files.flags("fragile"), f"--out={tmp_path}/run"]
    for name, value in {"LOG": tmp_path / "log", "AT": AT, "DO": action}.items():
        monkeypatch.setenv(name, str(value))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert cli.main(command) == status
    assert "Traceback" not in capfd.readouterr().err
    assert not (tmp_path / "run/results.npz").exists()
    monkeypatch.delenv("AT")
    assert cli.main(command) == 0
    toy.assert_same_results(unbroken[0], tmp_path / "run")
    assert rows_asked(tmp_path / "log") == unbroken[1] + 4 + toy.RECHECK + toy.WITNESSES
    assert not (tmp_path / "run/shards").exists()


def test_after_kill_9_only_the_unfinished_shard_is_done_again(
    basar, files, unbroken, tmp_path, monkeypatch
):
    command = "attack", *files.flags("fragile"), f"--out={tmp_path}/run"
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    wait(start(*command, AT=str(AT), DO="SIGKILL"), -9)
    (tmp_path / "run/shards/.half.partial").write_bytes(b"PK")
    basar(*command)
    toy.assert_same_results(unbroken[0], tmp_path / "run")
    assert 0 < rows_asked(tmp_path / "log") - unbroken[1] < 4 * 60


def test_a_long_shard_saves_its_state_and_a_full_disk_loses_nothing(
    basar, files, unbroken, tmp_path, monkeypatch
):
    command, writes = ("attack", *files.flags("fragile"), f"--out={tmp_path}/run"), iter(range(30))

    def sync_until_full(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    with monkeypatch.context() as patch:
        patch.setattr(runner, "SAVE_EVERY", 0)
        patch.setattr(os, "fsync", sync_until_full)
        basar(*command, error=["000000.state", "No space left"])
    assert not list(tmp_path.rglob("*.partial"))
    basar(*command)
    toy.assert_same_results(unbroken[0], tmp_path / "run")
    assert rows_asked(tmp_path / "log") == unbroken[1] + 4 + toy.RECHECK


def test_another_run_is_never_overwritten_and_the_difference_is_named(
    basar, files, unbroken, tmp_path
):
    out, before = f"--out={unbroken[0]}", (unbroken[0] / "results.npz").stat().st_mtime_ns
    moved = toy.write_files(tmp_path)
    basar("attack", *moved.flags("fragile"), out)
    basar("attack", *moved.flags("fragile"), out, "--queries=50", error="--queries was 60, now 50")
    basar("attack", *moved.flags("biased"), out, error=["--victim", "fragile", "biased"])
    basar("sweep", *moved.flags("fragile"), out, error="holds another run")
    basar("demo", out, error="holds another run")
    np.savez(moved.data, **moved.arrays | {"positions": toy.X + 1e-3})
    (tmp_path / "victims.py").write_text(toy.VICTIMS + "# edited")
    basar("attack", *moved.flags("fragile"), out, error=["data's motions", "victim file differs"])
    assert (unbroken[0] / "results.npz").stat().st_mtime_ns == before
    (tmp_path / "results.npz").write_text("someone else's")
    basar("attack", *files.flags(), f"--out={tmp_path}", error="holds another run")


def test_a_sweep_runs_the_product_and_a_failing_cell_stops_no_other(
    basar, files, unbroken, tmp_path
):
    flags = (
        *files.flags("raises"),
        files.flags("fragile")[1],
        "--seed=0",
        "--seed=1",
        f"--out={tmp_path}/s",
    )
    assert "4 cells, at most 2,880 queries" in basar("sweep", *flags, "--dry_run")
    assert not (tmp_path / "s").exists()
    assert cli.main(["sweep", *flags]) == 1
    finished = sorted(file.parent.name for file in tmp_path.glob("s/*/run.json"))
    assert finished == ["toy_fragile_arc_untargeted_seed0", "toy_fragile_arc_untargeted_seed1"]
    toy.assert_same_results(unbroken[0], tmp_path / "s" / finished[0])
    assert "toy_raises_arc_untargeted_seed0" in (tmp_path / "s/report.html").read_text()
    assert "at most 1,440 queries" in basar("sweep", *flags, "--dry_run")
    basar("sweep", *flags, "--limit=2", error="--limit was None, now 2")


def test_a_sweep_keeps_a_flag_that_none_of_its_first_attacks_heeded(basar, files, tmp_path):
    flags = "sweep", *files.flags(), "--limit=4", "--attack=boundary", f"--out={tmp_path}"
    basar(*flags, "--noproject", "--shard=")
    basar(*flags, "--noproject", "--attack=arc")
    basar(*flags, "--attack=arc", error="--project was False, now True")


@pytest.mark.parametrize(
    "shares", [("0/2", "1/2"), ("0/1", "0/1")], ids=["job array", "same command"]
)
def test_two_processes_on_one_folder_do_the_work_once(files, unbroken, tmp_path, shares):
    command = "sweep", *files.flags("fragile"), f"--out={tmp_path}/s"
    for process in [
        start(*command, f"--shard={share}", LOG=str(tmp_path / "log")) for share in shares
    ]:
        wait(process)
    toy.assert_same_results(unbroken[0], tmp_path / "s/toy_fragile_arc_untargeted_seed0")
    assert 0 <= rows_asked(tmp_path / "log") - unbroken[1] <= toy.RECHECK + toy.WITNESSES
    assert (tmp_path / "s/report.html").exists()


@pytest.mark.parametrize("kind", ["jax", "host"])
def test_clips_are_shared_among_all_local_devices(files, tmp_path, kind):
    # Three devices, so that each shard of four clips is filled up to six.
    (tmp_path / "check.py").write_text(
        """
import sys, jax, toy
from basar_experiments import cli
from basar_experiments.runs import runner
runner.SAVE_EVERY, save = 0, runner.save_state
def spy(file, search, times):
    print('rows', [part.data.shape[0] for part in search.best.addressable_shards])
    save(file, search, times)
    assert runner.restore_state(file, search)[0].best.sharding == search.best.sharding
runner.save_state = spy
if "host:" in sys.argv[3]:
    last, seen = jax.devices()[2], set()
    watch = lambda search: seen.update(search.best.devices())
    toy.run(toy.Recorder().victim, "boundary", queries=10, devices=[last], watch=watch)
    assert seen == {last}
sys.exit(cli.main())
"""
    )
    flags = *files.flags("exact", kind), "--attack=gmw", "--noproject", "--limit=7"
    said = subprocess.check_output(
        [sys.executable, tmp_path / "check.py", "attack", *flags, f"--out={tmp_path}/three"],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "3", "PYTHONPATH": str(ROOT / "tests")},
        text=True,
    )
    assert "rows [2, 2, 2]" in said
    assert cli.main(["attack", *files.flags("exact"), *flags[4:], f"--out={tmp_path}/one"]) == 0
    one, three = (np.load(tmp_path / name / "results.npz") for name in ("one", "three"))
    assert three["success"].all()
    np.testing.assert_array_equal(one["queries"], three["queries"])
    np.testing.assert_allclose(one["adversarial"], three["adversarial"], atol=1e-4)
