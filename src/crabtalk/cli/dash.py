"""`crabtalk dash`."""

import os
import sys
import webbrowser

import click

from crabtalk.cli.common import run_async
from crabtalk.client import Client
from crabtalk.protocol import pb


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
def dash(no_open: bool) -> None:
    """Turn on the gateway's port, and open the dashboard signed in."""
    client = Client()
    link = run_async(client.request(open_dashboard=pb.OpenDashboardMsg())).dashboard_link
    if link.turned_on:
        click.echo(
            f"The dashboard is now at {link.url.partition('#')[0]}. An app can use your providers "
            "there only with a key from its Keys page. To close the port, remove `dashboard` from "
            f"[gateway] in {client.home.config}.",
            err=True,
        )
    click.echo(link.url)
    # With no desktop, a text browser would open, and use the link up.
    desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}
    if no_open or not (desktop and webbrowser.open(link.url)):
        click.echo("Open that in a browser within ten minutes. It signs in once.", err=True)
