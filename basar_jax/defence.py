"""Adversarial training on and off the manifold: which clips of a batch to perturb, and how far."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool, Float, Int

from basar_jax.perturbation import Motions, perturb
from basar_jax.victim.model import Function
from basar_kinematics import Manifold
from basar_kinematics.masks import mask_for

BODY_SHARE = 0.008  # the default radius, as a share of a person's size


@dataclass(frozen=True)
class Defence:
    """A mix of clean, valid and free motions.

    Attributes:
        radius: The l2 distance of the perturbed clips: a joint's root-mean-square shift.
        valid: The share of each batch that is perturbed on the manifold, and `free` off it.
        steps: Gradient steps for each batch.
        warm_up: The share of the training over which the radius grows from 0.
    """

    radius: float
    valid: float = 0.375
    free: float = 0.375
    steps: int = 3
    warm_up: float = 0.3

    def __post_init__(self) -> None:
        if not 0 < self.radius < float("inf"):
            raise ValueError(f"a radius must be above 0, not {self.radius}")
        if not (self.valid >= 0 and self.free >= 0 and 0 < self.valid + self.free <= 1):
            raise ValueError(
                f"the shares of valid and free motions, {self.valid} and {self.free}, must be 0 or "
                "more, and add up to more than 0 and at most 1"
            )

    def mix(
        self,
        victim: Function,
        motions: Float[ArrayLike, "clips frames joints channels"],
        labels: Int[ArrayLike, "clips"],
        *,
        manifold: Manifold,
        progress: Float[ArrayLike, ""] = 1.0,
        mask: Bool[ArrayLike, "..."] | None = None,
    ) -> Motions:
        """A shuffled batch with its first clips perturbed. `progress` goes from 0 to 1."""
        given: Any = motions
        full = mask_for(
            manifold.skeleton, given, mask, None if manifold.layout.dims == 2 else "xyz"
        )
        mixed = jnp.asarray(motions, jnp.float32)
        labels = jnp.asarray(labels)
        radius = self.radius * jnp.clip((progress + 1e-9) / (self.warm_up + 1e-9), 0, 1)
        valid, both = (
            int(len(mixed) * share + 0.5) for share in (self.valid, self.valid + self.free)
        )
        for rows, project in ((slice(valid), True), (slice(valid, both), False)):
            if len(labels[rows]):
                moved = perturb(
                    victim,
                    mixed[rows],
                    labels[rows],
                    manifold=manifold,
                    radius=radius,
                    steps=self.steps,
                    project=project,
                    mask=full[rows],
                )
                mixed = mixed.at[rows].set(moved)
        return mixed
