"""A blocking keep-alive HTTP client for loopback, lean enough to stay out of the timings."""

import json
import socket

import httptools

from .results import NotServedError, WrongReplyError, expect


class Reply:
    """Filled in by httptools' callbacks."""

    def __init__(self):
        self.status, self.headers, self.body, self.complete = None, {}, bytearray(), False

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        self.complete = True

    def require(self, *statuses):
        if self.status in (404, 405, 501):
            raise NotServedError
        expect(self.status in statuses, f"status {self.status}: {bytes(self.body[:300])}")
        return self

    def json(self):
        return parse_json(self.body)

    def event_data(self):
        return [line[5:].strip() for line in self.body.splitlines() if line.startswith(b"data:")]


def parse_json(data):
    try:
        return json.loads(data)
    except ValueError:
        raise WrongReplyError(f"not JSON: {bytes(data[:300])}") from None


def request_head(method, path, port, headers):
    """Everything up to the value of Content-Length, which the sender adds."""
    fields = {"Host": f"127.0.0.1:{port}", "Content-Type": "application/json", **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "Content-Length: "]).encode()


class Connection:
    def __init__(self, port):
        self.port = port
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        self.socket.close()

    def request(self, method, path, body=b"", headers=None):
        self.socket.sendall(request_head(method, path, self.port, headers or {}) + b"%d\r\n\r\n" % len(body) + body)
        reply = Reply()
        parser = httptools.HttpResponseParser(reply)
        while not reply.complete:
            data = self.socket.recv(1 << 16)
            expect(data, "the connection closed before the reply's end")
            try:
                parser.feed_data(data)
            except httptools.HttpParserError as error:
                raise WrongReplyError(f"not HTTP: {error}") from None
        reply.status = parser.get_status_code()
        return reply


def fetch(port, method, path, body=b"", headers=None):
    connection = Connection(port)
    try:
        return connection.request(method, path, body, headers)
    finally:
        connection.close()
