"""Lists what a run wrote, and keeps true copies of it on this machine."""
