"""`--on-abstain`: what a client that reads only the text gets, where the model abstains."""

from __future__ import annotations

from dataclasses import replace

from selfknow.answering.answers import Answer, Step
from selfknow.answering.hedging.doubtful import hedge_whole
from selfknow.answering.hedging.rewriter import Hedger
from selfknow.answering.options import HedgeOptions
from selfknow.chat.sentences import Sentence
from selfknow.serve.options import ServeOptions

_SUREST = 0.45  # that a hedge may sound, or it would read as an answer


class Abstentions:
    def __init__(self, options: ServeOptions) -> None:
        self.mode, self._message = options.on_abstain, options.abstain_message
        self._hedger = Hedger(HedgeOptions())

    def shown(self, step: Step, *, unfamiliar: bool, is_json: bool) -> Step:
        """Of a step that holds a whole answer. JSON cannot be hedged, so it is withheld."""
        answer = step.answer
        assert answer is not None
        if self.mode == "keep" or answer.decision != "abstain":
            return step
        if self.mode == "withhold" or is_json:
            text, reason = ("", self._message) if is_json else (self._message, None)
            sentences = answer.sentences and ()
            return whole(replace(answer, text=text, reason=reason, sentences=sentences))
        if answer.reason is not None or not answer.text:  # it declines in its own words
            return step
        p = None if unfamiliar or answer.p_correct is None else min(answer.p_correct, _SUREST)
        hedged = hedge_whole(answer, self._hedger.by_template(Sentence(answer.text, p)))
        return replace(step, text=hedged.text, answer=hedged)


def whole(answer: Answer) -> Step:
    return Step(text=answer.text, p_correct=answer.p_correct, answer=answer)
