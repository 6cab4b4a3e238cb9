import json
import shutil

import pytest
from hub.exports import edited, score
from hub.loopback import TOKEN, Hub, Repo
from huggingface_hub import constants

import selfknow
from selfknow import SelfKnowError
from selfknow.cli.main import main
from selfknow.hub.repository import COMMIT_MESSAGE, Repository


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        # The library reads these on import.
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        yield server


@pytest.fixture
def full(export_of):
    return export_of("qwen3")


@pytest.fixture
def light(export_of, tmp_path):
    named = {"id": "acme/base", "revision": "a" * 40}
    return edited(export_of("qwen3", True), tmp_path / "light", backbone=named)


def test_a_checkpoint_is_exported_and_sent_in_one_commit(hub, checkpoint, tmp_path, capsys):
    assert main(["push", "--model", str(checkpoint), "--out", "me/head", "--private"]) == 0
    assert capsys.readouterr().out == f"{hub.url}/me/head\n"
    repo = hub.repos["me/head"]
    assert repo.private
    assert len(repo.commits) == 2  # the first made the repository
    assert b'\ncheckpoint = "me/head"\n' in repo.files["README.md"]
    for name, data in repo.files.items():
        assert str(tmp_path.parent).encode() not in data
        (tmp_path / name).write_bytes(data)
    assert score(tmp_path) == score(checkpoint)


def test_an_update_loads_from_where_it_was_pushed(hub, updated, tmp_path):
    selfknow.push(model=updated, out="me/taught")
    for name, data in hub.repos["me/taught"].files.items():
        (tmp_path / name).write_bytes(data)
    assert "p_answerable" in (tmp_path / "README.md").read_text()
    pushed, own = (selfknow.load(folder).p_answerable("Why?") for folder in (tmp_path, updated))
    assert pushed == pytest.approx(own, abs=1e-4)


def test_an_export_keeps_its_edited_card_and_sends_nothing_else(hub, full, tmp_path):
    folder = shutil.copytree(full, tmp_path / "mine")
    card = (folder / "README.md").read_text() + "\nMy own note.\n"
    (folder / "README.md").write_text(card)
    (folder / "notes.txt").write_text("private")
    selfknow.push(model=folder, out="me/head")
    files = hub.repos["me/head"].files
    assert set(files) == {".gitattributes", *(path.name for path in full.iterdir())}
    assert files["README.md"].decode() == card.replace('"my-export"', '"me/head"')
    assert not hub.repos["me/head"].private


def test_a_light_push_removes_earlier_weights_and_nothing_of_the_owners(hub, full, light):
    selfknow.push(model=full, out="me/head")
    repo = hub.repos["me/head"]
    names = ("LICENSE", "model_backup.safetensors", "models/v1/vae.safetensors")
    repo.commit(repo.files | dict.fromkeys(names, b"mine"))
    selfknow.push(model=light, out="me/head")
    assert set(repo.files) == {".gitattributes", *names, *(p.name for p in light.iterdir())}
    assert not json.loads(repo.files["config.json"])["selfknow"]["backbone"]["bundled"]


@pytest.mark.parametrize("name", ["README.md", "model.safetensors", "adapter_config.json"])
def test_a_file_of_the_owners_that_is_in_the_way_stops_the_push(name, hub, full):
    hub.repos["me/head"] = repo = Repo()
    repo.commit({name: b"mine"})
    with pytest.raises(SelfKnowError, match=f"{name} in me/head is not from a push"):
        selfknow.push(model=full, out="me/head")
    assert len(repo.commits) == 1


def test_a_readme_in_the_way_is_named_before_the_export(hub, checkpoint, monkeypatch):
    monkeypatch.setattr("selfknow.hub.push.export", lambda _: pytest.fail("It was exported."))
    hub.repos["me/head"] = Repo()
    hub.repos["me/head"].commit({"README.md": b"mine"})
    with pytest.raises(SelfKnowError, match=r"README\.md"):
        selfknow.push(model=checkpoint, out="me/head")


@pytest.mark.parametrize("name", ["README.md", "config.json", "model.safetensors"])
def test_a_file_edited_on_the_hub_is_neither_replaced_nor_deleted(name, hub, full, light):
    selfknow.push(model=full, out="me/head")
    repo = hub.repos["me/head"]
    last = repo.commit(repo.files | {name: repo.files[name] + b"\n"})
    with pytest.raises(SelfKnowError, match=f"{name} in me/head has been edited"):
        selfknow.push(model=light, out="me/head")
    assert repo.refs["main"] == last


def test_a_card_is_pushed_again_after_edits_here_or_once_copied_from_the_hub(hub, light):
    card = light / "README.md"
    for note in ("One.", "Two."):
        card.write_text(card.read_text() + note)
        selfknow.push(model=light, out="me/head")
    repo = hub.repos["me/head"]
    repo.commit(repo.files | {"README.md": repo.files["README.md"] + b"Three."})
    card.write_bytes(repo.files["README.md"])
    selfknow.push(model=light, out="me/head")
    assert repo.files["README.md"].endswith(b"One.Two.Three.")
    assert repo.titles[repo.refs["main"]] == COMMIT_MESSAGE


def test_a_push_of_the_checkpoint_spares_a_card_that_was_pushed_edited(hub, checkpoint, light):
    (light / "README.md").write_text((light / "README.md").read_text() + "My note.")
    selfknow.push(model=light, out="me/head")
    with pytest.raises(SelfKnowError, match=r"README\.md in me/head holds your edits"):
        selfknow.push(model=checkpoint, out="me/head")
    assert hub.repos["me/head"].files["README.md"].endswith(b"My note.")


def test_a_push_without_digests_is_judged_by_the_history(hub, full, light):
    files = {path.name: path.read_bytes() for path in full.iterdir()}
    listed = {"format_version": 1, "files": sorted(files.keys() - {"selfknow_files.json"})}
    files["selfknow_files.json"] = json.dumps(listed).encode()
    for name, later in (("me/plain", "LICENSE"), ("me/edited", "README.md")):
        hub.repos[name] = Repo()
        hub.repos[name].commit(files, COMMIT_MESSAGE)
        hub.repos[name].commit(files | {later: b"mine"})
    selfknow.push(model=light, out="me/plain")
    assert hub.repos["me/plain"].files.keys() & {"LICENSE", "model.safetensors"} == {"LICENSE"}
    with pytest.raises(SelfKnowError, match=r"README\.md in me/edited has been edited"):
        selfknow.push(model=light, out="me/edited")


def test_an_edit_during_the_upload_stops_the_commit(hub, light, monkeypatch):
    def edit(self, new):
        hub.repos["me/head"].commit({"README.md": b"mine"})
        return []

    monkeypatch.setattr(Repository, "check", edit)
    with pytest.raises(SelfKnowError, match="changed during the upload"):
        selfknow.push(model=light, out="me/head")
    assert hub.repos["me/head"].files == {"README.md": b"mine"}


def test_a_light_push_needs_its_backbone_elsewhere_on_the_hub(hub, checkpoint, full, light):
    for source in (checkpoint, full):
        with pytest.raises(SelfKnowError, match=r"local folder.*without --light"):
            selfknow.push(model=source, out="me/head", light=True)
    with pytest.raises(SelfKnowError, match="holds the backbone's weights"):
        selfknow.push(model=light, out="acme/base")
    assert not hub.repos


def test_another_model_is_not_overwritten(hub, full, backbone):
    hub.add("me/other", backbone)
    with pytest.raises(SelfKnowError, match="not a selfknow export"):
        selfknow.push(model=full, out="me/other")
    assert len(hub.repos["me/other"].commits) == 1


def test_a_private_push_never_lands_in_a_public_repository(hub, full):
    hub.add("me/head", full)
    with pytest.raises(SelfKnowError, match="is public"):
        selfknow.push(model=full, out="me/head", private=True)
    assert len(hub.repos["me/head"].commits) == 1


def test_an_incomplete_export_is_not_sent(hub, light):
    (light / "head.safetensors").unlink()
    with pytest.raises(SelfKnowError, match=r"damaged.*head\.safetensors"):
        selfknow.push(model=light, out="me/head")
    assert not hub.repos


@pytest.mark.parametrize(
    ("route", "status", "remedy"),
    [
        ("create", 403, "token that may write"),
        ("preupload", 403, "token that may write"),
        ("batch", 413, "--light"),
        ("blob", 403, "token that may write"),
        ("commit", 400, "Mend what it names"),
        ("commit", 500, "try again later"),
    ],
)
def test_a_refusal_gives_the_servers_reason(route, status, remedy, hub, full):
    hub.refuse[route] = status, "Not today"
    with pytest.raises(SelfKnowError, match=f"refused.*me/head .{status}: Not today.*{remedy}"):
        selfknow.push(model=full, out="me/head")
    assert all(len(repo.commits) == 1 for repo in hub.repos.values())


def test_a_wrong_or_missing_token(full, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(SelfKnowError, match=r"401.*hf auth login"):
        selfknow.push(model=full, out="me/head")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(SelfKnowError, match=r"No Hugging Face token.*hf auth login"):
        selfknow.push(model=full, out="me/head")


@pytest.mark.parametrize("repo", ["head", "a/b/c", "me/my head", "./out", "me/head.git", ""])
def test_a_bad_repository_id(repo, full):
    with pytest.raises(SelfKnowError, match="owner/name"):
        selfknow.push(model=full, out=repo)


def test_an_unreachable_server(hub, full):
    hub.__exit__()
    with pytest.raises(SelfKnowError, match=f"{hub.url}.*Check the connection"):
        selfknow.push(model=full, out="me/head")
