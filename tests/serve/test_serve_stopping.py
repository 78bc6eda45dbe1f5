"""Cancellation, client disconnects and shutdown."""

import select
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from serving import ENDLESS_QUERY, RawClient, Server

from helpers import wait_until

LONG_FIT = "FROM kmeans('SELECT random() x, random() y FROM range(200000)', 200, nstart := 1000)"


def start_query(connection, sql):
    """Send a query, and wait until the server has described its result."""
    raw_client = RawClient(connection)
    raw_client.send(b"Q", sql)
    assert raw_client.read()[0] == b"T"
    return raw_client


@pytest.mark.parametrize("sql", [ENDLESS_QUERY, LONG_FIT])
def test_cancel_stops_the_query(client, sql):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(client.execute, sql)
        wait_until(lambda: client.cancel_safe() or running.done())
    assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
    assert client.execute("SELECT max(cluster) FROM segments").fetchall() == [(3,)]


def test_a_cancel_needs_the_key_and_stops_one_client(server):
    with server.connect() as first, server.connect() as second:
        running_client, canceled_client = start_query(first, ENDLESS_QUERY), start_query(second, ENDLESS_QUERY)
        with server.open_socket() as wrong_key_socket:
            wrong_key_socket.sendall(struct.pack("!iiii", 16, 80877102, first.info.backend_pid, 0))
            assert wrong_key_socket.recv(1) == b""
        second.cancel_safe()
        assert b"57014" in canceled_client.read_until(b"Z")[0][1]
        assert not select.select([running_client.socket], [], [], 0.2)[0]
        first.cancel_safe()
        running_client.read_until(b"Z")


def test_disconnect_stops_the_query(database_path):
    """The only connection slot is released once its query has ended."""
    with Server(database_path, "--max-connections", 1) as server:
        connection = server.connect()
        raw_client = start_query(connection, ENDLESS_QUERY)
        assert not server.accepts_login()
        raw_client.disconnect()
        connection.close()
        wait_until(server.accepts_login)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_shutdown_stops_running_queries_and_removes_temporary_files(database_path, tmp_path, signal_number):
    with Server(database_path, TMPDIR=str(tmp_path)) as server, server.open_socket():
        connections = [server.connect() for _ in range(3)]
        raw_clients = [start_query(connections[0], ENDLESS_QUERY), start_query(connections[1], LONG_FIT)]
        assert list(tmp_path.iterdir())
        server.process.send_signal(signal_number)
        assert all(b"shutting down" in raw_client.read()[1] for raw_client in raw_clients)
        assert server.process.wait(60) == 0
        for connection in connections:
            connection.close()
    assert not list(tmp_path.iterdir())
