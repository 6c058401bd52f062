"""Backing a site up, restoring it, and keeping its journal."""
