"""Fit a line to the points in ./data. If there is a checkpoint, continue from it."""

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--epochs", type=int)
args = parser.parse_args()

train, val = (json.loads(Path(f"data/{name}.json").read_text()) for name in ("train", "val"))
checkpoint = Path("/outputs/checkpoint.json")
state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"epoch": 0, "slope": 0}
print("starting after epoch", state["epoch"])

for epoch in range(state["epoch"] + 1, args.epochs + 1):
    gradient = sum(2 * x * (state["slope"] * x - y) for x, y in train) / len(train)
    state = {"epoch": epoch, "slope": state["slope"] - args.lr * gradient}
    checkpoint.write_text(json.dumps(state))
    if epoch % 100 == 0:
        print("slope", state["solpe"])  # the mistake that docs/week.md mends

loss = sum((state["slope"] * x - y) ** 2 for x, y in val) / len(val)
Path("/outputs/metrics.json").write_text(json.dumps({"val": {"loss": loss}}))
