"""SSH into a running job: the server that ctk brings, and the host that leads to it."""
