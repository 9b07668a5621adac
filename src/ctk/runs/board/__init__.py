"""`ctk tensorboard`: event files, the folder that shows them, and the server."""
