"""The push command: upload an export to the Hub, in one commit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id
from transformers.utils import CONFIG_NAME

from selfknow.data.readers.hub import HUB_ID
from selfknow.errors import SelfKnowError
from selfknow.hub.card import CARD, rename_in_card
from selfknow.hub.export import export
from selfknow.hub.names import is_on_hub, public_name
from selfknow.hub.options import ExportOptions, PushOptions
from selfknow.hub.remote_code import ENTRY
from selfknow.hub.repository import COMMIT_MESSAGE, Repository
from selfknow.jobs.files import file_digest
from selfknow.jobs.manifest import MANIFEST, Manifest, content_digest, read_manifest
from selfknow.modeling.config import SelfKnowConfig
from selfknow.modeling.pretrained import read_config

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write to {repo}."
_REMEDIES = {
    401: _LOG_IN,
    403: _LOG_IN,
    404: "Check the owner's name in {repo}, and that your token may write there.",
    412: "The repository changed during the upload. Run the command again.",
    413: "Use --light, or free some storage on the account.",
}


def push(options: PushOptions) -> str:
    repo = options.required("out")
    _check_repo_id(repo)
    if not get_token():
        raise SelfKnowError(f"No Hugging Face token was found. {_LOG_IN.format(repo=repo)}")
    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
    with TemporaryDirectory(prefix="selfknow-") as scratch:
        folder, light = _ready_export(options)
        if folder is None:
            with _explained(repo, api.endpoint):  # exporting is slow, so refuse what we can first
                _open(api, options, scratch).check(
                    Manifest.of("push", dict.fromkeys((CARD, CONFIG_NAME)))
                )
            packing = {name: getattr(options, name) for name in ("model", "revision", "metrics")}
            folder = export(ExportOptions(**packing, light=light, out=Path(scratch, "export")))
        _check_backbone(_stored_config(folder), repo)
        files, manifest = _files_of(folder, repo)
        with _explained(repo, api.endpoint):
            url = api.create_repo(repo, private=options.private or None, exist_ok=True)
            present = _open(api, options, scratch)
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationDelete(name) for name in present.check(manifest)),
                *(CommitOperationAdd(name, content) for name, content in files.items()),
            ]
            # Not upload_folder, which may split a large folder over several commits. With the
            # parent named, an edit that is made during the upload stops the commit.
            api.create_commit(
                repo, operations, commit_message=COMMIT_MESSAGE, parent_commit=present.commit
            )
    return str(url)


def _open(api: HfApi, options: PushOptions, scratch: str) -> Repository:
    present = Repository(api, options.required("out"), Path(scratch))
    if options.private and present.public:
        raise SelfKnowError(
            f"{options.out} exists and is public, so nothing was uploaded. Make it private in "
            "its settings, or leave out --private."
        )
    return present


def _check_repo_id(repo: str) -> None:
    problem = "" if HUB_ID.fullmatch(repo) else "It needs an owner and a name."
    try:
        validate_repo_id(repo)
    except HFValidationError as error:
        problem = str(error)
    if problem:
        raise SelfKnowError(
            f"{repo!r} is not a Hub repository id. {problem} Give --out owner/name."
        )


def _ready_export(options: PushOptions) -> tuple[Path | None, bool]:
    """--model, if it is an export that the options leave as it is; and whether to push light."""
    folder = Path(options.model).expanduser() if options.model else None
    if not (folder and (folder / MANIFEST).is_file() and (folder / f"{ENTRY}.py").is_file()):
        return None, options.light
    was_light = not _stored_config(folder).backbone.bundled
    ready = not options.metrics and (was_light or not options.light)
    return folder if ready else None, options.light or was_light


def _stored_config(folder: Path) -> SelfKnowConfig:
    return SelfKnowConfig.from_dict(read_config(str(folder), {}).get("selfknow", {}), str(folder))


def _check_backbone(config: SelfKnowConfig, repo: str) -> None:
    backbone = config.backbone
    if backbone.bundled:
        return
    if not is_on_hub(backbone):
        raise SelfKnowError(
            f"A light export only names its backbone, and {public_name(backbone)} is a local "
            "folder that nobody else can load. Push a full export (made without --light), or "
            "upload the backbone and put its Hub id in selfknow.backbone.id in config.json."
        )
    if backbone.id.lower() == repo.lower():
        raise SelfKnowError(
            f"{repo} holds the backbone's weights, and a light push there would delete them. "
            "Choose another --out."
        )


def _files_of(folder: Path, repo: str) -> tuple[dict[str, Path | bytes], Manifest]:
    """What the export wrote, whatever else has been put beside it, and the manifest of that."""
    exported = read_manifest(folder) or Manifest([])
    names = exported.files
    files: dict[str, Path | bytes] = {name: folder / name for name in names}
    try:
        for name in names:
            (folder / name).stat()
        digests = {name: file_digest(folder / name) for name in names}
        files[CARD] = card = rename_in_card((folder / CARD).read_bytes().decode(), repo).encode()
    except (OSError, UnicodeError) as error:
        raise SelfKnowError(f"The export {folder} is damaged ({error}). Export again.") from error
    changed = [n for n in names if exported.command and not exported.wrote(n, digests[n])]
    manifest = Manifest.of("push", digests | {CARD: content_digest(card)})
    manifest.edited = sorted({*exported.edited, *changed})
    return files | {MANIFEST: manifest.encode()}, manifest


@contextmanager
def _explained(repo: str, endpoint: str) -> Iterator[None]:
    try:
        yield
    except SelfKnowError:
        raise
    # Transport errors share no base: they come from httpx, httpx2 or hf_xet, by hub version.
    except Exception as error:
        # A failed upload of a large file is a RuntimeError, caused by the server's answer.
        refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(refusal, HfHubHTTPError):
            status = refusal.response.status_code
            reason = refusal.server_message or refusal.response.reason_phrase
            remedy = _REMEDIES.get(status, "Mend what it names, or try again later.")
            raise SelfKnowError(
                f"The Hub refused the upload to {repo} ({status}: {' '.join(reason.split())}). "
                + remedy.format(repo=repo)
            ) from error
        raise SelfKnowError(
            f"Cannot upload to {repo} at {endpoint} ({type(error).__name__}: {error}). Check the "
            "connection, HF_ENDPOINT and HF_HUB_OFFLINE, then run the command again."
        ) from error
