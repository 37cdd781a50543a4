"""Time a piece of work, with JAX's compiling apart."""

import time
from typing import Any

import jax
import numpy as np

COMPILING = "/jax/core/compile/"  # the events of tracing, lowering and compiling


class Stopwatch:
    """A context manager. Afterwards, `running` and `compiling` add up to the seconds inside it."""

    running: float
    compiling: float

    def __enter__(self) -> "Stopwatch":
        self._began = time.time()  # the clock of JAX's events
        self._ended = 0.0
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._note)
        self._ended = time.time()
        self.running, self.compiling = self.so_far().tolist()

    def so_far(self) -> np.ndarray:
        """The seconds running, and the seconds compiling."""
        compiling, reached = 0.0, self._began
        for start, end in sorted(self._spans):  # spans nest, so each second is counted once
            compiling += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return np.array([(self._ended or time.time()) - self._began - compiling, compiling])

    def _note(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(COMPILING):
            self._spans.append((start_time, end_time))
