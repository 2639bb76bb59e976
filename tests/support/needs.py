"""What a test does when something that it needs is absent."""

import os

import pytest


def missing(reason):
    """Skips the test, but fails it in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(name):
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        missing(f"{name} is not installed")
