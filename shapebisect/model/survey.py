"""What the probe notes of a run besides its ops, so that one which raises nothing can be judged."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Survey:
    """Tensors and optimizers are given by the ids of their values."""

    parameters: frozenset[int] = frozenset()
    optimized: frozenset[int] = frozenset()
    """The parameters that some optimizer held, at any time in the run."""
    trained: frozenset[int] = frozenset()
    """Those that had a gradient at some step of their optimizer."""
    starved: frozenset[int] = frozenset()
    """Those whose optimizer has stepped, and that never had one."""
    never_cleared: frozenset[int] = frozenset()
    """Optimizers whose gradients were not cleared between any of their first steps."""
    infinite: frozenset[int] = frozenset()
    finite: frozenset[int] = frozenset()
    """Both are known only for a loss that was infinite, and for what still lived of its makings."""
    holding_graphs: frozenset[int] = frozenset()
    """Results that were still alive after their step, with their autograd graphs."""
    is_scaled: bool = False
    """A `GradScaler` is at work."""
