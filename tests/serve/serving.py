"""Run the server in a subprocess, on a free loopback port."""

import os
import re
import socket
import struct
import subprocess
import sys

import psycopg

PASSWORD = "correct horse"
ENDLESS_QUERY = "SELECT sum(hash(range)) FROM range(9000000000000000)"


def build_serve_command(*arguments):
    return [sys.executable, "-m", "duckclust", "serve", *map(str, arguments)]


class Server:
    def __init__(self, file, *flags, password=PASSWORD, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "DUCKCLUST_PASSWORD"}
        environment |= variables | ({"DUCKCLUST_PASSWORD": password} if password else {})
        self.process = subprocess.Popen(
            build_serve_command(file, "--port", 0, *flags),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.banner = ""
        while "Ctrl-C" not in self.banner:
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            self.banner += line
        self.port = int(re.search(r":(\d+)/", self.banner)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            _, stderr = self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        error_lines = [line for line in stderr.splitlines() if "compiling for this" not in line]
        assert self.process.returncode == 0 and not error_lines, (self.process.returncode, stderr)

    def connect(self, **options):
        defaults = {"user": "duckclust", "password": PASSWORD, "autocommit": True}
        return psycopg.connect(host="127.0.0.1", port=self.port, dbname="shop", **defaults | options)

    def accepts_login(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def open_socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


class RawClient:
    """Sends and reads raw protocol messages on the socket of an authenticated psycopg connection."""

    def __init__(self, connection):
        self.socket = socket.socket(fileno=os.dup(connection.fileno()))
        self.socket.settimeout(60)

    def send(self, tag, *parts):
        body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
        self.socket.sendall(tag + struct.pack("!i", len(body) + 4) + body)

    def read(self):
        tag, length = struct.unpack("!ci", self._read_exactly(5))
        return tag, self._read_exactly(length - 4)

    def read_until(self, last_tag):
        messages = [self.read()]
        while messages[-1][0] != last_tag:
            messages.append(self.read())
        return messages

    def disconnect(self):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _read_exactly(self, size):
        data = b""
        while len(data) < size:
            chunk = self.socket.recv(size - len(data))
            assert chunk, "the server closed the connection"
            data += chunk
        return data
