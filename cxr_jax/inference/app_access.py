"""Decides which requests are answered. There is no login, so no other site may reach the app."""

import ipaddress
import re
import socket
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from cxr_jax.base.messages import InputError


def is_loopback(host: str) -> bool:
    return host == "localhost" or (_is_address(host) and ipaddress.ip_address(host).is_loopback)


def allowed_name(text: str) -> str:
    """Returns a value of --allow_host as a browser would send it."""
    if not re.fullmatch(r"([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:]+\])(:\d{1,5})?", name := text.lower()):
        raise InputError(
            f"--allow_host={text}: this is not a host's name. Give it as in the browser's address, "
            "with no scheme or path, such as xray.example.org or xray.example.org:8443."
        )
    return re.sub(r":(80|443)$", "", name)  # which a browser leaves out


def refusal(headers: Mapping[str, str], bound_to: str, allowed: Collection[str] = ()) -> str | None:
    """Returns why a request is refused, or None if it is not. `allowed` are a proxy's names."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    name = _host_name(host)
    is_proxied = name in map(_host_name, allowed)
    if not (is_proxied or _is_ours(name, bound_to)):
        return f"Host {host!r:.100} is not this server. Behind a proxy, add --allow_host."
    # A proxy may add TLS, and may pass on the Host or put this server's own in its place.
    public = [*allowed, host] if is_proxied else allowed
    ours = [f"http://{host}", *(f"{scheme}://{x}" for x in public for scheme in ("http", "https"))]
    if origin is not None and origin.lower() not in ours:
        return f"Origin {origin!r:.100} is another site. Behind a proxy, add --allow_host."
    return None


def _is_ours(name: str, bound_to: str) -> bool:
    """Tells whether a name is this server's. A site can point a name here, but not an address."""
    if is_loopback(name) or is_loopback(bound_to):
        return is_loopback(name)
    return _is_address(name) or name in (bound_to.lower(), socket.gethostname().lower())


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
