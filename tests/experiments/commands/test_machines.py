"""basar as it is started: from shells, flag files and Slurm, on any stream and file system."""

import errno
import fcntl
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import conftest
from basar_experiments import cli
from basar_experiments.commands.arguments import expanded
from basar_experiments.messages import terminal
from basar_experiments.runs.locks import require_flock
from conftest import ROOT

SBATCH = ROOT / "examples/sweep.sbatch"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--out=~/x --data=~", "--out=/home/u/x --data=/home/u"),
        ("--out ~/x ~/run", "--out /home/u/x /home/u/run"),
        ("--victim=torch:~/m.py:load", "--victim=torch:/home/u/m.py:load"),
        ("--surrogate=msg3d:~/a.pt,~/b.pt", "--surrogate=msg3d:/home/u/a.pt,/home/u/b.pt"),
        ("--attack=~/mine.py:Mine", "--attack=/home/u/mine.py:Mine"),
        ("--out=a/~/b --data=./~ --labels=~no.such.user --limits=a~", None),
        ("--clips=~/a --target ~ --noproject", None),
    ],
)
def test_a_tilde_is_the_home_folder_where_a_path_begins(monkeypatch, tmp_path, typed, meant):
    monkeypatch.setenv("HOME", "/home/u")
    (tmp_path / "flags").write_text(typed.replace(" ", "\n"))
    for arguments in (typed.split(), [f"--flagfile={tmp_path}/flags"]):
        assert expanded(arguments) == (meant or typed).split()


def test_a_flag_file_as_notepad_saves_it(basar, files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(files.folder))
    monkeypatch.chdir(tmp_path)
    lines = "--data=~/toy.npz", "", "  # Δ", "--attack=gmw ", "--flagfile=more", "--flagfile=flags"
    Path("flags").write_text("\r\n".join(lines), "utf-8-sig")
    Path("more").write_text("--victim=host:~/victims.py:linear\n--queries=60", "utf-8-sig")
    command = "sweep", "--flagfile", "flags", "--out=s", "--dry_run"
    said = basar(*command)
    assert "toy_linear_gmw" in said
    assert "at most 720 queries" in said
    Path("more").write_text("--queries=60", "utf-16")
    basar(*command, error=["more", "UTF-16", "save it as UTF-8"])


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_stream_without_greek_ends_nothing(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    assert cli.main(["attack", "--help"]) == 0
    terminal.table(["Δa"], [["走"]])
    terminal.say("Report")
    for text in (rb"\u0394a", rb"\u8d70", b"Report"):
        assert text in stream.buffer.getvalue()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EACCES])
def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch, code):
    def flock(file, operation):
        raise OSError(code, os.strerror(code))

    require_flock(tmp_path)
    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(ValueError, match=f"{tmp_path} is on a file system without flock"):
        require_flock(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sent", "ending", "status", "afterwards"),
    [
        (None, 0, 0, []),
        (None, 1, 1, []),
        (signal.SIGUSR1, 143, 0, ["saved", "scontrol requeue 70_3"]),
        (signal.SIGUSR1, 0, 0, ["saved"]),
        (signal.SIGTERM, 143, 143, ["saved"]),
    ],
    ids=["done", "failed", "time limit", "done at the limit", "cancelled"],
)
def test_a_slurm_job_is_requeued_at_its_time_limit_once_it_has_saved(
    tmp_path, sent, ending, status, afterwards
):
    assert "#SBATCH --signal=B:USR1@" in SBATCH.read_text()
    assert "#SBATCH --requeue" in SBATCH.read_text()
    programs = {
        "scontrol": 'echo scontrol "$@"',
        "basar": f"trap 'sleep 0.1; echo saved; exit {ending}' TERM; sleep 0.05; echo \"$@\"\n"
        f"for _ in $(seq {200 if sent else 0}); do sleep 0.05; done; exit {ending}",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "3"}
    with subprocess.Popen(
        ["bash", SBATCH, "--out=s"],
        env=slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        assert job.stdout.readline() == "sweep --out=s --shard=3/16\n"
        if sent:
            job.send_signal(sent)
        assert job.stdout.read().splitlines() == afterwards
    assert job.returncode == status


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_absent_reference_data_fails_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(conftest, "SHARED", tmp_path / "absent")
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        conftest.shared.__wrapped__()
    assert raised.type is outcome.Exception
