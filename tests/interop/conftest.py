import pytest

import stock


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A function from a class of `transformers` to the folder of a small random one, the model and its tokenizer."""

    def save(kind, **settings):
        folder = tmp_path_factory.mktemp(kind)
        return folder, *stock.save(folder, kind, **settings)

    return save
