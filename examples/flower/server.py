"""Flower's server: averages the clients' linear models, and saves the result."""

import argparse
import json
import os
from pathlib import Path

import flwr
from flwr.common import parameters_to_ndarrays


class KeepLatest(flwr.server.strategy.FedAvg):
    """Remembers the last round's model, and the nodes that trained it."""

    def aggregate_fit(self, server_round, results, failures):
        parameters, metrics = super().aggregate_fit(server_round, results, failures)
        self.weights = parameters_to_ndarrays(parameters)[0].tolist()
        self.nodes = [result.metrics["node"] for _, result in results]
        return parameters, metrics


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--address", required=True)
    parser.add_argument("--clients", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    strategy = KeepLatest(
        min_available_clients=options.clients,
        min_fit_clients=options.clients,
        min_evaluate_clients=options.clients,
    )
    history = flwr.server.start_server(
        server_address=options.address,
        config=flwr.server.ServerConfig(num_rounds=options.rounds),
        strategy=strategy,
    )

    outputs = Path(os.environ.get("CTK_OUTPUT_DIR", "."))
    model = {"weights": strategy.weights, "nodes": strategy.nodes}
    (outputs / "model.json").write_text(json.dumps(model))
    (outputs / "metrics.json").write_text(json.dumps({"loss": history.losses_distributed[-1][1]}))


if __name__ == "__main__":
    main()
