"""Eq. 6 by projected gradient, against IPOPT, the paper's solver."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import casadi
import jax
import numpy as np

from basar_kinematics import solve_angles
from benchmarks.common import seconds_per_call, table

ANGLES, LIMIT = 50, 1.0  # two swings for each of 25 joints


def main(folder: Path) -> None:
    header = "frames", "at a limit", "ours, ms", "IPOPT, ms", "ratio", "largest difference"
    table(f"One clip of {ANGLES} angles, w = 1, set-up and compiling apart", header, _rows())


def _rows() -> Iterator[tuple]:
    for frames in (60, 300):
        rng = np.random.default_rng(0)
        original = 0.9 * np.sin(np.linspace(0, 6, frames)[:, None] + rng.uniform(0, 6, ANGLES))
        target = original + rng.normal(0, 0.3, original.shape) + rng.normal(0, 0.3, ANGLES)
        ours = partial(jax.jit(solve_angles), *jax.device_put((target, original, -LIMIT, LIMIT)))

        x = casadi.SX.sym("x", frames, ANGLES)
        change = x - original
        bend = change[2:, :] - 2 * change[1:-1, :] + change[:-2, :]
        problem = {"x": casadi.vec(x), "f": casadi.sumsqr(x - target) + casadi.sumsqr(bend)}
        options = {
            "print_time": False,
            "ipopt": {"print_level": 0, "sb": "yes", "hessian_constant": "yes"},
        }
        theirs = partial(
            casadi.nlpsol("eq6", "ipopt", problem, options),
            x0=target.ravel("F"),
            lbx=-LIMIT,
            ubx=LIMIT,
        )

        answer = np.asarray(ours())
        difference = np.abs(answer - np.array(theirs()["x"]).reshape(target.shape, order="F")).max()
        fast, slow = seconds_per_call(ours), seconds_per_call(theirs)
        active = np.mean(np.abs(answer) > LIMIT - 1e-6)
        yield (
            frames,
            f"{active:.0%}",
            f"{fast * 1e3:.3f}",
            f"{slow * 1e3:.0f}",
            f"{slow / fast:.0f}×",
            f"{difference:.0e}",
        )
