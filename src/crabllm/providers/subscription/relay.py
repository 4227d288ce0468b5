"""Run as a script: joins its standard input and output to the Unix socket that it is given.

To the program it is an ordinary MCP server. The real one is `tool_server.py`.
"""

import os
import select
import socket
import sys


def relay(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        while True:
            for source in select.select([sys.stdin.fileno(), server.fileno()], [], [])[0]:
                data = os.read(source, 1 << 16)
                if not data:
                    return
                if source == server.fileno():
                    sys.stdout.buffer.write(data)
                    sys.stdout.buffer.flush()
                else:
                    server.sendall(data)


if __name__ == "__main__":
    relay(sys.argv[1])
