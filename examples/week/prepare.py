"""Write noisy points of the line y = 3x, as a training, a validation and a test set."""

import json
import random
from pathlib import Path

random.seed(0)
for name in ("train", "val", "test"):
    points = [(x := random.uniform(-1, 1), 3 * x + random.gauss(0, 0.1)) for _ in range(200)]
    Path(f"/outputs/{name}.json").write_text(json.dumps(points))
