from contextlib import ExitStack, contextmanager
from functools import partial
from threading import Thread

import httpx
import pytest

import classgraft as cg
from classgraft.studio import server
from classgraft.studio.actions import Studio
from classgraft.studio.collection import Collection
from classgraft.studio.session import resumed
from tests import models


@pytest.fixture(autouse=True)
def private_drafts(tmp_path, monkeypatch):
    monkeypatch.setenv("CLASSGRAFT_DRAFTS", str(tmp_path / "drafts"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return models.encoder_folder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def image_model(tmp_path_factory):
    return models.timm_folder(tmp_path_factory.mktemp("tiny", numbered=False))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(models.images(12)):
        image.save(tmp_path / "photos" / f"{number:02}.png")
    return tmp_path / "photos"


class Client(httpx.Client):
    def act(self, action, **fields):
        response = self.post(f"api/{action}", json=fields)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, action, **fields):
        response = self.post(f"api/{action}", json=fields)
        assert response.status_code == 400, response.text
        return response.json()["error"]

    def keys(self):
        """Each listed input's key, by its file's name."""
        return {card["label"]: card["key"] for card in self.act("view")["current"]["listed"]}

    @property
    def model(self):
        return self.studio.session.work.model


@pytest.fixture
def serving(encoder, image_model, photos):
    """Run a studio on a thread. Unless `pace` meddles with the chunks, all is embedded first."""

    @contextmanager
    def serve(model=image_model, folder=photos, output=None, pace=None, encoder=encoder):
        with ExitStack() as stack:
            load = partial(cg.load, encoder=encoder)
            session = stack.enter_context(resumed(str(model), folder, output, load))
            collection = Collection.read(session.work.model, folder)
            chunks = collection.gallery.embedding(collection.items)
            collection.start(pace(chunks) if pace else chunks)
            stack.callback(collection.stop)
            if not pace:
                collection._worker.join()

            studio, listener = Studio(session, collection), stack.enter_context(server.listen(0))
            web = server.server(studio, listener)
            thread = Thread(target=web.run, args=[[listener]], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, web, "should_exit", True)
            client = Client(base_url=server.address(listener), timeout=120, trust_env=False)
            client.studio, client.listener = studio, listener
            yield stack.enter_context(client)

    return serve
