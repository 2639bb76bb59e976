"""An S3 server for the device suite. It prints its settings, and stops when its input ends."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.scripted import ScriptedServer


def keep_no_checksums(request, serve):
    """Computing them takes a package that a GPU machine may lack."""
    _ = request.body
    request.trailers.clear()
    for name in [name for name in request.headers if "checksum" in name or name == "authorization"]:
        del request.headers[name]
    return serve()


with ScriptedServer() as server:
    server.public = True
    server.on("*", keep_no_checksums)
    print(server.endpoint, server.access_key, server.secret_key, server.url(), flush=True)
    sys.stdin.read()
