"""The ways into and out of a sandbox: its proxy, its names, its ports and its connections."""
