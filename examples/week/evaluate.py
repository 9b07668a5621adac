"""Measure the model in /data/model on the test set in ./data."""

import json
from pathlib import Path

slope = json.loads(Path("/data/model/checkpoint.json").read_text())["slope"]
test = json.loads(Path("data/test.json").read_text())
loss = sum((slope * x - y) ** 2 for x, y in test) / len(test)
print(f"test loss {loss:.2f}")
Path("/outputs/metrics.json").write_text(json.dumps({"test": {"loss": loss}}))
