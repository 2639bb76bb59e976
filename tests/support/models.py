"""Real models, downloaded once into the user's Hugging Face cache."""

import subprocess
import sys
from pathlib import Path

from support.needs import missing

DOWNLOAD = "import sys, huggingface_hub as hub; print(hub.hf_hub_download(*sys.argv[1:]))"


def model_file(repository, name, user_environment):
    """In a process of its own, as the download needs the user's proxy and HOME."""
    command = [sys.executable, "-c", DOWNLOAD, repository, name]
    result = subprocess.run(
        command, env=user_environment, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        missing(f"cannot download {name} of {repository}: {result.stderr[-300:].strip()}")
    return Path(result.stdout.splitlines()[-1])
