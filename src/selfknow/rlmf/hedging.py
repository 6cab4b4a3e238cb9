"""The `rlmf hedge` command: put the confidence of stored responses into words."""

from __future__ import annotations

from selfknow.answering.hedging.rewriter import Hedger
from selfknow.chat.replies import final_text, stated_sentences
from selfknow.chat.sentences import Sentence, with_remainder
from selfknow.data.records import Record
from selfknow.errors import SelfKnowError
from selfknow.jobs.output import Output
from selfknow.jobs.run_file import read_run
from selfknow.labels.labelling import read_data
from selfknow.rlmf.options import RlmfHedgeOptions


def hedge_records(options: RlmfHedgeOptions) -> list[Record]:
    output = Output.of(options, "rlmf hedge")
    records = read_data(options, need=("response",))
    output.check_keeps(records)
    run = read_run(options.data)
    answers = list(map(_sentences, records))
    if all(sentence.confidence is None for answer in answers for sentence in answer):
        raise SelfKnowError(
            "No row has a `p_correct` or a tagged confidence to put into words. Run `selfknow "
            "score`, or `selfknow generate` with a model that `selfknow rlmf` trained."
        )
    for record, text in zip(records, Hedger(options).hedge(answers), strict=True):
        record["hedged"] = text
    output.write(records, run)
    return records


def _sentences(record: Record) -> list[Sentence]:
    written, p_correct = (record["response"], record.get("prompt")), record.get("p_correct")
    if p_correct is None and (stated := stated_sentences(*written).sentences):
        return with_remainder(stated, final_text(*written))
    return [Sentence(text, p_correct)] if (text := final_text(*written)) else []
