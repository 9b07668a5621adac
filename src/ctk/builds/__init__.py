"""Gets an image for a cluster, by building it on this machine or there."""
