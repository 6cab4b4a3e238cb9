import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from selfknow import SelfKnowError
from selfknow.modeling.feeling import written_verdicts


def sentencepiece(pieces):
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    return PreTrainedTokenizerFast(tokenizer_object=core)


def test_a_verdict_is_read_without_the_space_that_sentencepiece_adds():
    pieces = ["<unk>", "▁", "\n", "▁yes", "▁no", "yes", "no", *"yesno"]
    tokenizer = sentencepiece(pieces)
    assert tokenizer.tokenize("yes") == ["▁yes"]
    assert written_verdicts(tokenizer) == ([pieces.index("yes")], [pieces.index("no")])


def test_a_tokenizer_that_knows_neither_word_is_refused():
    with pytest.raises(SelfKnowError, match="do not tell yes from no"):
        written_verdicts(sentencepiece(["<unk>", "▁", "\n"]))
