"""The background daemon, as `services.launch` starts it."""

import os
import sys

from crabtalk.config.loading import exempt_from_gc

if __name__ == "__main__":
    if os.fork():
        os._exit(0)

    with exempt_from_gc():
        from crabtalk.config.home import Home
        from crabtalk.daemon.main import serve
        from crabtalk.services.launch import report

    serve(Home(), tcp="--tcp" in sys.argv, report=report, foreground=False)
