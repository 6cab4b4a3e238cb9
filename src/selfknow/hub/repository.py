"""What a Hub repository holds, and which of its files a push may replace or delete."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import RepositoryNotFoundError
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from selfknow.errors import SelfKnowError
from selfknow.hub.remote_code import ENTRY
from selfknow.jobs.files import file_digest
from selfknow.jobs.manifest import MANIFEST, Manifest, read_manifest
from selfknow.modeling.adapters import ADAPTER_CONFIG

COMMIT_MESSAGE = "Upload a selfknow export"


class Repository:
    """One commit of a repository. `commit` is None if there is no such repository yet."""

    def __init__(self, api: HfApi, name: str, cache: Path) -> None:
        self._api, self._name, self._cache = api, name, cache
        try:
            info = api.repo_info(name)
        except RepositoryNotFoundError:
            info = None
        self.commit, self.public = info.sha if info else None, bool(info and info.private is False)
        self._files = self._list(self.commit) if self.commit else {}
        found = MANIFEST in self._files and read_manifest(self._download(MANIFEST).parent)
        self._earlier = found if found and f"{ENTRY}.py" in found.files else Manifest([])
        self._as_pushed = self._last_push() if self._earlier.files else {}

    def check(self, sent: Manifest) -> list[str]:
        """Refuse to send these files over a user's. Returns the files to delete."""
        listed, new = self._earlier.files, sent.sha256
        if not listed and {CONFIG_NAME, MANIFEST} & self._files.keys():
            raise SelfKnowError(
                f"{self._name} holds a model that is not a selfknow export, so nothing was "
                "uploaded. Choose another --out."
            )
        # transformers would load these in place of ours.
        hiding = [ADAPTER_CONFIG] + [SAFE_WEIGHTS_NAME] * (SAFE_WEIGHTS_INDEX_NAME in new)
        for name in sorted({*new, *listed, *hiding} & self._files.keys()):
            digest = self._digest(name)
            drops_edits = name in self._earlier.edited and name not in sent.edited
            if digest == new.get(name) or (self._is_ours(name, digest) and not drops_edits):
                continue
            cause = "has been edited on the Hub" if name in listed else "is not from a push"
            cause = "holds your edits" if drops_edits else cause
            raise SelfKnowError(
                f"{name} in {self._name} {cause}, and is in the way, so nothing was uploaded. "
                "Rename or delete it there, or choose another --out."
                + " To keep it, copy it into an export and push that."
                * (name in new)
            )
        return [name for name in listed if name in self._files and name not in new]

    def _is_ours(self, name: str, digest: str | None) -> bool:
        if name in self._earlier.files and name in self._as_pushed:
            return self._as_pushed[name].blob_id == self._files[name].blob_id
        return self._earlier.wrote(name, digest)

    def _last_push(self) -> dict[str, RepoFile]:
        """Release 0.1.0 stored no digests, but the history has the files as it sent them."""
        if self._earlier.command:
            return {}
        commits = self._api.list_repo_commits(self._name)
        pushed = next((commit for commit in commits if commit.title == COMMIT_MESSAGE), None)
        return self._list(pushed.commit_id) if pushed else {}

    def _list(self, commit: str) -> dict[str, RepoFile]:
        tree = self._api.list_repo_tree(self._name, recursive=True, revision=commit)
        return {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}

    def _digest(self, name: str) -> str | None:
        large = self._files[name].lfs
        return large.sha256 if large else file_digest(self._download(name))

    def _download(self, name: str) -> Path:
        return Path(
            self._api.hf_hub_download(self._name, name, revision=self.commit, cache_dir=self._cache)
        )
