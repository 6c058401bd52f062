"""Drivers for locks, sounders, sensors, readers and panels."""
