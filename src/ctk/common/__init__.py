"""Helpers that every other package uses. They import no other package of ctk."""
