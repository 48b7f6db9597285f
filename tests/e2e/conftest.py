import socket

import pytest


@pytest.fixture(autouse=True, scope="session")
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Run these with `just e2e`, which cuts outside clients off from the network.")
