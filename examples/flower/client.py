"""A Flower client: fits a linear model to synthetic data that only this rank has."""

import argparse
import os
import socket

import flwr
import numpy as np

TRUE_WEIGHTS = np.array([2, -3, 0.5])
SAMPLES = 200


class Client(flwr.client.NumPyClient):
    def __init__(self, rank):
        random = np.random.default_rng(rank)
        self.inputs = random.normal(size=(SAMPLES, len(TRUE_WEIGHTS)))
        self.targets = self.inputs @ TRUE_WEIGHTS + random.normal(scale=0.1, size=SAMPLES)

    def get_parameters(self, config):
        return [np.zeros(len(TRUE_WEIGHTS))]

    def fit(self, parameters, config):
        (weights,) = parameters
        for _ in range(10):
            errors = self.inputs @ weights - self.targets
            weights = weights - 0.2 * self.inputs.T @ errors / SAMPLES
        return [weights], SAMPLES, {"node": socket.gethostname()}

    def evaluate(self, parameters, config):
        errors = self.inputs @ parameters[0] - self.targets
        return float(np.mean(errors**2)), SAMPLES, {}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--server", required=True)
    options = parser.parse_args()

    client = Client(rank=int(os.environ.get("RANK", "0")))
    flwr.client.start_client(server_address=options.server, client=client.to_client())


if __name__ == "__main__":
    main()
