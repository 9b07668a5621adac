"""How a run is doing: the evidence, the outcome that follows from it, and its explanation."""
