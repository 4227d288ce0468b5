"""Tell the model which of the user's accounts its commands can use. The sandbox does the rest."""

from collections.abc import Iterator

from crabtalk.sdk import Audience, Plugin

HEADING = (
    "Connections. In the sandbox these variables work as tokens for their hosts, in a header or "
    "a query. They hold placeholders, so use them as they are:"
)


class ConnectionsPlugin(Plugin):
    """Describes the connections, and warns of those that cannot work."""

    order = 25

    def instructions(self, audience: Audience) -> str:
        lines = [
            f"- {name}: {', '.join(f'${v}' for v in table.env)} for {', '.join(table.hosts)}"
            for name, table in self.host.config.file.connections.items()
            if table.is_complete
        ]
        # The prompt of a group chat is read by its guests too.
        return "\n".join([HEADING, *lines]) if lines and audience.is_private else ""

    def warnings(self) -> Iterator[str]:
        settings = self.host.config.file
        for name, table in settings.connections.items():
            if not table.is_complete:
                yield (
                    f"The connection {name} is off, since a secret of it is empty. "
                    f"Run `crabtalk connect {name}`."
                )
            elif settings.sandbox.backend == "none":
                yield f"The connection {name} works only in a sandbox, and there is none."
