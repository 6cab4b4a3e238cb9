from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from selfknow.modeling.feeling import written_verdicts


def test_a_verdict_is_read_without_the_space_that_sentencepiece_adds():
    pieces = ["▁", "\n", "▁yes", "▁no", "yes", "no", *"yesno"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces]))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core)
    assert tokenizer.tokenize("yes") == ["▁yes"]
    assert written_verdicts(tokenizer) == ([pieces.index("yes")], [pieces.index("no")])
