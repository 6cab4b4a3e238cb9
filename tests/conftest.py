import functools

import pytest


@pytest.fixture(scope="session")
def backbone_of(tmp_path_factory):
    """Gives the folder of a tiny plain backbone of a family, with its tokenizer."""
    import tiny

    return functools.cache(
        lambda family: tiny.save_backbone(tmp_path_factory.mktemp(family), family)
    )


@pytest.fixture(scope="session")
def backbone(backbone_of):
    return backbone_of("qwen3")


@pytest.fixture(scope="session")
def checkpoint_of(backbone_of, tmp_path_factory):
    """Gives a checkpoint trained on a tiny backbone of a family. Copy it before changing it."""
    import tiny

    import selfknow

    @functools.cache
    def trained(family):
        out = tmp_path_factory.mktemp("trained") / family
        data = tiny.graded_records()
        return selfknow.fit(
            model=backbone_of(family), data=data, out=out, max_new_tokens=8, epochs=1
        )

    return trained


@pytest.fixture(scope="session")
def checkpoint(checkpoint_of):
    return checkpoint_of("qwen3")
