"""Joint limits as a JSON file that a person can edit. Angles are in degrees."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from basar_kinematics.manifold import Limits, Manifold
from basar_kinematics.rig import Layout, Rig
from basar_kinematics.skeleton import Skeleton

FORMAT_VERSION = 1


def limits_text(manifold: Manifold, names: Sequence[str] | None = None) -> str:
    """The file's content: one line for each joint, and one for each bend."""
    layout, rig, limits = manifold.layout, manifold.rig, manifold.limits
    names = names or [str(joint) for joint in range(len(layout.skeleton))]
    swings = np.degrees(np.stack([limits.swing_low, limits.swing_high]).astype(float)).T
    bends = np.degrees(
        np.stack([limits.bend_low, limits.bend_high, manifold.bend_spread]).astype(float)
    ).T
    head = {
        "format_version": FORMAT_VERSION,
        "dims": layout.dims,
        "limited": layout.limited,
        "hollow": layout.hollow,
        "base": layout.base,
    }
    joints = [
        {
            "name": name,
            "parent": parent,
            "flexion": swing[0],
            "sideways": swing[1],
            "rest": rest,
            "axes": axes,
        }
        for name, parent, swing, rest, axes in zip(
            names,
            layout.skeleton.parents,
            swings.tolist(),
            rig.rest.T.tolist(),
            rig.axes.sum(1).T.tolist(),
            strict=True,
        )
    ]
    pairs = [
        {
            "between": f"{names[a]}, {names[b]}",
            "bones": [a, b],
            "range": bend[:2],
            "spread": bend[2],
        }
        for (a, b), bend in zip(layout.pairs.tolist(), bends.tolist(), strict=True)
    ]

    def lines(rows: list[dict[str, Any]]) -> str:
        return "[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]"

    return f'{json.dumps(head)[:-1]},\n"joints": {lines(joints)},\n"bends": {lines(pairs)}}}\n'


def read_limits(path: str | Path) -> Manifold:
    """The manifold that a limit file describes."""
    try:
        return _manifold(json.loads(Path(path).read_bytes()))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path}: the key {error} is missing") from error
    except (TypeError, IndexError, ValueError, OverflowError) as error:
        raise ValueError(f"{path}: not a usable limit file: {error}") from error


def _manifold(content: dict[str, Any]) -> Manifold:
    if content["format_version"] > FORMAT_VERSION:
        raise ValueError(f"its format, {content['format_version']}, needs a newer basar")
    joints = content["joints"]
    skeleton = Skeleton(joint["parent"] for joint in joints)
    hollow, base = (tuple(sorted({int(j) for j in content[key]})) for key in ("hollow", "base"))
    bones = set(np.flatnonzero(~skeleton.is_root).tolist())
    if (
        content["dims"] not in (2, 3)
        or not set(hollow) < bones
        or not set(base) <= bones - set(hollow)
    ):
        raise ValueError("dims must be 2 or 3, and hollow and base must list different bones")
    layout = Layout(skeleton, int(content["dims"]), hollow, base, bool(content["limited"]))

    by_bones = {frozenset(bend["bones"]): bend for bend in content["bends"]}
    for pair in layout.pairs.tolist():
        if frozenset(pair) not in by_bones:
            raise ValueError(f"there is no bend between the bones {pair}")
    bends = [by_bones[frozenset(pair)] for pair in layout.pairs.tolist()]
    swings = np.stack([_ranges(joints, key, "name", -180) for key in ("flexion", "sideways")])
    bent = _ranges(bends, "range", "between", 0)
    rest = _numbers(joints, "rest", (4,))
    if not np.allclose(np.linalg.norm(rest, axis=1), 1, atol=1e-4):
        raise ValueError("each rest must be a unit quaternion")
    own = np.arange(len(skeleton.roots))[:, None] == skeleton.person
    axes = _numbers(joints, "axes", (2,)).T[:, None] * own
    spread = np.radians(_numbers(bends, "spread", ()))
    limits = Limits(*(jnp.float32(a) for a in (*swings.transpose(2, 0, 1), *bent.T)))
    return Manifold(
        Rig(layout, jnp.float32(axes), jnp.float32(rest.T)), limits, jnp.float32(spread)
    )


def _numbers(rows: list[dict[str, Any]], key: str, shape: tuple[int, ...]) -> np.ndarray:
    for row in rows:
        if np.shape(row[key]) != shape or not np.isfinite(np.array(row[key], float)).all():
            raise ValueError(f"{key} must be {shape[0] if shape else 1} numbers, not {row[key]}")
    return np.array([row[key] for row in rows], float).reshape(len(rows), *shape)


def _ranges(rows: list[dict[str, Any]], key: str, name: str, floor: float) -> np.ndarray:
    ranges = _numbers(rows, key, (2,))
    for row, (low, high) in zip(rows, ranges, strict=True):
        if not floor - 0.01 <= low <= high <= 180.01:
            raise ValueError(
                f"{key} of {row[name]} must rise within {floor} to 180 degrees, not {row[key]}"
            )
    return np.radians(ranges)
