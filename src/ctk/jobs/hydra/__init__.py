"""Scripts that read their arguments with Hydra: sweeps for them, and their own --multirun."""
