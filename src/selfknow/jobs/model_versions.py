"""Name a model by what it holds, so that no result is ever reused under a name alone."""

from functools import cache
from pathlib import Path

from selfknow.jobs.files import file_digest
from selfknow.jobs.journal import digest, run_id


def auxiliary_version(name: str, endpoint: str | None, work: Path) -> str:
    """Changes with a local model's weights. A server's are unseen, so it lasts for one run."""
    if endpoint is not None:
        return digest(name, run_id(work))
    from selfknow.modeling.config import config_in  # torch, which a served judge spares
    from selfknow.modeling.pretrained import commit_of, read_config
    from selfknow.modeling.shipped import locate

    source = locate(name)
    config = read_config(source, {})
    if (block := config_in(config, source)) and not block.backbone.bundled:
        return digest(config, weights_version(block.backbone.id, block.backbone.revision))
    return digest(config, weights_version(source, commit_of(source, {})))


def weights_version(source: str, commit: str | None) -> str:
    """A Hub model's commit, or a hash of every byte of a folder's weights."""
    if not Path(source).is_dir():
        return digest(source, commit)
    files = [p for p in sorted(Path(source).glob("*.safetensors")) if p.name != "head.safetensors"]
    stats = [(path, path.stat()) for path in files]
    return digest([_hash(p, (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for p, s in stats])


@cache
def _hash(path: Path, _state: tuple[int, ...]) -> str | None:
    return file_digest(path)
