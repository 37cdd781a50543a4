"""Time a piece of work, with JAX's compiling apart."""

import time
from typing import Any

import jax

COMPILING = "/jax/core/compile/"  # the events of tracing, lowering and compiling


class Stopwatch:
    """A context manager. Afterwards, `running` and `compiling` add up to the seconds inside it."""

    running: float
    compiling: float

    def __enter__(self) -> "Stopwatch":
        self._began = time.time()  # the clock of JAX's events
        self._spans: list[tuple[float, float]] = []
        jax.monitoring.register_event_time_span_listener(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._note)
        self.compiling, reached = 0.0, self._began
        for start, end in sorted(self._spans):  # spans nest, so each second is counted once
            self.compiling += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        self.running = time.time() - self._began - self.compiling

    def _note(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(COMPILING):
            self._spans.append((start_time, end_time))
