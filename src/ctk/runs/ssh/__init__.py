"""SSH into a running job: the server that ctk brings, and the editors and ports that use it."""
