"""The `dashboard` command."""

from typing import Annotated

import typer

from opwatch.cli.options import ConfigOption, DbOption

HostOption = Annotated[
    str,
    typer.Option(
        "--host", metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in."
    ),
]
PortOption = Annotated[
    int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")
]


def dashboard(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8501,
    writable: Annotated[
        bool,
        typer.Option(
            "--writable", help="Take decisions from other machines too. There is no log-in."
        ),
    ] = False,
    user_header: Annotated[
        str | None,
        typer.Option(
            "--user-header",
            metavar="NAME",
            help="The header in which your proxy names the viewer. Default: X-Forwarded-User.",
        ),
    ] = None,
    db: DbOption = None,
    config: ConfigOption = None,
) -> None:
    """Serve the dashboard until stopped. It is read-only on any address but loopback.

    \b
    opwatch dashboard
    opwatch dashboard --host 0.0.0.0 --port 8080
    """
    from opwatch.dashboard.server import serve
    from opwatch.settings import load_settings

    serve(load_settings(config, db=db), host, port, writable, user_header)
