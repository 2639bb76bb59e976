"""An S3 server for the device suite. It prints its settings, and stops when its input ends."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.scripted import ScriptedServer

with ScriptedServer() as server:
    print(server.endpoint, server.access_key, server.secret_key, server.url(), flush=True)
    sys.stdin.read()
