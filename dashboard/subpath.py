"""Serves the dashboard under the path of its public address, such as `/opwatch`."""

from urllib.parse import quote, unquote, urlsplit

from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class SubPath:
    """Takes that path off each request, so a proxy may pass it on or not, and no route knows it.

    Every page lies directly under it, so a page links to a route by its bare name: `results.csv`.
    """

    def __init__(self, app: ASGIApp, public_url: str) -> None:
        self._app = app
        self._prefix = unquote(urlsplit(public_url).path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, path = self._app, scope.get("path", "")
        if self._prefix and f"{path}/".startswith(f"{self._prefix}/"):
            inner = path.removeprefix(self._prefix)
            # A page loads its scripts by relative paths, which a slash more or less would break.
            proper = f"/{inner.strip('/')}"
            if inner != proper and scope["type"] == "http":
                query = scope["query_string"].decode("latin-1")
                app = RedirectResponse(f"{quote(self._prefix + proper)}?{query}".removesuffix("?"))
            scope = {**scope, "path": proper}
        await app(scope, receive, send)
