"""An S3 server for the device suite. It prints its settings, and stops when its input ends."""

import base64
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.faults import corrupt_reply
from support.scripted import ScriptedServer
from support.store import crc_header


def serve_with_stated_checksum(request, serve):
    """large-ALGORITHM-HEX-STATE is the object "large". If "damaged", its last byte range is."""
    request.key, algorithm, digits, state = request.key.split("-")
    reply = serve()
    size = len(server.store.objects[request.key].data)
    if not request.range:
        value = int(digits, 16).to_bytes(8 if algorithm == "CRC64NVME" else 4, "big")
        reply.headers[crc_header(algorithm)] = base64.b64encode(value).decode()
        reply.headers["x-amz-checksum-type"] = "FULL_OBJECT"
    elif state == "damaged" and request.range[0] + len(reply.body) == size:
        return corrupt_reply(request, lambda: reply)
    return reply


def keep_no_checksums(request, serve):
    """Computing them takes a package that a GPU machine may lack."""
    if request.key.startswith("large-"):
        return serve_with_stated_checksum(request, serve)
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
