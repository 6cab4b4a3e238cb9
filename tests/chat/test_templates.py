import json

import pytest
import tiny

from selfknow import SelfKnowError
from selfknow.chat.prompts import TaskSettings
from selfknow.modeling.loading import load_tokenizer

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
FOLDED = [{"role": "user", "content": "Be brief.\n\nWho?"}]
REFUSING = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}"
PARTS = "{% for part in m.content | selectattr('type', 'eq', 'text') %}{{ part.text }}{% endfor %}"


def rendered(template, messages):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    return TaskSettings().render(tokenizer, messages)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (REFUSING + tiny.CHAT_TEMPLATE, FOLDED),
        (tiny.CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'system'"), FOLDED),
        (tiny.CHAT_TEMPLATE.replace("{{ m.content }}", PARTS), CHAT),
    ],
)
def test_every_turn_reaches_the_prompt(template, expected):
    assert rendered(template, CHAT) == rendered(tiny.CHAT_TEMPLATE, expected)


def test_a_template_that_drops_the_question_is_refused():
    with pytest.raises(SelfKnowError, match="leaves it out"):
        rendered("assistant:", CHAT)


def test_a_processors_template_is_found(tmp_path):
    (tiny.save_backbone(tmp_path, "llava") / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tiny.CHAT_TEMPLATE}))
    assert load_tokenizer(tmp_path).chat_template == tiny.CHAT_TEMPLATE
