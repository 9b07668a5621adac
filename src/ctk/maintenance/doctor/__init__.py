"""`ctk doctor`: checks this machine and a cluster by really running things."""
