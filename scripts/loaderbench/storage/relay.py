"""An emulated network link: a TCP relay that adds a round-trip time, caps bandwidth and counts bytes."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CHUNK_BYTES = 1 << 16
CHUNKS_IN_FLIGHT = 1024  # on one connection; with so many, the delay alone never limits the rate
IDLE_S = 0.02  # the link is idle once nothing has come for this long, beyond a round trip
WAKE_UP_SLACK_S = 0.005  # timers fire late, and the link may make up this much


class Direction:
    """One direction of the link, shared by all connections."""

    def __init__(self, delay_s: float, bytes_per_s: float | None) -> None:
        self.delay_s = delay_s
        self.bytes_per_s = bytes_per_s
        self.bytes_carried = 0
        self._busy_until = 0.0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Passes one connection's bytes on, until the reader ends."""
        loop = asyncio.get_running_loop()
        # Each chunk comes with the time at which it is to arrive. An empty chunk is the end.
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_FLIGHT if self.delay_s else 1)

        async def send() -> None:
            while chunk := await reader.read(CHUNK_BYTES):
                if self.bytes_per_s:
                    start = max(self._busy_until, loop.time() - WAKE_UP_SLACK_S)
                    self._busy_until = start + len(chunk) / self.bytes_per_s
                    await asyncio.sleep(self._busy_until - loop.time())
                await in_flight.put((loop.time() + self.delay_s, chunk))
            await in_flight.put((0, b""))

        async def deliver() -> None:
            while True:
                arrival, chunk = await in_flight.get()
                if not chunk:
                    break
                if arrival > loop.time():
                    await asyncio.sleep(arrival - loop.time())
                self.bytes_carried += len(chunk)
                writer.write(chunk)
                await writer.drain()
            writer.write_eof()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send())
            tasks.create_task(deliver())


class Relay:
    """The link to a server on loopback. `up` carries what clients send, and `down` what the server answers."""

    def __init__(self, target_port: int, rtt_ms: float, bandwidth_mb_s: float | None) -> None:
        self.target_port = target_port
        self.port = 0  # that clients connect to; relay_to sets it
        bytes_per_s = bandwidth_mb_s * 1e6 if bandwidth_mb_s else None
        one_way_s = rtt_ms / 2000
        self.up = Direction(one_way_s, bytes_per_s)
        self.down = Direction(one_way_s, bytes_per_s)

    def wait_until_idle(self) -> int:
        """Lets what is in flight arrive. Returns the bytes that have come down so far."""
        while True:
            carried = self.down.bytes_carried
            time.sleep(IDLE_S + 2 * self.down.delay_s)
            if carried == self.down.bytes_carried:
                return carried

    async def connect(self, client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter) -> None:
        """Relays one client's connection to the server, until it ends."""
        writers = [client_writer]
        try:
            # Either side may hang up at any time, and the relay's end cancels what is still open.
            with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
                await asyncio.sleep(2 * self.up.delay_s)  # TCP's handshake
                server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
                writers.append(server_writer)
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self.up.carry(client_reader, server_writer))
                    tasks.create_task(self.down.carry(server_reader, client_writer))
        finally:
            for writer in writers:
                writer.close()


@contextmanager
def relay_to(port: int, rtt_ms: float, bandwidth_mb_s: float | None) -> Iterator[Relay]:
    """Runs a relay in a thread, on a free loopback port."""
    relay = Relay(port, rtt_ms, bandwidth_mb_s)
    runner = asyncio.Runner()
    stop = asyncio.Event()
    server = runner.run(asyncio.start_server(relay.connect, "127.0.0.1", 0, backlog=1024))
    relay.port = server.sockets[0].getsockname()[1]
    loop = runner.get_loop()
    thread = threading.Thread(target=loop.run_until_complete, args=(stop.wait(),), daemon=True)
    thread.start()
    try:
        yield relay
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        server.close()
        runner.close()
