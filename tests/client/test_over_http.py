"""tests/end_to_end/test_client.py has the client on a real cluster."""

import pytest

from modelyard.client import AsyncClient, Client, Unreachable
from tests.fixtures.tfhub_server import http_server


@pytest.mark.parametrize("page", [b"<html>\n\nSign in", b"{}\n\n"])
async def test_a_200_from_something_else_is_a_modelyard_error(page):
    with http_server(lambda handler: handler.reply(200, page)) as server:
        with Client(server.url) as yard:
            with pytest.raises(Unreachable, match="is not Modelyard"):
                yard.embed("minilm", ["a"])
            with pytest.raises(Unreachable, match="is not Modelyard"):
                list(yard.stream("gpt2", "a"))
        async with AsyncClient(server.url) as yard:
            with pytest.raises(Unreachable, match="is not Modelyard"):
                await yard.predict("half", [1])
            with pytest.raises(Unreachable, match="is not Modelyard"):
                await anext(yard.stream("gpt2", "a"))
