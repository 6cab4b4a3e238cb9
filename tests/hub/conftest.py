import functools
import socket

import pytest

import selfknow


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fail a test that would reach any other host, before it does."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"The test tried to reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def export_of(checkpoint_of, tmp_path_factory):
    """Gives an export of a family's tiny checkpoint. Copy it before changing it."""

    @functools.cache
    def exported(family, light=False):
        out = tmp_path_factory.mktemp("export") / "my-export"
        return selfknow.export(model=checkpoint_of(family), out=out, light=light)

    return exported
