"""An HTTP server for CRLs, inside one of the lab's network namespaces."""

import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .host import Host

Responder = Callable[[BaseHTTPRequestHandler], object]


class CrlServer:
    """`responses` maps a path to a body, or to a function that writes the whole response."""

    def __init__(self, host: Host, address: str, port: int = 8080) -> None:
        self.url = f"http://{address}:{port}"
        self.responses: dict[str, bytes | Responder] = {}
        self.requested_paths: list[str] = []
        # While this is clear, requests are recorded and not answered.
        self.is_responding = threading.Event()
        self.is_responding.set()
        send_response = self._send_response

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                # The client disconnects from a response that exceeds its limits.
                with suppress(ConnectionError):
                    send_response(self)

        with host.enter_namespace():
            server = _Server((address, port), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for action in (server.server_close, server.shutdown, self.is_responding.set):
            host.add_cleanup(action)

    def _send_response(self, handler: BaseHTTPRequestHandler) -> None:
        self.requested_paths.append(handler.path)
        self.is_responding.wait()
        response = self.responses.get(handler.path)
        if response is None:
            handler.wfile.write(b"HTTP/1.1 404 Not Found\r\n\r\n")
        elif isinstance(response, bytes):
            head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(response)
            handler.wfile.write(head + response)
        else:
            response(handler)


class _Server(ThreadingHTTPServer):
    def server_bind(self) -> None:
        """Omits the base class's reverse DNS lookup."""
        self.socket.bind(self.server_address)


def make_redirect(location: str) -> Responder:
    response = f"HTTP/1.1 302 Found\r\nLocation: {location}\r\n\r\n".encode()
    return lambda handler: handler.wfile.write(response)


def make_chunked_response(body: bytes) -> Responder:
    chunks = [body[:100], body[100:], b""]
    encoded = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
    response = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + encoded
    return lambda handler: handler.wfile.write(response)
