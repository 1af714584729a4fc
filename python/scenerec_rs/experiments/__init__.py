"""Parameter sweeps, and the reproduction of published results."""
