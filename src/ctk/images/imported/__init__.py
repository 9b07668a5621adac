"""Images from what users already have: Dockerfiles, definition files, SIFs and URIs."""
