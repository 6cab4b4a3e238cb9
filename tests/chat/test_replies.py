import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfknow.chat.replies import final_answer, final_text, last_box, settled_text
from selfknow.labels.rules.questions import echoes_question

quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)
ANALYSIS = "<|channel|>analysis<|message|>Lima?<|end|><|start|>assistant"
PIECES = ["<think>", "</think>", "<|channel|>", "final", "<|message|>", "<|end|>", "\\boxed{"]
soup = st.lists(st.sampled_from([*PIECES, "\\text{", "{", "}", "\\", " ", "x"])).map("".join)
prose = st.text("abc XYZ.,\n\u2028é東")
balanced = st.recursive(
    st.text("ab1+", min_size=1), lambda inner: st.tuples(inner, inner).map("%s{%s}".__mod__)
)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (" Lima\n", "Lima"),
        ("<think>Cusco</think>\n\nLima", "Lima"),
        ("Cusco?</think>Lima", "Lima"),
        ("a</think>b</think>Lima", "Lima"),
        ("<think>a</think>Li<think>b</think>ma", "Lima"),
        ("<thinking>Cusco</thinking>Lima", "Lima"),
        ("<think>Lima, but", ""),
        ("It is the <think> tag.", "It is the <think> tag."),
        ("<think>a</think>Qwen3, with `</think>`.", "Qwen3, with `</think>`."),
        ("It is </think>Lima", "Lima"),
        ("<think>a</think>Lima<think>or", ""),
        ("Lima<|im_end|>\n<|im_start|>user", "Lima"),
        ("Lima<|eot_id|>", "Lima"),
        (ANALYSIS + "<|channel|>final<|message|>Cusco<|return|>", "Cusco"),
        (ANALYSIS + "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}"),
        (ANALYSIS + "<|channel|>commentary<|message|>Lima<|call|>", ""),
        (ANALYSIS, ""),
        ("<thinking>a<reflection>b</reflection>c</thinking><output>Lima</output>", "Lima"),
        ("<thinking>a<reflection>b</reflection>Lima", ""),
        ("Lima <reasoning>It is the seat", "Lima"),
        ("Thinking...\nCusco?\n...done thinking.\n\nLima", "Lima"),
        ("Thinking...\nLima is", ""),
        ("Thinking... Lima.", "Thinking... Lima."),
        ("Cusco?\n[BEGIN FINAL RESPONSE]\nLima\n[END FINAL RESPONSE]", "Lima"),
        ("<output>", "<output>"),
        ("1 < 2 and 3 > 2", "1 < 2 and 3 > 2"),
    ],
)
def test_final_text(response, expected):
    assert final_text(response) == expected


@pytest.mark.parametrize(
    ("prompt", "response", "expected"),
    [
        ("assistant\n<think>\n", "It may be Lima", ""),
        ("assistant\n<think>\n", "Cusco?</think>Lima", "Lima"),
        ("assistant\n<think>\n\n</think>\n\n", "Lima", "Lima"),
        ("What is <think> for?\nassistant\n", "A tag", "A tag"),
        ("assistant<|channel|>analysis<|message|>", "It may be Lima", ""),
        ("assistant<|channel|>final<|message|>", "Lima<|return|>", "Lima"),
        ("assistant<|channel|>", "final<|message|>Lima", "Lima"),
    ],
)
def test_the_prompt_can_open_a_block(prompt, response, expected):
    assert final_text(response, prompt) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\boxed{1} then \boxed{2}", "2"),
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed { \textbf{\text{ Lima }} }", "Lima"),
        (r"\boxed{\text{a} + \text{b}}", r"\text{a} + \text{b}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{\boxed{7}}", "7"),
        (r"\fbox{7}", "7"),
        (r"$\boxed 7$", "7"),
        (r"\boxed{7}, put within \boxed{}", "7"),
        (r"\boxed{7} and \boxed{8", "7"),
        (r"\boxed{8", None),
        ("no box", None),
    ],
)
def test_last_box(text, expected):
    assert last_box(text) == expected


@pytest.mark.parametrize(
    ("opens", "closes"),
    [
        ("[THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<reasoning>", "</reasoning>"),
        ("<thought>", "</thought>"),
        ("<analysis>", "</analysis>"),
        ("<reflection>", "</reflection>"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<|channel>thought\n", "<channel|>"),
    ],
)
def test_other_thinking_tags(opens, closes):
    whole = f"{opens}Cusco?{closes}Lima"
    assert final_text(whole) == final_text(f"Cusco?{closes}Lima") == "Lima"
    assert final_text(f"{opens}Cusco") == final_text("Cusco", f"assistant\n{opens}") == ""
    assert all("Lima".startswith(settled_text(whole[:n])) for n in range(len(whole)))


@pytest.mark.parametrize("prompt", ["assistant\n<think>\n", "<|channel|>analysis<|message|>"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Lima"),
        ({"finish_reason": "stop"}, "Lima"),
        ({"finish_reason": "length"}, ""),
        ({"finish_reason": "hopeless"}, ""),
        ({"response_ids": [5, 6]}, ""),
    ],
)
def test_a_stored_response_is_plain_unless_it_is_known_to_be_raw(prompt, fields, expected):
    assert final_answer({"prompt": prompt, "response": "Lima"} | fields) == expected


def test_a_stored_response_may_close_the_prompts_thought():
    assert final_answer({"prompt": "<think>\n", "response": "Cusco?</think>Lima"}) == "Lima"
    assert final_answer({"prompt": "<think>\n", "response": "<think>Lima"}) == ""
    assert final_answer({}) == ""


@quick
@given(prose, prose)
def test_thinking_never_leaks(thought, answer):
    assert final_text(f"<think>{thought}</think>{answer}") == answer.strip()
    assert final_text(f"{thought}</think>{answer}", "<think>\n") == answer.strip()
    assert final_text(thought, "<think>\n") == ""


@quick
@given(soup)
def test_any_mix_of_markers_is_parsed(text):
    assert "<|end|>" not in final_text(text)
    assert "<think>" not in final_text(text)
    assert (last_box(text) or "") in text


@quick
@given(prose, balanced, prose)
def test_a_box_round_trips(before, content, after):
    assert last_box(f"\\boxed{{0}}{before}\\boxed{{{content}}}{after}") == content


@pytest.mark.parametrize(
    "piece", [*PIECES, "\\boxed{\\text{", "\\boxed ", "{", " ", "\u0316\u0301"]
)
def test_long_repeats_finish(piece):
    """Quadratic work on these would take many minutes."""
    text = piece * 50_000 + "}" * 50_000
    assert len(final_text(text, text)) <= len(text)
    assert len(last_box(text) or "") <= len(text)
    assert not echoes_question("Why?", text)


def test_channels_whose_special_tokens_were_stripped():
    assert final_text("analysisMaybe Cusco.assistantfinalLima") == "Lima"
    assert final_text("Cusco?assistantfinalLima", "<|channel|>analysis<|message|>") == "Lima"
    assert final_text("analysisMaybe Lima, or") == ""
    assert final_text("analysis of variance") == "analysis of variance"
