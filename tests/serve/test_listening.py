"""Starting and stopping."""

import socket

import pytest
import uvicorn

from selfknow.cli.main import main
from selfknow.errors import SelfKnowError
from selfknow.serve.listening import api_key
from selfknow.serve.options import ServeOptions


def test_a_busy_port_is_reported_before_the_model_is_looked_for(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--port", str(port), "--model", "./no/such/folder"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert f"port {port}" in line
    assert "--port" in line


@pytest.mark.parametrize(
    ("flags", "address", "warns"),
    [
        ([], "127.0.0.1", False),
        (["--host", "0.0.0.0"], "0.0.0.0", True),
        (["--host", "0.0.0.0", "--api-key", "secret"], "0.0.0.0", False),
    ],
)
def test_only_an_open_server_warns(checkpoint, capsys, monkeypatch, flags, address, warns):
    class Unbound(socket.socket):
        """Reports the address that was asked for, without opening a port to the network."""

        def __init__(self, asked, family):
            super().__init__(family)
            self.asked = asked

        def getsockname(self):
            return self.asked

    def interrupt(server, sockets):
        raise KeyboardInterrupt

    monkeypatch.delenv("SELFKNOW_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", Unbound)
    monkeypatch.setattr(uvicorn.Server, "run", interrupt)
    assert main(["serve", "--model", str(checkpoint), *flags]) == 0
    said = capsys.readouterr().err
    assert f"Serving at http://{address}:8000" in said
    assert ("--api-key" in said) == warns


def test_where_the_key_comes_from(monkeypatch):
    monkeypatch.setenv("SELFKNOW_API_KEY", "from the environment\n")
    assert api_key(ServeOptions()) == "from the environment"
    assert api_key(ServeOptions(api_key="from the flag")) == "from the flag"
    with pytest.raises(SelfKnowError, match="empty"):
        api_key(ServeOptions(api_key=""))
