"""The benchmark driver: see run.py."""
