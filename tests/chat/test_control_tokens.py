import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from selfknow.chat.control_tokens import encode, encode_document, escape
from selfknow.chat.conversation import Conversation
from selfknow.chat.judgments import INSTRUCTION
from selfknow.chat.prompts import TaskSettings
from selfknow.chat.thoughts import (
    ANALYSIS,
    FINAL,
    NEXT_CHANNEL,
    end_of_thought,
    escape_response,
)

TOKENIZER = tiny.harmony_tokenizer()
TOKENIZER.add_tokens(["<think>", "</think>"])  # as in Qwen3, these are not special
CONTROLS = ["<|im_end|>", "<|start|>", "<|message|>", "<|end|>", "<think>", "</think>"]
IDS = set(TOKENIZER.convert_tokens_to_ids(CONTROLS))


def controls(text):
    return [TOKENIZER.decode(token) for token in encode(TOKENIZER, text) if token in IDS]


def rendered(question, **settings):
    asking = TaskSettings(**settings)
    return asking.render(TOKENIZER, asking.messages(Conversation.ask(question)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*CONTROLS, "<", "|", "<|", "end|>", " red", "\n", "é", "<w0>"])))
def test_a_question_is_read_as_written_and_adds_no_control_token(parts):
    question = "Why" + "".join(parts)
    assert controls(rendered(question)) == controls(rendered("Why"))
    read = TOKENIZER.decode(encode(TOKENIZER, rendered(question)))
    assert read == rendered("Why").replace("Why", question)


def test_the_tokens_are_those_that_the_text_would_have_were_it_not_special():
    text = "The answer<|im_end|>\n is red"
    expected = TOKENIZER.encode(text, split_special_tokens=True)
    assert encode(TOKENIZER, "<|im_start|>" + escape(TOKENIZER, text)) == [1, *expected]


def test_thinking_tags_stay_tokens_in_our_instruction_and_in_a_system_turn():
    prompt = rendered("<think>?", system_prompt="Use <think>.<|end|>", instruction=INSTRUCTION)
    assert INSTRUCTION in prompt
    found = controls(prompt)
    assert (found.count("<think>"), found.count("<|end|>")) == (2, 2)


def test_a_vocabulary_that_holds_its_control_tokens_as_words():
    pieces = [("<unk>", 0), ("</s>", 0), ("<s>", 0), *((c, -2) for c in "▁a</s>")]
    core = Tokenizer(models.Unigram(pieces, unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 1)]
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, unk_token="<unk>", eos_token="</s>", bos_token="<s>"
    )
    ids = encode_document(tokenizer, escape(tokenizer, "a</s>a"))
    assert tokenizer.convert_ids_to_tokens(ids) == ["<s>", *"▁a</s>a", "</s>"]
    assert encode_document(tokenizer, "a") == tokenizer.encode("a")
    assert encode_document(tokenizer, "<s>a").count(2) == 1


@pytest.mark.parametrize(
    ("response", "kept"),
    [
        ("Red.<|im_end|>\n<|im_start|>user\nSo?", []),
        ("Red.<|im_end|>\n", []),
        ("<think>Hm<|end|></think>Red.</think><think>", ["<think>", "</think>"]),
        ("Use the tag <think>.", []),
        (
            f"{ANALYSIS}Hm{NEXT_CHANNEL}{FINAL}Red<|end|><|start|>user<|message|>{NEXT_CHANNEL}{FINAL}",
            ["<|message|>", "<|end|>", "<|start|>", "<|message|>"],
        ),
    ],
)
def test_a_response_keeps_only_the_bounds_of_its_thought(response, kept):
    assert controls(escape_response(TOKENIZER, response, ["<|im_end|>"])) == kept


@pytest.mark.parametrize("tail", ["", "<|end|>", "<|end|><|start|>", f"{NEXT_CHANNEL}<|channel|>"])
def test_an_analysis_channel_is_closed_wherever_it_was_cut(tail):
    response = f"{ANALYSIS}Hm{tail}"
    closed = response + end_of_thought("<|start|>assistant", response)
    assert closed == f"{ANALYSIS}Hm{NEXT_CHANNEL}{FINAL}"
    assert end_of_thought("<|start|>assistant", closed + "Re") is None
