"""What stands between a client and a store: a private CA and proxies."""

import contextlib
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from urllib.parse import urlsplit


def openssl(folder, *arguments):
    subprocess.run(["openssl", *arguments], cwd=folder, check=True, capture_output=True)


class PrivateCA:
    """`bundle` is its certificate, and `folder` holds that in the form of SSL_CERT_DIR."""

    def __init__(self, scratch):
        self._scratch = scratch
        self.folder = scratch / "trusted"
        self.folder.mkdir()
        self.bundle = self.folder / "ca.pem"
        self._certify("ca", "-out", self.bundle)
        openssl(scratch, "rehash", self.folder)

    def _certify(self, name, *arguments):
        new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subject = ["-keyout", f"{name}.key", "-subj", f"/CN={name}", "-days", "2"]
        openssl(self._scratch, "req", "-x509", *new_key, *subject, *arguments)

    def context(self, names="IP:127.0.0.1"):
        """For a server that has these alternative names."""
        issuer = ["-CA", self.bundle, "-CAkey", "ca.key"]
        self._certify("server", "-out", "server.pem", *issuer, "-addext", f"subjectAltName={names}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._scratch / "server.pem", self._scratch / "server.key")
        return context


class Relay(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        method, target, version = self.rfile.readline().decode().split()
        headers = b"".join(iter(lambda: self.rfile.readline().replace(b"\r\n", b"\n"), b"\n"))
        self.server.log.append((method, target, headers.decode()))
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if url.hostname != "127.0.0.1":
            self.wfile.write(b"HTTP/1.1 403 Loopback only\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection((url.hostname, url.port)) as origin:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                line = f"{method} {target.split(url.netloc, 1)[1]} {version}\n".encode()
                origin.sendall((line + headers + b"\n").replace(b"\n", b"\r\n"))
            with contextlib.suppress(OSError):
                self._relay(origin, is_tunnel=method == "CONNECT")

    def _relay(self, origin, is_tunnel):
        """Outside a tunnel, the reply asks the client to bring its next request afresh."""
        other = {origin: self.connection, self.connection: origin}
        while True:
            has_pending = isinstance(self.connection, ssl.SSLSocket) and self.connection.pending()
            source = self.connection if has_pending else select.select(list(other), [], [])[0][0]
            data = source.recv(1 << 16)
            if not data:
                return
            if source is origin and not is_tunnel and data.startswith(b"HTTP/1.1 "):
                data = data.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)
            other[source].sendall(data)


class SocksRelay(Relay):
    rbufsize = -1

    def handle(self):
        with contextlib.suppress(OSError):
            self._tunnel()

    def _tunnel(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        request = self.rfile.read(10)
        assert request[:8] == b"\5\1\0\1" + socket.inet_aton("127.0.0.1")
        port = int.from_bytes(request[8:], "big")
        self.server.log.append(("CONNECT", f"127.0.0.1:{port}", ""))
        with socket.create_connection(("127.0.0.1", port)) as origin:
            self.wfile.write(b"\5\0" + request[2:])
            self._relay(origin, is_tunnel=True)


class Proxy(socketserver.ThreadingTCPServer):
    """A proxy that leads to loopback only. `log` has each method, target and header block.

    The scheme is http, socks5, or https with a `tls` context.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, scheme="http", tls=None):
        super().__init__(("127.0.0.1", 0), SocksRelay if scheme == "socks5" else Relay)
        if scheme == "https":
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{scheme}://{self.address}"
        self.log = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
